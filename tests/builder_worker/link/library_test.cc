#include "builder_worker/link/library.h"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "absl/strings/str_cat.h"
#include "builder_worker/link/header.h"
#include "builder_worker/link/link.h"
#include "common/kernel/abi.h"
#include "common/schedule/template.h"
#include "common/target/x86.h"
#include "common/workload/interpreter.h"
#include "common/workload/parse.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using testing::HasSubstr;

constexpr char kScale[] = R"(
input X: f32[1000]
const W: f32[1000]
output Y[i:1000] = X[i] * W[i] + 1
)";

Target TwoThreads() {
  Target target = HostTarget();
  target.threads = 2;
  return target;
}

KernelObject Compile(const Workload& workload, const std::string& steps, const Target& target) {
  const Template fixed = Must(Template::Parse(steps, workload, target));
  return Must(CompileKernel(workload, Must(fixed.Instantiate({})), target));
}

Program ScaleProgram(const Target& target = TwoThreads()) {
  const Workload workload = Must(ParseWorkload(kScale));
  return ProgramOf(workload, target, Compile(workload, "Y: parallel i", target));
}

class LibraryTest : public testing::Test {
 protected:
  LibraryTest() { HONE_CHECK(mkdtemp(folder_.data()) != nullptr); }
  ~LibraryTest() override { std::filesystem::remove_all(folder_); }

  void Write(const std::string& file, const std::string& bytes) {
    std::ofstream(folder_ + "/" + file) << bytes;
  }

  void Build(const Program& program, const std::string& name, std::string_view notes = {}) {
    const Library library = Must(BuildLibrary(program, name, notes));
    Write("lib" + name + ".so", library.shared_object);
    Write("lib" + name + ".a", library.archive);
    Write(name + ".h", library.header);
  }

  // Runs a command in the folder. $CC and $CXX are strict, and $SOURCES is this file's folder.
  bool Shell(const std::string& command) {
    const std::string line = absl::StrCat(
        "cd '", folder_,
        "' && W='-I. -Wall -Wextra -Werror' && CC=\"" HONE_CC " $W\" && CXX=\"" HONE_CXX
        " $W\" && SOURCES='" HONE_SOURCE_DIR "/tests/builder_worker/link' && ",
        command);
    return std::system(line.c_str()) == 0;
  }

  template <typename Signature>
  Signature* Function(const std::string& name, const char* suffix) {
    void* library = dlopen((folder_ + "/lib" + name + ".so").c_str(), RTLD_NOW);
    if (library == nullptr) CheckFailed(__FILE__, __LINE__, dlerror());
    return reinterpret_cast<Signature*>(dlsym(library, (name + suffix).c_str()));
  }

  std::string folder_ = testing::TempDir() + "hone-library-XXXXXX";
};

TEST_F(LibraryTest, TwoLibrariesOfOneKernelLinkIntoAProgramInEveryWay) {
  Build(ScaleProgram(), "first");
  Build(ScaleProgram(), "second");
  ASSERT_TRUE(Shell("$CC -std=c89 -pedantic -c \"$SOURCES/two_libraries.c\" -o main.o"));
  for (const char* libraries :
       {"libfirst.a libsecond.a", "-L. -lfirst -lsecond", "libfirst.a -L. -lsecond",
        "-Wl,--whole-archive libfirst.a libsecond.a -Wl,--no-whole-archive",
        "-static -Wl,--gc-sections libfirst.a libsecond.a"}) {
    EXPECT_TRUE(Shell(absl::StrCat("$CC -Wl,--fatal-warnings main.o ", libraries,
                                   " && LD_LIBRARY_PATH=. ./a.out")))
        << libraries;
  }
  EXPECT_TRUE(Shell("$CXX -xc++ \"$SOURCES/two_libraries.c\" -xnone lib*.a && ./a.out"));
}

TEST_F(LibraryTest, LibrariesLoadedApartShareOnePoolThatSurvivesForkAndUnloading) {
  Build(ScaleProgram(), "first");
  Build(ScaleProgram(), "second");
  EXPECT_TRUE(Shell(absl::StrCat("$CC \"$SOURCES/loader.c\" -ldl && ./a.out ",
                                 std::min(HostTarget().threads, 2) - 1)));
}

