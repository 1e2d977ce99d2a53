#include "tests/coordinator/service/fixture.h"

namespace hone {
namespace {

// Keeps the last lease that it was sent.
class RecordingLink : public WorkerLink {
 public:
  void Send(v1::CoordinatorMessage message) override { lease = message.lease(); }
  void Close() override {}
  v1::Lease lease;
};

TEST(DispatcherTest, HigherPriorityGoesFirstAndEqualsShareTheWorkers) {
  Dispatcher dispatcher;
  std::list<WorkQueue> queues;
  for (const auto& [name, priority, leases] :
       {std::tuple{"early", 0, 9}, {"late", 0, 9}, {"urgent", 1, 2}}) {
    WorkQueue& queue = queues.emplace_back(dispatcher, priority);
    queue.SetTarget(Must(ParseTarget(kZen)));
    v1::Lease lease;
    lease.mutable_batch();
    lease.mutable_workload()->set_name(name);
    for (int i = 0; i < leases; ++i) queue.Submit(lease);
  }
  v1::Hello hello;
  hello.set_protocol_version(v1::PROTOCOL_VERSION_CURRENT);
  *hello.mutable_info() = RunnerInfo(kZen);
  std::list<RecordingLink> links;
  std::vector<std::string> served;
  for (int runner = 0; runner < 6; ++runner) {
    ASSERT_THAT(dispatcher.Join(hello, links.emplace_back(), absl::Now()), IsOk());
    served.push_back(links.back().lease.workload().name());
  }
  EXPECT_THAT(served, ElementsAre("urgent", "urgent", "early", "late", "early", "late"));
  dispatcher.Stop();
}

constexpr const char* kHopper = "cuda:sm_90";

v1::WorkerInfo CudaBuilder(int version, int compute_capability = 90) {
  v1::WorkerInfo info = BuilderInfo();
  info.add_devices("cuda");
  info.set_cuda_version(version);
  info.add_compute_capabilities(compute_capability);
  return info;
}

v1::WorkerInfo CudaRunner(int version, const std::string& target = kHopper) {
  v1::WorkerInfo info = RunnerInfo(target);
  info.set_cuda_version(version);
  return info;
}

// Workers are numbered from 0.
Match MatchOf(const std::vector<v1::WorkerInfo>& infos, Demand demand = {}) {
  if (!demand.target) demand.target = Must(ParseTarget(kHopper));
  std::list<WorkerProfile> workers;
  std::vector<const WorkerProfile*> profiles;
  for (const v1::WorkerInfo& info : infos) {
    WorkerProfile& worker = workers.emplace_back();
    worker = {.id = std::ssize(profiles), .info = std::make_shared<v1::WorkerInfo>(info)};
    if (info.kind() == v1::WORKER_KIND_RUNNER) worker.target = Must(ParseTarget(info.target()));
    profiles.push_back(&worker);
  }
  return MatchWorkers(demand, profiles, /*is_private=*/false);
}

TEST(MatchingTest, AnotherNvrtcIsAnotherCompilerOnlyForAGpu) {
  EXPECT_EQ(MatchOf({CudaBuilder(12090)}).capacity.compiler, "fake 1, NVRTC 12.9");
  EXPECT_EQ(MatchOf({CudaBuilder(12090)}, {.target = Must(ParseTarget(kZen))}).capacity.compiler,
            "fake 1");
}

TEST(MatchingTest, OnlyABuilderWhoseNvrtcKnowsTheGpuCompilesForIt) {
  const std::vector lacking = {BuilderInfo(), CudaBuilder(12040, 80)};
  EXPECT_EQ(MatchOf(lacking).missing_builder, "a builder for cuda whose NVRTC knows sm_90");
  EXPECT_THAT(MatchOf(lacking, {.source_only = true}).workers, ElementsAre(0, 1));
  EXPECT_THAT(MatchOf({BuilderInfo(), CudaBuilder(13000)}).workers, ElementsAre(1));
}

TEST(MatchingTest, NoKernelIsNewerThanTheDriverThatLoadsIt) {
  const std::vector mixed = {CudaBuilder(12080), CudaBuilder(13000), CudaRunner(12020),
                             CudaRunner(13000)};
  EXPECT_THAT(MatchOf(mixed).workers, ElementsAre(0, 2, 3));
  EXPECT_THAT(MatchOf(mixed, {.cuda_version = 13000}).workers, ElementsAre(0, 1, 3));
  EXPECT_THAT(MatchOf({CudaBuilder(13000), CudaRunner(12020)}).missing_runner,
              HasSubstr("with a driver for CUDA 13"));
}

TEST(MatchingTest, EmulatedAndRealRunnersNeverTimeForEachOther) {
  const std::string emulated = absl::StrCat(kHopper, ":emulated=1");
  const std::vector both = {CudaRunner(13000), CudaRunner(13000, emulated), BuilderInfo()};
  EXPECT_THAT(MatchOf(both).workers, ElementsAre(0));
  EXPECT_THAT(MatchOf(both, {.target = Must(ParseTarget(emulated))}).workers, ElementsAre(1, 2));
}

TEST(DispatcherTest, AKernelOfANewBuilderWaitsForANewDriver) {
  Dispatcher dispatcher;
  std::list<RecordingLink> links;
  const auto join = [&](const v1::WorkerInfo& info) {
    v1::Hello hello;
    hello.set_protocol_version(v1::PROTOCOL_VERSION_CURRENT);
    *hello.mutable_info() = info;
    return Must(dispatcher.Join(hello, links.emplace_back(), absl::Now()));
  };
  WorkQueue queue(dispatcher, 0);
  queue.SetTarget(Must(ParseTarget(kHopper)));
  const int64_t builder = join(CudaBuilder(13000));
  v1::WorkerMessage built;
  built.mutable_report()->set_lease_id(queue.Submit({}));
  built.mutable_report()->mutable_kernel();
  dispatcher.Receive(builder, built);

  join(CudaBuilder(12040));
  join(CudaRunner(12040));
  v1::Lease batch;
  *batch.mutable_batch()->add_candidates()->mutable_kernel() =
      queue.Wait(absl::ZeroDuration()).back().report.kernel();
  queue.Submit(batch);
  EXPECT_FALSE(links.back().lease.has_batch());
  join(CudaRunner(13000));
  EXPECT_TRUE(links.back().lease.has_batch());
  dispatcher.Stop();
}

}  // namespace
}  // namespace hone
