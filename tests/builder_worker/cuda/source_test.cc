// The GPU's space, and the text of the source that it leads to.

#include "common/plan/make_plan.h"
#include "coordinator/estimate/estimate.h"
#include "tests/builder_worker/cuda/gpu_cases.h"

namespace hone {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST(CudaTest, EveryRowStartsFromAScheduleWithThreadsOnEveryGpu) {
  for (const char* model : {"sm_75", "sm_90", "sm_120"}) {
    for (auto& [name, row] : Rows(GpuNamed(model))) {
      const std::vector<Template> space = GenerateSpace(row.workload, row.target);
      // The last one has plain loops.
      const Template& cautious = space.end()[-2];
      const Schedule schedule = Must(cautious.Instantiate(cautious.InitialValues()));
      EXPECT_THAT(MakePlan(row.workload, schedule, row.target), IsOk()) << name;
      EXPECT_THAT(ScheduleText(schedule, row.workload), HasSubstr("threads")) << name;
    }
  }
}

TEST(CudaTest, TemplatesOfRandomWorkloadsHaveEstimatesAndOneIsLegal) {
  const char* setting = std::getenv("HONE_PROPERTY_GPU_CASES");
  const Target target = GpuNamed("sm_75");
  for (uint64_t seed = 0; seed < (setting != nullptr ? std::stoull(setting) : 100); ++seed) {
    const Workload workload = Must(ParseWorkload(RandomWorkloadSource(seed)));
    const std::vector<Template> space = GenerateSpace(workload, target);
    size_t legal = 0;
    for (const Template& found : space) {
      const absl::StatusOr<Schedule> schedule = found.Instantiate(found.InitialValues());
      const absl::StatusOr<Plan> plan =
          schedule.ok() ? MakePlan(workload, *schedule, target) : schedule.status();
      if (!plan.ok()) continue;
      ++legal;
      const double seconds = EstimatePlan(*plan, target).seconds;
      EXPECT_TRUE(seconds > 0 && seconds < 1e3) << "seed " << seed << ": " << seconds;
    }
    EXPECT_GE(legal, std::min<size_t>(space.size(), 2)) << "seed " << seed;  // One has plain loops.
  }
}

TEST(CudaTest, AClusterMayHaveMoreRowsInABlockThanThereAre) {
  EXPECT_THAT(Source(Untuned("attention", {{"H", "1"}, {"L", "3"}, {"D", "2"}}, Emulated())),
              HasSubstr("__global__"));
}

int Occurrences(const std::string& text, const std::string& part) {
  return static_cast<int>(std::vector<std::string>(absl::StrSplit(text, part)).size()) - 1;
}

TEST(CudaTest, UntunedRowsAreOneLaunchThatReadsItsInputOnceByVectors) {
  for (const char* name : {"softmax", "layer_norm"}) {
    const std::string all =
        Source(Untuned(name, {{"M", "8192"}, {"N", "1024"}}, GpuNamed("sm_90")));
    const std::string source = all.substr(all.rfind("<<<"));
    const int threads = std::stoi(source.substr(source.find("__launch_bounds__(") + 18));
    const int blocks = std::stoi(source.substr(source.find("<<<") + 3));
    EXPECT_EQ(Occurrences(all, "_run_"), 1) << name;
    EXPECT_EQ(Occurrences(source, "load<4>(b0_X") * 4 * threads * blocks, 8192 * 1024) << name;
    EXPECT_THAT(source, AllOf(Not(HasSubstr("load<1>(b0_X")), Not(HasSubstr("i64 v")))) << name;
  }
}

TEST(CudaTest, OffsetsPastTwoToThe31HaveSixtyFourBits) {
  EXPECT_THAT(
      Source(Untuned("matmul", {{"M", "49152"}, {"N", "49152"}, {"K", "2"}}, GpuNamed("sm_90"))),
      HasSubstr("const i64 v"));
}

}  // namespace
}  // namespace hone