TEST_F(LibraryTest, TwoKernelsInOneArenaAgreeWithTheInterpreter) {
  const std::string given = "input X: f32[7, 13]\nconst W: f32[13, 19]\n";
  const std::string hidden = "H[i:7, j:19] = sum[k:13](X[i, k] * W[k, j])\n";
  const std::string bias = "const B: f32[19]\n";
  const std::string rest =
      "E[i:7, j:19] = tanh(H[i, j] + B[j])\n"
      "output Y[i:7] = sum[j:19](E[i, j] * H[i, j])\n";
  const Workload front = Must(ParseWorkload(given + "output " + hidden));
  const Workload back = Must(ParseWorkload("input H: f32[7, 19]\n" + bias + rest));
  const Workload whole = Must(ParseWorkload(given + bias + hidden + rest));
  enum : uint8_t { kX, kW, kB, kH, kE, kY };
  const Target target = TwoThreads();
  Build({.target = target,
         .tensors = whole.tensors,
         .calls = {{Compile(front, "H: parallel i", target), {kX, kW, kH}},
                   {Compile(back, "Y: parallel i", target), {kH, kB, std::nullopt, kY}}}},
        "net");

  std::mt19937 seeded(1);
  std::vector<std::vector<float>> data;
  for (const Tensor& tensor : whole.tensors) {
    for (float& value : data.emplace_back(tensor.elements())) {
      value = std::uniform_real_distribution<float>(-1, 1)(seeded);
    }
  }
  void* net = Function<void*(float*, float*)>("net", "_create")(data[kW].data(), data[kB].data());
  ASSERT_EQ(
      (Function<int(void*, float*, float*)>("net", "_run")(net, data[kX].data(), data[kY].data())),
      0);
  Function<void(void*)>("net", "_destroy")(net);

  Interpreter interpreter(whole, {data[kX].data(), data[kW].data(), data[kB].data()});
  for (int i = 0; i < 7; ++i) {
    const Reference expected = interpreter.At(kY, i);
    EXPECT_TRUE(expected.Admits(FromReal(data[kY][i], Type::kF32)))
        << data[kY][i] << " is not " << expected.ToString();
  }
}

TEST_F(LibraryTest, CreateNamesAFeatureThatThisCpuLacks) {
  Target target = HostTarget();
  const auto lacking = std::ranges::find_if(
      CpuFeatures(), [&](const CpuFeature& feature) { return !target.Has(feature.name); });
  if (lacking == CpuFeatures().end()) GTEST_SKIP() << "this CPU has every feature";
  target.features.emplace(lacking->name);
  Build(ScaleProgram(target), "newer");
  const std::vector<float> w(1000);
  EXPECT_EQ(Function<void*(const float*)>("newer", "_create")(w.data()), nullptr);
  EXPECT_THAT(Function<const char*()>("newer", "_error")(), HasSubstr(lacking->name));
}

TEST_F(LibraryTest, CreateSaysWhenThereIsNoMemory) {
  Program program = ScaleProgram();
  program.calls[0].kernel.scratch_bytes = int64_t{1} << 60;
  Build(program, "huge");
  const std::vector<float> w(1000);
  EXPECT_EQ(Function<void*(const float*)>("huge", "_create")(w.data()), nullptr);
  EXPECT_THAT(Function<const char*()>("huge", "_error")(), HasSubstr("out of memory"));
}

