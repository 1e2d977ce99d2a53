// No test here uses a GPU. NVRTC compiles the generated source, and the host runs it in emulation.

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "builder_worker/cuda/emit.h"
#include "builder_worker/cuda/nvrtc.h"
#include "builder_worker/tile/lower.h"
#include "coordinator/space/space.h"
#include "tests/builder_worker/compile/cases.h"
#include "tests/support/random_workload.h"

namespace hone {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

Target Gpu(const std::string& model = "sm_80") { return Must(ParseTarget("cuda:" + model)); }

// The generated source and its launches, as a kernel for the host. `fault` replaces text in it.
LoadedKernel Emulated(const Case& test, const std::map<std::string, std::string>& fault = {}) {
  const Plan plan = Must(MakePlan(test.workload, test.schedule, test.target));
  HONE_CHECK(cuda::CheckSupported(plan).ok());
  const tile::Program program = tile::Lower(plan, test.target);
  const cuda::Module module = Must(cuda::Emit(program, "kernel"));
  std::string source = absl::StrReplaceAll(module.source, fault);
  const auto pointer = [&](std::string* out, BufferId id) {
    const Buffer& buffer = program.buffers[id];
    absl::StrAppend(out, "(", std::string(TypeName(buffer.type)), "*)(call->",
                    buffer.scope == BufferScope::kArgument
                        ? absl::StrCat("tensors[", buffer.tensor, "]")
                    : buffer.scope == BufferScope::kConstant ? "constants"
                                                             : "scratch",
                    " + ", program.allocations[id].offset, ")");
  };
  for (const auto& [name, launches] : {std::pair("prepare", module.prepare), {"run", module.run}}) {
    absl::StrAppend(&source, "extern \"C\" void kernel_", name, "(const Call* c) { call = c;\n");
    for (const cuda::Launch& launch : launches) {
      absl::StrAppend(&source, "Launch([] { ", launch.name, "(",
                      absl::StrJoin(launch.buffers, ", ", pointer), "); }, ", launch.blocks, ", ",
                      launch.threads, ");\n");
    }
    source += "}\n";
  }
  const std::string code = CompileWith(
      "'" HONE_CXX "' -std=c++17 -w -c -fPIC -mf16c -fno-exceptions -include '" HONE_SOURCE_DIR
      "/tests/builder_worker/cuda/emulation.inc' -x c++",
      source);
  return Must(LoadKernel({"kernel", code, program.constant_bytes, program.scratch_bytes}));
}

absl::StatusOr<std::string> Show(const Case& test, KernelForm form) {
  return ShowKernel(test.workload, test.schedule, test.target, form);
}

constexpr const char* kTensorCores = R"(
Acc: split i by 32, 16; split j by 32, 16; split k by 32
     blocks i.0 j.0; warps i.1 j.1; registers i.2 j.2 k.1; instruction mma_m16n8k16_f16
Z: epilogue of Acc)";

Case RaggedProduct(const std::string& schedule, const Target& target = Gpu()) {
  return CaseOf("matmul_f16", {{"M", "37"}, {"N", "43"}, {"K", "71"}}, schedule, target);
}

