// What NVRTC makes of generated source.

#include "builder_worker/cuda/nvrtc.h"

#include <algorithm>

#include "absl/strings/substitute.h"
#include "common/kernel/cuda_image.h"
#include "common/plan/core/instruction.h"
#include "common/target/gpu.h"
#include "gpu_check/planted.h"
#include "tests/builder_worker/cuda/gpu_cases.h"
#include "tests/builder_worker/property/random_irregular.h"
#include "tests/support/cuda_machine_code.h"

namespace hone {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

// Returns the machine code of the first launch of a case's `run`.
MachineCode CodeOf(const Case& test) {
  const KernelObject kernel = Must(Compile(test));
  const CudaImage& image = *CudaImage::From(kernel.code);
  const CudaLaunch& launch = image.launches()[image.prepare_count];
  return {&image.modules()[launch.module], launch.name, GpuOf(test.target).capability};
}

class NvrtcTest : public testing::Test {
  void SetUp() override {
    if (const auto found = cuda::DescribeNvrtc(); !found.ok()) GTEST_SKIP() << found.status();
  }
};

TEST_F(NvrtcTest, UntunedProductsOfHalvesAndBytesUseTensorCores) {
  for (const char* model : {"sm_80", "sm_90"}) {
    const MachineCode halves = CodeOf(Untuned("matmul_f16", {}, GpuNamed(model)));
    const MachineCode bytes = CodeOf(Untuned("dense_int8", {}, GpuNamed(model)));
    EXPECT_GT(halves.Count(MachineCode::kHmma), 0) << model;
    EXPECT_GT(halves.Count(MachineCode::kLdsm), 0) << model;
    EXPECT_EQ(halves.Count(MachineCode::kImma), 0) << model;
    EXPECT_GT(bytes.Count(MachineCode::kImma), 0) << model;
    EXPECT_GT(bytes.Count(MachineCode::kLdsm), 0) << model;
  }
}

TEST_F(NvrtcTest, CompilesEveryOperationForTheOldestGpu) {
  EXPECT_THAT(cuda::CompileSource(Source(EveryOperation()), GpuNamed("sm_75")), IsOk());
}

// The emulation has stand-ins for these, so only NVRTC ever reads their PTX.
TEST_F(NvrtcTest, EveryInstructionCompilesForTheOldestGpuThatHasIt) {
  for (const Instruction& instruction : Instructions()) {
    if (instruction.device != Device::kCuda) continue;
    const std::string name(instruction.name);
    const auto stored = [&](int which) {
      const Type type = instruction.operands[which];
      return std::string(TypeName(type == Type::kTF32 ? Type::kF32 : type));
    };
    const std::string source = absl::Substitute(
        "input X: $0[16, 32]\ninput Y: $1[8, 32]\n"
        "output Z[i:16, j:8] = sum[k:32]($2(X[i, k]) * $2(Y[j, k]))",
        stored(0), stored(1), std::string(TypeName(instruction.accumulator)));
    const char* rewrite =
        instruction.operands[0] == Type::kTF32 ? "rewrite Z as round_to_tf32\n" : "";
    const Case test =
        CaseOf(source, {}, absl::StrCat(rewrite, "Z: registers i j k; instruction ", name),
               GpuNamed(absl::StrCat("sm_", instruction.capability, ":math=tf32")));
    const int opcode = IsFloat(instruction.accumulator) ? MachineCode::kHmma : MachineCode::kImma;
    EXPECT_GT(CodeOf(test).Count(opcode), 0) << name;
  }
}

TEST_F(NvrtcTest, APipelinedProductCompilesForEveryGeneration) {
  const std::vector<int> known = Must(cuda::DescribeNvrtc()).compute_capabilities;
  for (const int capability : {75, 86, 89, 100, 120}) {
    if (std::ranges::count(known, capability) == 0) continue;
    const std::string schedule =
        absl::StrReplaceAll(kTensorCores, {{"k16", capability < 80 ? "k8" : "k16"}});
    EXPECT_THAT(Compile(RaggedProduct(schedule, GpuNamed(absl::StrCat("sm_", capability)))), IsOk())
        << capability;
  }
}

// The property test gives these only to the host's compiler.
TEST_F(NvrtcTest, CompilesTheSourceOfRandomSchedules) {
  const char* setting = std::getenv("HONE_PROPERTY_GPU_CASES");
  for (uint64_t seed = 0; seed < (setting != nullptr ? std::stoull(setting) : 6); ++seed) {
    for (const Case& test : {RandomGpuCase(seed), RandomGpuCase(seed, RandomIrregularSource(seed)),
                             RandomTensorCoreCase(seed)}) {
      EXPECT_THAT(cuda::CompileSource(Source(test), test.target).status(), IsOk())
          << test.Description();
    }
  }
}

TEST_F(NvrtcTest, CompilesThePlantedFaultsOfTheGpuCheck) {
  EXPECT_THAT(PlantedBatch(GpuNamed("sm_90"), {}).status(), IsOk());
}

TEST_F(NvrtcTest, AKernelThatSpillsIsRefused) {
  const Case test = CaseOf("matmul", {}, R"(
Z: split i by 256, 8; split j by 256, 8; blocks i.0 j.0; threads i.1 j.1; registers i.2 j.2)",
                           GpuNamed("sm_80"));
  EXPECT_THAT(Compile(test), StatusIs(StatusCode::kInvalidArgument, HasSubstr("launch 1 spills")));
}