TEST_F(LibraryTest, AnyNamesAndNotesLeaveAHeaderThatCompiles) {
  Program program = {.target = HostTarget()};
  for (const char* name : {"X", "int", "class", "kernel", "I", "NULL", "errno", "uint8_t", "linux",
                           "a*/ #error /*", "/x/", "*", "two\nlines\\", "$NAME",
                           "??"
                           "/"}) {
    program.tensors.push_back({.name = name, .role = Role::kInput, .type = Type::kU8});
  }
  program.tensors.push_back({.name = "y", .role = Role::kOutput, .type = Type::kBF16});
  const std::string header = LibraryHeader(program, "while",
                                           "*/\n#error *\\\n/ ??"
                                           "/\n/*");
  EXPECT_THAT(header, HasSubstr("while_run(while_kernel* kernel, const uint8_t* X, "));
  EXPECT_THAT(header, HasSubstr(", uint16_t* y);"));
  EXPECT_THAT(header, HasSubstr("while_create(void);"));
  Write("while.h", header);
  EXPECT_TRUE(
      Shell("$CC -trigraphs -include complex.h -include errno.h -include stddef.h "
            "-fsyntax-only while.h && $CXX -xc++ -fsyntax-only while.h"));
}

TEST_F(LibraryTest, ANameThatCannotBeginCFunctionsIsRefused) {
  const Program program = ScaleProgram();
  const auto refused = [](const char* why) {
    return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(why));
  };
  for (const char* name : {"", "my-kernel", "2d", "../up", "caf\xc3\xa9"}) {
    EXPECT_THAT(BuildLibrary(program, name), refused("must be a C identifier"));
  }
  EXPECT_THAT(BuildLibrary(program, "epoll"), refused("already has a function epoll_create"));
  EXPECT_THAT(BuildLibrary(program, std::string(201, 'a')), refused("at most 200"));
}

TEST(LinkTest, ADamagedObjectIsAnErrorAndTheNextLinkWorks) {
  const std::string code = ScaleProgram().calls[0].kernel.code;
  const std::string_view damaged[] = {std::string_view(code).substr(0, code.size() / 2)};
  EXPECT_THAT(LinkSharedObject(damaged),
              StatusIs(absl::StatusCode::kInternal, HasSubstr("cannot link")));
  const std::string_view whole[] = {code};
  EXPECT_THAT(LinkSharedObject(whole), IsOk());
}

// Call i makes tensor i, and reads `reads(i)` too.
Program Chain(const std::vector<int64_t>& bytes, int64_t scratch, const auto& reads) {
  Program program;
  for (int i = 0; i < std::ssize(bytes); ++i) {
    program.tensors.push_back(
        {.role = Role::kIntermediate, .type = Type::kU8, .shape = {bytes[i]}});
    program.calls.push_back({{.scratch_bytes = scratch}, {i, i > 0 ? reads(i) : 0}});
  }
  return program;
}

TEST(MemoryPlanTest, AChainOfAnyLengthNeedsTwoTensorsAndOneScratch) {
  const Program chain = Chain(std::vector<int64_t>(50, 1024), 128, [](int i) { return i - 1; });
  EXPECT_EQ(PlanMemory(chain).arena_bytes, 2 * 1024 + 128);
}

TEST(MemoryPlanTest, NoCallOverwritesWhatALaterOneReads) {
  std::mt19937 seeded(1);
  for (int round = 0; round < 100; ++round) {
    std::vector<int64_t> bytes(12);
    for (int64_t& size : bytes) size = 1 + static_cast<int64_t>(seeded() % 500);
    const Program program = Chain(bytes, 70, [&](int i) { return static_cast<int>(seeded() % i); });
    const MemoryPlan plan = PlanMemory(program);
    std::string arena(plan.arena_bytes, '-');
    for (int i = 0; i < std::ssize(bytes); ++i) {
      ASSERT_EQ(plan.tensor_offsets[i] % kKernelAlignment, 0);
      ASSERT_EQ(plan.scratch_offsets[i] % kKernelAlignment, 0);
      arena.replace(plan.tensor_offsets[i], bytes[i], bytes[i], static_cast<char>('a' + i));
      arena.replace(plan.scratch_offsets[i], 70, 70, '-');
      ASSERT_EQ(arena.size(), plan.arena_bytes);
      for (const std::optional<TensorId>& tensor : program.calls[i].tensors) {
        const TensorId id = tensor.value_or(0);
        ASSERT_EQ(arena.substr(plan.tensor_offsets[id], bytes[id]),
                  std::string(bytes[id], static_cast<char>('a' + id)));
      }
    }
  }
}

}  // namespace
}  // namespace hone
