// The other ends of a coordinator's connections, for the load benchmark.
//
//   simulation workers SERVER TARGET COUNT   half builders and half runners, until it is killed
//   simulation lookups SERVER TARGET KEY...  prints the seconds that GetBest takes for each key
//
// Each worker is a real session on a connection of its own. It sleeps in place of working.

#include <cstdio>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/rpc/channel.h"
#include "common/rpc/logging.h"
#include "common/rpc/worker_session.h"
#include "hone/v1/tuning.grpc.pb.h"

namespace hone {
namespace {

// About as for a small matrix product.
constexpr absl::Duration kBuildTime = absl::Milliseconds(50);
constexpr absl::Duration kTrialTime = absl::Milliseconds(25);
constexpr size_t kObjectBytes = 6 << 10;
constexpr size_t kSharedObjectBytes = 8 << 10;
constexpr int kSamples = 6;

absl::Status Build(const v1::Lease& lease, Reporter& reporter) {
  absl::SleepFor(kBuildTime);
  v1::Report report;
  v1::Kernel& kernel = *report.mutable_kernel();
  kernel.set_symbol(absl::StrCat(std::hash<std::string>()(lease.compile().schedule())));
  kernel.mutable_object()->resize(kObjectBytes);
  kernel.mutable_shared_object()->resize(kSharedObjectBytes);
  reporter.Send(std::move(report));
  return absl::OkStatus();
}

// From 1 to 2 ms, and the same on every runner.
double SecondsOf(const v1::Candidate& candidate) {
  constexpr size_t kSteps = 1'000'000;
  const size_t step = std::hash<std::string>()(candidate.kernel().symbol()) % kSteps;
  return 1e-3 * (1 + (static_cast<double>(step) / kSteps));
}

absl::Status Measure(const v1::Lease& lease, Reporter& reporter) {
  const v1::BatchWork& batch = lease.batch();
  absl::SleepFor(batch.candidates_size() * kTrialTime);
  const v1::Candidate* best = batch.has_incumbent() ? &batch.incumbent() : nullptr;
  for (const v1::Candidate& candidate : batch.candidates()) {
    v1::Report report;
    v1::Measurement& measurement = *report.mutable_measurement();
    measurement.set_candidate_id(candidate.id());
    measurement.set_outcome(v1::OUTCOME_OK);
    measurement.set_seconds(SecondsOf(candidate));
    measurement.mutable_samples()->Resize(kSamples, SecondsOf(candidate));
    if (best != nullptr) {
      measurement.set_reference_id(best->id());
      measurement.set_ratio(SecondsOf(candidate) / SecondsOf(*best));
    }
    measurement.set_confirmed(measurement.ratio() < 1);
    if (measurement.confirmed()) best = &candidate;
    reporter.Send(std::move(report));
  }
  return absl::OkStatus();
}

void RunWorkers(const std::string& server, const std::string& target, int count) {
  std::vector<std::jthread> sessions;
  for (int i = 0; i < count; ++i) {
    const bool builds = i % 2 == 0;
    v1::WorkerInfo info;
    info.set_kind(builds ? v1::WORKER_KIND_BUILDER : v1::WORKER_KIND_RUNNER);
    info.set_name(absl::StrCat("simulated-", i));
    info.set_slots(1);
    if (builds) {
      info.add_devices("cpu");
      info.set_compiler("simulated");
    } else {
      info.set_target(target);
    }
    sessions.emplace_back([=] {
      const absl::Status status = WorkerSession(server, info, builds ? Build : Measure).Run();
      Log(Severity::kError, "cannot join", {{"reason", status.message()}});
    });
  }
}

absl::Status TimeLookups(const std::string& server, const std::string& target,
                         std::span<const std::string> keys) {
  HONE_ASSIGN_OR_RETURN(const auto channel, Connect(server));
  const auto stub = v1::Tuning::NewStub(channel);
  v1::GetBestRequest request;
  request.set_target(target);
  for (const std::string& key : keys) {
    request.set_workload_key(key);
    grpc::ClientContext context;
    v1::GetBestResponse response;
    const absl::Time start = absl::Now();
    HONE_RETURN_IF_ERROR(FromGrpc(stub->GetBest(&context, request, &response)));
    std::printf("%.6f\n", absl::ToDoubleSeconds(absl::Now() - start));
  }
  return absl::OkStatus();
}

absl::Status Simulate(std::span<const std::string> words) {
  if (words.size() >= 4 && words[0] == "lookups") {
    return TimeLookups(words[1], words[2], words.subspan(3));
  }
  int count = 0;
  if (words.size() != 4 || words[0] != "workers" || !absl::SimpleAtoi(words[3], &count)) {
    return absl::InvalidArgumentError("this program is for ./dev bench load to run");
  }
  RunWorkers(words[1], words[2], count);
  return absl::UnavailableError("no worker could join");
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  hone::SetUpLogging("simulation");
  const absl::Status status = hone::Simulate(std::vector<std::string>(argv + 1, argv + argc));
  if (!status.ok()) std::fprintf(stderr, "simulation: %s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