TEST_F(NvrtcTest, NamesWhatItRefuses) {
  EXPECT_THAT(cuda::CompileSource("", GpuNamed("sm_999")),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("cannot compile for sm_999")));
  EXPECT_THAT(cuda::CompileSource("nonsense x;", GpuNamed("sm_80")),
              StatusIs(StatusCode::kInternal, HasSubstr("nonsense")));
}

// Takes minutes, so it runs only if HONE_CUDA_CANDIDATES says how many proposals to compile for
// each row, after its default schedule. They are spread over the first 64 that a search makes.
TEST_F(NvrtcTest, EveryRowCompilesAndSoDoMostProposals) {
  const char* setting = std::getenv("HONE_CUDA_CANDIDATES");
  if (setting == nullptr) GTEST_SKIP() << "HONE_CUDA_CANDIDATES is not set";
  const size_t wanted = std::stoul(setting);
  int proposed = 0;
  int compiled = 0;
  for (const char* model : {"sm_80", "sm_90"}) {
    for (const auto& [name, row] : Rows(GpuNamed(model))) {
      const std::vector<std::string> schedules =
          Must(Search::Create(row.workload, row.target, {}))->Propose(64);
      EXPECT_THAT(Compile(WithSchedule(row, schedules[0])), IsOk()) << name << " on " << model;
      const size_t count = std::min(wanted, schedules.size() - 1);
      for (size_t i = 1; i <= count; ++i, ++proposed) {
        const absl::Status status =
            Compile(WithSchedule(row, schedules[i * (schedules.size() - 1) / count])).status();
        compiled += status.ok() ? 1 : 0;
        EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << name << ": " << status;
        if (!status.ok())
          std::printf("%s on %s: %s\n", name.c_str(), model, status.ToString().c_str());
      }
    }
  }
  std::printf("%d of %d proposals compile within the limits\n", compiled, proposed);
  EXPECT_GE(compiled, 0.9 * proposed);
}

TEST(CudaTest, WithoutNvrtcSourceIsShownAndCompilingSaysWhatToInstall) {
  const char* set = std::getenv("HONE_NVRTC");
  const std::string before = set != nullptr ? set : "";
  setenv("HONE_NVRTC", "/nowhere/libnvrtc.so", 1);
  const Case test = RaggedProduct(kTensorCores, GpuNamed("sm_80"));
  EXPECT_THAT(Source(test), HasSubstr("<<<4, 128, 12288>>>"));
  EXPECT_THAT(Compile(test), StatusIs(StatusCode::kFailedPrecondition, HasSubstr("needs NVRTC")));
  EXPECT_THAT(ShowKernel(test.workload, test.schedule, test.target, KernelForm::kLlvm),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("no LLVM form")));
  setenv("HONE_NVRTC", before.c_str(), 1);
}

}  // namespace
}  // namespace hone