// Every operation in every kind of type, and every cast.
Case EveryOperation() {
  std::string source;
  int outputs = 0;
  const auto add = [&](const std::string& type, const std::string& expression) {
    const std::map<std::string, std::string> names = {{"$", "X" + type + "[i]"},
                                                      {"?", "X" + type + "[63 - i]"}};
    absl::StrAppend(&source, "output Y", outputs++,
                    "[i:64] = ", absl::StrReplaceAll(expression, names), "\n");
  };
  for (const Type type : kTensorTypes) {
    absl::StrAppend(&source, "input X", std::string(TypeName(type)), ": ",
                    std::string(TypeName(type)), "[64]\n");
  }
  for (const Type type : kTensorTypes) {
    const std::string name(TypeName(type));
    for (const Type to : kTensorTypes)
      add(name, absl::StrCat(std::string(TypeName(to)), "($ * ?)"));
    add(name, "min($, ?) if $ < ? or not $ != 1 else max(-$, abs(?)) - $");
    if (IsInteger(type)) {
      for (const char* e : {"$ // ? + ($ << ?)", "$ % ? ^ $ >> ?", "$ & ? | 5"}) add(name, e);
    } else if (type == ComputeType(type)) {
      for (const char* e : {"exp($) / sqrt(?)", "log($) + tanh(?)", "erf($) + sin(?) * cos($)",
                            "pow($, ?)", "floor($) + ceil(?) * round($ / 2)", "max($, -inf)"}) {
        add(name, e);
      }
    }
  }
  return CaseOf(source, {}, "", Gpu());
}

TEST(NvrtcTest, CompilesARaggedProductToTensorCoreInstructions) {
  if (const auto found = cuda::DescribeNvrtc(); !found.ok()) GTEST_SKIP() << found.status();
  for (const std::string model : {"sm_80", "sm_90"}) {
    const Case test = RaggedProduct(kTensorCores, Gpu(model));
    const std::string ptx = Must(Show(test, KernelForm::kAssembly));
    EXPECT_THAT(ptx, HasSubstr(".target " + model));
    EXPECT_THAT(ptx, HasSubstr("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"));
    const KernelObject kernel = Must(CompileKernel(test.workload, test.schedule, test.target));
    EXPECT_TRUE(kernel.code.starts_with("\177ELF"));
    EXPECT_NE(kernel.code.find(kernel.symbol + "_run_0"), std::string::npos);
  }
}

TEST(NvrtcTest, CompilesEveryOperationForTheOldestGpu) {
  if (const auto found = cuda::DescribeNvrtc(); !found.ok()) GTEST_SKIP() << found.status();
  EXPECT_THAT(cuda::CompileSource(Must(Show(EveryOperation(), KernelForm::kCuda)), Gpu("sm_75")),
              IsOk());
}

TEST(NvrtcTest, NamesWhatItRefuses) {
  if (const auto found = cuda::DescribeNvrtc(); !found.ok()) GTEST_SKIP() << found.status();
  EXPECT_THAT(cuda::CompileSource("", Gpu("sm_999")),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("cannot compile for sm_999")));
  EXPECT_THAT(cuda::CompileSource("nonsense x;", Gpu()),
              StatusIs(StatusCode::kInternal, HasSubstr("nonsense")));
}

TEST(NvrtcTest, WithoutItSourceIsShownAndCompilingSaysWhatToInstall) {
  const char* set = std::getenv("HONE_NVRTC");
  const std::string before = set != nullptr ? set : "";
  setenv("HONE_NVRTC", "/nowhere/libnvrtc.so", 1);
  const Case test = RaggedProduct(kTensorCores);
  EXPECT_THAT(Must(Show(test, KernelForm::kCuda)), HasSubstr("<<<4, 128>>>"));
  EXPECT_THAT(Show(test, KernelForm::kAssembly),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("needs NVRTC")));
  setenv("HONE_NVRTC", before.c_str(), 1);
}

class EmulationTest : public testing::Test {
  void SetUp() override {
    if (!HostTarget().Has("f16c")) GTEST_SKIP() << "the emulation needs F16C";
  }
};

