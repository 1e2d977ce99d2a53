// Generated source, run on the host.

#include "tests/builder_worker/cuda/gpu_cases.h"
#include "tests/builder_worker/property/emulated.h"
#include "tests/support/cuda_emulation.h"

namespace hone {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

TEST(EmulationTest, SchedulesAgreeWithTheInterpreter) {
  const std::vector<Case> tests = {
      RaggedProduct(kTensorCores),
      RaggedProduct(absl::StrReplaceAll(kTensorCores, {{"k16", "k8"}}), Emulated("sm_75")),
      RaggedProduct(R"(Acc: split i by 6, 2; split j by 15, 3; split k by 50, 4; blocks i.0 j.0 k.0
                       warps i.1; threads j.1; registers i.2 j.2 k.2)"),
      Untuned("dense_int8", {{"M", "3"}, {"N", "17"}, {"K", "50"}}, Emulated("sm_75")),
      Untuned("layer_norm", {{"M", "5"}, {"N", "1000"}}, Emulated()),
      Untuned("attention", {{"H", "2"}, {"L", "24"}, {"D", "8"}}, Emulated()),
      EveryOperation()};
  const std::vector<LoadedKernel> kernels = Must(Emulate(tests));
  for (size_t i = 0; i < tests.size(); ++i) {
    EXPECT_THAT(Check(tests[i], kernels[i]), IsOk()) << tests[i].Description();
  }
}

absl::Status WithFault(const std::string& text, const std::string& fault) {
  const Case test = RaggedProduct(kTensorCores);
  HONE_CHECK(Source(test).find(text) != std::string::npos);
  return Check(test, Must(Emulate({&test, 1}, {{text, fault}}))[0]);
}

TEST(EmulationTest, PlantedFaultsAreCaught) {
  const auto caught = [](const char* how) {
    return StatusIs(StatusCode::kInternal, HasSubstr(how));
  };
  EXPECT_THAT(WithFault("__syncthreads();", ""), caught("a race"));
  EXPECT_THAT(WithFault("__syncthreads();", "if (thread < 64) __syncthreads();"), caught("a race"));
  EXPECT_THAT(WithFault("await_copies<1>();", ""), caught("a copy to it is under way"));
  EXPECT_THAT(WithFault("await_copies<1>();", "await_copies<2>();"), caught("under way"));
  EXPECT_THAT(WithFault(", b0_X + ", ", b0_X + 1 + "), caught("misaligned access of 16 bytes"));
  EXPECT_THAT(WithFault(", b0_X + ", ", b0_X + 8 + "), caught("outside every buffer"));
  EXPECT_THAT(WithFault("load_matrices<false>", "load_matrices<true>"), caught("of Z is"));
}

TEST(EmulationTest, AMisalignedVectorLoadIsCaught) {
  const Case test = CaseOf("input X: f32[260]\noutput Y[i:256] = X[i] + 1", {},
                           "Y: split i by 4; threads i.0; registers i.1", Emulated());
  EXPECT_THAT(Check(test, Must(Emulate({&test, 1}, {{"load<4>(b0_X", "load<4>(1 + b0_X"}}))[0]),
              StatusIs(StatusCode::kInternal, HasSubstr("misaligned access of 16 bytes")));
}

}  // namespace
}  // namespace hone
