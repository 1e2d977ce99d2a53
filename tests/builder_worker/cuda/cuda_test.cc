// No test here uses a GPU. NVRTC compiles the generated source, and the host runs it in emulation.

#include <elf.h>

#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "builder_worker/cuda/nvrtc.h"
#include "common/kernel/cuda_image.h"
#include "coordinator/search/search.h"
#include "coordinator/space/estimate.h"
#include "coordinator/space/space.h"
#include "tests/builder_worker/compile/cases.h"
#include "tests/builder_worker/property/emulated.h"
#include "tests/support/cuda_emulation.h"
#include "tests/support/random_workload.h"

namespace hone {
namespace {

using absl::StatusCode;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Target GpuNamed(const std::string& model) { return Must(ParseTarget("cuda:" + model)); }
Target Emulated(const std::string& model = "sm_80") { return GpuNamed(model + ":emulated=1"); }

std::string Source(const Case& test) {
  return Must(ShowKernel(test.workload, test.schedule, test.target, KernelForm::kCuda));
}

Case WithSchedule(Case test, const std::string& canonical_text) {
  const Template fixed =
      Must(Template::Parse(canonical_text, WithCanonicalNames(test.workload), test.target));
  test.schedule = Must(fixed.Instantiate(fixed.InitialValues()));
  return test;
}

Case Untuned(const std::string& name, const std::map<std::string, std::string>& params,
             const Target& target) {
  const Case test = CaseOf(name, params, "", target);
  return WithSchedule(test, Must(DefaultSchedule(test.workload, target)));
}

constexpr const char* kTensorCores = R"(
Acc: split i by 32, 16; split j by 32, 16; split k by 32, 16
     blocks i.0 j.0; warps i.1 j.1; registers i.2 j.2 k.2; instruction mma_m16n8k16_f16
     pack X at k.0; pack Y at k.0; prefetch X at k.0 by 2; prefetch Y at k.0 by 2
Z: epilogue of Acc)";

Case RaggedProduct(const std::string& schedule, const Target& target = Emulated()) {
  return CaseOf("matmul_f16", {{"M", "37"}, {"N", "43"}, {"K", "136"}}, schedule, target);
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
  return CaseOf(source, {}, "", Emulated());
}

// How often the machine code of an image's one module has each opcode. Since sm_70 an instruction
// has 16 bytes, and starts with 12 bits of opcode.
constexpr int kHmma = 0x23c;
constexpr int kImma = 0x237;
constexpr int kLdsm = 0x83b;

std::map<int, int> Opcodes(const KernelObject& kernel) {
  const char* cubin = CudaImage::From(kernel.code)->modules().data();
  Elf64_Ehdr header;
  std::memcpy(&header, cubin, sizeof header);
  std::map<int, int> counts;
  for (int i = 0; i < header.e_shnum; ++i) {
    Elf64_Shdr section;
    std::memcpy(&section, cubin + header.e_shoff + i * sizeof section, sizeof section);
    for (size_t at = 0; (section.sh_flags & SHF_EXECINSTR) != 0 && at < section.sh_size; at += 16) {
      uint16_t start = 0;
      std::memcpy(&start, cubin + section.sh_offset + at, sizeof start);
      ++counts[start & 0xfff];
    }
  }
  return counts;
}

absl::StatusOr<KernelObject> Compile(const Case& test) {
  return CompileKernel(test.workload, test.schedule, test.target);
}

class NvrtcTest : public testing::Test {
  void SetUp() override {
    if (const auto found = cuda::DescribeNvrtc(); !found.ok()) GTEST_SKIP() << found.status();
  }
};

TEST_F(NvrtcTest, UntunedProductsOfHalvesAndBytesUseTensorCores) {
  for (const char* model : {"sm_80", "sm_90"}) {
    std::map<int, int> halves = Opcodes(Must(Compile(Untuned("matmul_f16", {}, GpuNamed(model)))));
    std::map<int, int> bytes = Opcodes(Must(Compile(Untuned("dense_int8", {}, GpuNamed(model)))));
    EXPECT_GT(halves[kHmma], 0) << model;
    EXPECT_GT(halves[kLdsm], 0) << model;
    EXPECT_EQ(halves[kImma], 0) << model;
    EXPECT_GT(bytes[kImma], 0) << model;
    EXPECT_GT(bytes[kLdsm], 0) << model;
  }
}

TEST_F(NvrtcTest, CompilesEveryOperationForTheOldestGpu) {
  EXPECT_THAT(cuda::CompileSource(Source(EveryOperation()), GpuNamed("sm_75")), IsOk());
}

TEST_F(NvrtcTest, AKernelThatSpillsIsRefused) {
  const Case test = CaseOf("matmul", {}, R"(
Z: split i by 256, 8; split j by 256, 8; blocks i.0 j.0; threads i.1 j.1; registers i.2 j.2)",
                           GpuNamed("sm_80"));
  EXPECT_THAT(Compile(test), StatusIs(StatusCode::kInvalidArgument, HasSubstr("launch 1 spills")));
}

TEST_F(NvrtcTest, NamesWhatItRefuses) {
  EXPECT_THAT(cuda::CompileSource("", GpuNamed("sm_999")),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("cannot compile for sm_999")));
  EXPECT_THAT(cuda::CompileSource("nonsense x;", GpuNamed("sm_80")),
              StatusIs(StatusCode::kInternal, HasSubstr("nonsense")));
}

// The rows of suite.txt and hard.txt, and matmul_f16.
std::map<std::string, Case> Rows(const Target& target) {
  std::map<std::string, Case> rows = {{"matmul_f16", CaseOf("matmul_f16", {}, "", target)}};
  for (const std::string list : {"suite", "hard"}) {
    std::ifstream file(HONE_SOURCE_DIR "/workloads/" + list + ".txt");
    for (std::string line; std::getline(file, line);) {
      const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (words.empty() || line[0] == '#') continue;
      std::map<std::string, std::string> params;
      for (const std::string& word : std::span(words).subspan(2))
        params.insert(absl::StrSplit(word, '='));
      rows[words[0]] =
          CaseOf(absl::StrReplaceAll(words[1], {{"edge/", ""}, {".hone", ""}}), params, "", target);
    }
  }
  return rows;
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

// The schedules for 4096 by 4096, on one block's worth of it.
TEST(EmulationTest, LargeProductsReadSharedMemoryWithoutBankConflicts) {
  for (const char* name : {"matmul", "matmul_f16"}) {
    const Schedule large =
        Untuned(name, {{"M", "4096"}, {"N", "4096"}, {"K", "4096"}}, Emulated("sm_90")).schedule;
    Case test = CaseOf(name, {{"M", "128"}, {"N", "128"}, {"K", "64"}}, "", Emulated("sm_90"));
    test.schedule = large;
    EXPECT_THAT(RunOnce(test, Must(Build(test)), {.integers = {-3, 3}, .whole = true}, true),
                IsOk());
    EXPECT_EQ(EmulatedModule::BankConflicts(), 0) << name;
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

TEST(EmulationTest, BankConflictsAreCounted) {
  const Case test = RaggedProduct(kTensorCores);
  EXPECT_THAT(Check(test, Must(Emulate({&test, 1}, {{"x ^ (x >> kShift & kMask)", "x"}}))[0]),
              IsOk());
  EXPECT_GT(EmulatedModule::BankConflicts(), 0);
}

}  // namespace
}  // namespace hone