TEST_F(EmulationTest, SchedulesAgreeWithTheInterpreter) {
  for (const Case& test : {
           RaggedProduct(kTensorCores),
           RaggedProduct(R"(Acc: split i by 32; split j by 8; split k by 48, 16; blocks i.0 j.0
                            order k.0 i.0 j.0 k.1 i.1 j.1 k.2; registers i.1 j.1 k.2
                            instruction mma_m16n8k16_f16; pack Y at root)"),
           RaggedProduct(R"(Acc: split i by 6, 2; split j by 15, 3; split k by 4; blocks i.0 j.0
                            warps i.1; threads j.1; registers i.2 j.2 k.1
                            Z: fuse i into j; split j by 100; blocks j.0; threads j.1)"),
           CaseOf("dense_int8", {{"M", "5"}, {"N", "7"}, {"K", "33"}},
                  "Dot: blocks i; threads j; unroll k by 4; pack W once\nY: epilogue of Dot",
                  Gpu()),
           CaseOf("softmax", {{"M", "3"}, {"N", "19"}}, "", Gpu()),
           EveryOperation(),
       }) {
    EXPECT_THAT(Check(test, Emulated(test)), IsOk()) << test.Description();
  }
}

TEST_F(EmulationTest, RandomWorkloadsAgreeWithTheInterpreter) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Case test = CaseOf(RandomWorkloadSource(seed), {}, "", Gpu());
    for (TensorId id = 0; id < std::ssize(test.workload.tensors); ++id) {
      const Tensor& tensor = test.workload.tensors[id];
      if (!tensor.stage || tensor.rank() == 0) continue;
      const int last = tensor.rank() - 1;
      test.schedule.stages[id] = {{.verb = Verb::kSplit, .loops = {{id, last}}, .numbers = {5, 2}},
                                  {.verb = Verb::kBlocks, .loops = {{id, last, 0}}},
                                  {.verb = Verb::kThreads, .loops = {{id, last, 1}}},
                                  {.verb = Verb::kRegisters, .loops = {{id, last, 2}}}};
    }
    EXPECT_THAT(Check(test, Emulated(test)), IsOk()) << test.Description();
  }
}

TEST_F(EmulationTest, AWrongFragmentIsCaught) {
  const Case test = RaggedProduct(kTensorCores);
  EXPECT_THAT(Check(test, Emulated(test, {{"f16(v0, v1, v2, v3,", "f16(v0, v2, v1, v3,"}})),
              StatusIs(StatusCode::kInternal, HasSubstr("of Z is")));
}

TEST(CudaTest, RefusesWhatItCannotDo) {
  const auto refuses = [](const std::string& schedule, StatusCode code, const char* message) {
    EXPECT_THAT(Show(RaggedProduct(schedule), KernelForm::kCuda),
                StatusIs(code, HasSubstr(message)));
  };
  refuses("Acc: at Z.i\nZ: blocks i", StatusCode::kUnimplemented, "'Acc' inside the loop 'i'");
  refuses("Acc: blocks i; pack Y at i", StatusCode::kUnimplemented, "'Y.packed' inside the loop");
  refuses("Acc: prefetch X at k by 8", StatusCode::kUnimplemented, "cannot yet prefetch");
  refuses("Acc: order i k j; blocks i", StatusCode::kUnimplemented, "keep 'Acc.partial'");
  refuses("Z: threads i j", StatusCode::kInvalidArgument, "1591 threads in a block");
  refuses("Z: split i by 2; blocks i.0; warps i.1; threads j", StatusCode::kInvalidArgument,
          "43 threads in a warp");
  refuses(absl::StrReplaceAll(kTensorCores, {{"warps", "threads"}}), StatusCode::kInvalidArgument,
          "takes a whole warp");
  EXPECT_THAT(Show(RaggedProduct(""), KernelForm::kLlvm),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("no LLVM form")));
}

TEST(CudaTest, EveryBuiltinWorkloadHasADefaultThatGivesSource) {
  for (const BuiltinWorkload& builtin : BuiltinWorkloads()) {
    Case test = CaseOf(std::string(builtin.name), {}, "", Gpu());
    for (const Template& space : GenerateSpace(test.workload, test.target)) {
      test.schedule = Must(space.Instantiate(space.InitialValues()));
      EXPECT_THAT(Show(test, KernelForm::kCuda), IsOk()) << builtin.name;
    }
  }
}

}  // namespace
}  // namespace hone
