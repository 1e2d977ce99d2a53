// What kernels would cost a GPU, as far as that can be counted without one.

#include "tests/builder_worker/cuda/counts.h"

#include "builder_worker/cuda/nvrtc.h"
#include "builder_worker/cuda/prelude.h"
#include "tests/builder_worker/cuda/gpu_cases.h"
#include "tests/support/cuda_emulation.h"

namespace hone {
namespace {

using emulation::AccessCounts;

TEST(CountsTest, OneWarpsRequestsAreCountedAsAGpuServesThem) {
  struct Request {
    const char* code;
    int conflicts;
    AccessCounts::Sectors stores;
  };
  const std::vector<Request> requests = {
      {"load<1>(s + t)", 0},
      {"load<1>(s + t / 8)", 0},
      {"load<1>(s + 2 * t)", 1},
      {"load<1>(s + 32 * t)", 31},
      {"load<1>(s + 32 * t, t < 3)", 2},
      {"load<4>(s + 4 * t)", 0},
      {"load<4>(s + 8 * t)", 4},
      {"store(s + 64 * t, Vector<f32, 2>{})", 30},
      {"copy_async<16>(s + 20 * (t / 4) + t % 4 * 4, g, true, true)", 4},
      {"u32 r[2]; load_matrices<false>(r, s + 32 * t)", 14},
      {"store(g + t, Vector<f32, 1>{})", 0, {4, 4}},
      {"store(g + t + 1, Vector<f32, 1>{})", 0, {5, 4}},
      {"store(g + 4 * t, Vector<f32, 1>{})", 0, {16, 4}},
      {"for (int i = 0; i < 2; ++i) if (t >= 16) store(g + 8 * t + i, Vector<f32, 1>{})",
       0,
       {32, 4}},
  };
  std::string source = cuda::Prelude("");
  for (size_t i = 0; i < requests.size(); ++i) {
    absl::StrAppend(&source, "__global__ void k", i, "(f32* g) { const int t = threadIdx.x; ",
                    "f32* s = (f32*)shared_memory(); ", requests[i].code, "; }\n");
  }
  const std::unique_ptr<EmulatedModule> module = Must(EmulatedModule::Compile(source));
  alignas(128) std::array<float, 256> global{};
  void* const pointer = global.data();
  for (size_t i = 0; i < requests.size(); ++i) {
    const AccessCounts counts =
        Must(module->Count(absl::StrCat("k", i), 1, 32, 8192, {&pointer, 1}, 1));
    EXPECT_EQ(counts.bank_conflicts, requests[i].conflicts) << requests[i].code;
    EXPECT_EQ(counts.stores.touched, requests[i].stores.touched) << requests[i].code;
    EXPECT_EQ(counts.stores.ideal, requests[i].stores.ideal) << requests[i].code;
  }
}

// These stand for the rows of ./dev bench cuda, which holds them all to the same limits.
struct CountedRow {
  const char* name;
  const char* workload;
  std::map<std::string, std::string> params;
  const char* gpu;
  bool on_tensor_cores;

  Case Default() const { return Untuned(workload, params, GpuNamed(gpu)); }
};

const std::map<std::string, std::string> kPrimes = {{"M", "509"}, {"N", "1021"}, {"K", "257"}};
const CountedRow kCountedRows[] = {{"f16", "matmul_f16", {}, "sm_90", true},
                                   {"f16_prime", "matmul_f16", kPrimes, "sm_80", true},
                                   {"int8", "dense_int8", {}, "sm_80", true},
                                   {"tf32", "matmul", {}, "sm_90:math=tf32", true},
                                   {"bf16", "matmul", {}, "sm_80:math=bf16", true},
                                   {"f32", "matmul", {}, "sm_80", false},
                                   {"f32_prime", "matmul", kPrimes, "sm_90", false},
                                   {"channels_first", "conv2d_nchw_relu", {}, "sm_80", false}};

class DefaultScheduleTest : public testing::TestWithParam<CountedRow> {};

TEST_P(DefaultScheduleTest, HasNoBankConflictAndFillsTheSectorsThatItStores) {
  const Case test = GetParam().Default();
  const AccessCounts counts =
      Must(CountAccesses(test.workload, test.schedule, test.target, /*blocks=*/2));
  EXPECT_GT(counts.shared_passes, 0);
  EXPECT_EQ(counts.bank_conflicts, 0);
  EXPECT_LE(counts.stores.Ratio(), 1.25);
}

TEST_P(DefaultScheduleTest, SpillsNothingAndMultipliesSoonAfterItsBarrier) {
  if (const auto found = cuda::DescribeNvrtc(); !found.ok()) GTEST_SKIP() << found.status();
  const Case test = GetParam().Default();
  const CodeCounts counts = Must(CountCode(test.workload, test.schedule, test.target));
  EXPECT_EQ(counts.spilled_bytes, 0);
  ASSERT_EQ(counts.main_loop.has_value(), GetParam().on_tensor_cores);
  if (counts.main_loop) {
    EXPECT_LE(counts.main_loop->after_barrier, 12);
  }
}

INSTANTIATE_TEST_SUITE_P(Rows, DefaultScheduleTest, testing::ValuesIn(kCountedRows),
                         [](const auto& row) { return row.param.name; });

}  // namespace
}  // namespace hone
