#include "builder_worker/link/library.h"

#include <filesystem>
#include <map>
#include <random>
#include <set>

#include "absl/strings/str_cat.h"
#include "builder_worker/link/header.h"
#include "builder_worker/link/link.h"
#include "common/kernel/abi.h"
#include "common/kernel/write.h"
#include "common/reference/interpreter.h"
#include "common/target/x86.h"
#include "common/workload/parse.h"
#include "tests/builder_worker/link/fixture.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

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

Program ProgramOf(const Workload& workload, const Target& target, KernelObject kernel) {
  Program program = {.kernels = {{std::move(kernel), target}}};
  Program::Call& call =
      program.calls.emplace_back(Program::Call{.kernel = 0, .layer = workload.tensors.back().name});
  for (const Tensor& tensor : workload.tensors) {
    call.tensors.emplace_back();
    if (tensor.role == Role::kIntermediate) continue;
    call.tensors.back() = static_cast<TensorId>(program.tensors.size());
    program.tensors.push_back(tensor);
  }
  return program;
}

Program ScaleProgram(const Target& target = TwoThreads()) {
  const Workload workload = Must(ParseWorkload(kScale));
  return ProgramOf(workload, target, Compile(workload, "Y: parallel i", target));
}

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

// Two layers, the first of which writes H as a matrix for the second to read as a vector.
class ModelTest : public LibraryTest {
 protected:
  enum : uint8_t { kX, kW, kUnused, kB, kH, kE, kY };

  ModelTest() {
    const Workload front = Must(ParseWorkload(given_ + "output " + hidden_));
    const Workload back = Must(ParseWorkload(
        "input H: f32[133]\nconst B: f32[19]\nE[i:7, j:19] = tanh(H[19 * i + j] + B[j])\n"
        "output Y[i:7] = sum[j:19](E[i, j] * H[19 * i + j])\n"));
    const Target target = TwoThreads();
    Build({.tensors = whole_.tensors,
           .kernels = {{Compile(front, "H: parallel i", target), target},
                       {Compile(back, "Y: parallel i", target), target}},
           .calls = {{0, {kX, kW, kH}, "dense"}, {1, {kH, kB, std::nullopt, kY}, "/gate \"1\""}},
           .weights_key = "key"},
          "net");
    std::mt19937 seeded(1);
    for (const Tensor& tensor : whole_.tensors) {
      for (float& value : data_.emplace_back(tensor.elements())) {
        value = std::uniform_real_distribution<float>(-1, 1)(seeded);
      }
    }
  }

  std::string Weights(const std::string& key = "key") const {
    std::vector<std::string_view> tensors;
    for (const TensorId id : {kW, kUnused, kB}) {
      tensors.emplace_back(reinterpret_cast<const char*>(data_[id].data()), 4 * data_[id].size());
    }
    std::string file(WeightsFileBytes(tensors), '\0');
    WriteWeightsFile(key, tensors, file.data());
    return file;
  }

  void* Create(const std::string& path) {
    return Function<void*(const char*)>("net", "_create")((folder_ + path).c_str());
  }

  std::string Refusal(const std::string& weights) {
    Write("bad.weights", weights);
    EXPECT_EQ(Create("/bad.weights"), nullptr);
    return Error();
  }

  std::string Error() { return Function<const char*()>("net", "_error")(); }

  void ExpectRightOutput() {
    Interpreter interpreter(
        whole_, {data_[kX].data(), data_[kW].data(), data_[kUnused].data(), data_[kB].data()});
    for (int i = 0; i < 7; ++i) {
      const Reference expected = interpreter.At(kY, i);
      EXPECT_TRUE(expected.Admits(FromReal(data_[kY][i], Type::kF32)))
          << data_[kY][i] << " is not " << expected.ToString();
    }
  }

  const std::string given_ = "input X: f32[7, 13]\nconst W: f32[13, 19]\n";
  const std::string hidden_ = "H[i:7, j:19] = sum[k:13](X[i, k] * W[k, j])\n";
  const Workload whole_ =
      Must(ParseWorkload(given_ + "const Unused: f32[3]\nconst B: f32[19]\n" + hidden_ +
                         "E[i:7, j:19] = tanh(H[i, j] + B[j])\n"
                         "output Y[i:7] = sum[j:19](E[i, j] * H[i, j])\n"));
  std::vector<std::vector<float>> data_;
};

TEST_F(ModelTest, ItReadsItsWeightsFileAndAgreesWithTheInterpreter) {
  Write("net.weights", Weights());
  void* net = Create("/net.weights");
  ASSERT_NE(net, nullptr) << Error();
  std::filesystem::remove(folder_ + "/net.weights");
  auto* run = Function<int(void*, float*, float*)>("net", "_run");
  ASSERT_EQ(run(net, data_[kX].data(), data_[kY].data()), 0);
  Function<void(void*)>("net", "_destroy")(net);
  ExpectRightOutput();
  EXPECT_TRUE(Shell("$CC -std=c89 -pedantic -fsyntax-only net.h && grep -q 'char. weights' net.h"));
}

TEST_F(ModelTest, ItTakesWeightsFromMemoryAndTimesEachLayer) {
  const float* constants[] = {data_[kW].data(), data_[kUnused].data(), data_[kB].data()};
  void* net = Function<void*(const float**)>("net", "_create_from")(constants);
  float* arguments[] = {data_[kX].data(), data_[kY].data()};
  ASSERT_EQ(Function<int()>("net", "_layer_count")(), 2);
  double seconds[] = {-1, -1, -1};
  auto* time = Function<int(void*, float**, double*)>("net", "_time_layers");
  ASSERT_EQ(time(net, arguments, seconds), 0);
  Function<void(void*)>("net", "_destroy")(net);
  ExpectRightOutput();
  EXPECT_THAT(seconds, testing::ElementsAre(testing::Gt(0), testing::Gt(0), -1));
  auto* name = Function<const char*(int)>("net", "_layer_name");
  EXPECT_STREQ(name(1), "/gate \"1\"");
  EXPECT_EQ(name(2), nullptr);
  EXPECT_EQ(name(-1), nullptr);
}

TEST_F(ModelTest, AWrongWeightsFileIsRefusedWithTheCause) {
  EXPECT_EQ(Create("/none"), nullptr);
  EXPECT_THAT(Error(), HasSubstr("none': No such file"));
  EXPECT_EQ(Create(""), nullptr);
  EXPECT_THAT(Error(), HasSubstr("Is a directory"));

  const std::string good = Weights();
  const auto changed = [&](size_t at) { return std::string(good).replace(at, 1, 1, ~good[at]); };
  EXPECT_THAT(Refusal(""), HasSubstr("not a weights file"));
  EXPECT_THAT(Refusal(changed(0)), HasSubstr("not a weights file"));
  EXPECT_THAT(Refusal(changed(8)), HasSubstr("of version 254"));
  EXPECT_THAT(Refusal(Weights("other")), HasSubstr("for another model"));
  EXPECT_THAT(Refusal(good.substr(0, 20)), HasSubstr("truncated: it has 20 bytes"));
  EXPECT_THAT(Refusal(good.substr(0, good.size() - 1)), HasSubstr("truncated"));
  EXPECT_THAT(Refusal(good + "\n"), HasSubstr("too long"));
  EXPECT_THAT(Refusal(changed(500)), HasSubstr("damaged: 'W'"));
  EXPECT_THAT(Refusal(changed(good.size() - 1)), HasSubstr("damaged: 'B'"));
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
  program.kernels[0].object.scratch_bytes = int64_t{1} << 60;
  Build(program, "huge");
  const std::vector<float> w(1000);
  EXPECT_EQ(Function<void*(const float*)>("huge", "_create")(w.data()), nullptr);
  EXPECT_THAT(Function<const char*()>("huge", "_error")(), HasSubstr("out of memory"));
}

TEST_F(LibraryTest, AnyNamesAndNotesLeaveAHeaderThatCompiles) {
  Program program;
  for (const char* name : {"X", "X", "int", "class", "kernel", "I", "NULL", "errno", "uint8_t",
                           "linux", "a*/ #error /*", "/x/", "*", "two\nlines\\", "$NAME",
                           "??"
                           "/"}) {
    program.tensors.push_back({.name = name, .role = Role::kInput, .type = Type::kU8});
  }
  program.tensors.push_back({.name = "y", .role = Role::kOutput, .type = Type::kBF16});
  const std::string note =
      "*/\n#error *\\\n/ ??"
      "/\n/*";
  const std::string header = LibraryHeader(program, "while", {note, note});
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
#ifdef __SANITIZE_ADDRESS__
  const __lsan::ScopedDisabler lld_jumps_out_of_its_errors;
#endif
  const std::string code = ScaleProgram().kernels[0].object.code;
  const std::string_view damaged[] = {std::string_view(code).substr(0, code.size() / 2)};
  EXPECT_THAT(LinkSharedObject(damaged),
              StatusIs(absl::StatusCode::kInternal, HasSubstr("cannot link")));
  const std::string_view whole[] = {code};
  EXPECT_THAT(LinkSharedObject(whole), IsOk());
}

// Call i makes tensor i, and reads `reads(i)` too.
Program Chain(const std::vector<int64_t>& bytes, int64_t scratch, const auto& reads) {
  Program program = {.kernels = {{{.scratch_bytes = scratch}}}};
  for (int i = 0; i < std::ssize(bytes); ++i) {
    program.tensors.push_back(
        {.role = Role::kIntermediate, .type = Type::kU8, .shape = {bytes[i]}});
    program.calls.push_back({0, {i, i > 0 ? reads(i) : 0}});
  }
  return program;
}

TEST(MemoryPlanTest, AChainOfAnyLengthNeedsTwoTensorsAndOneScratch) {
  const Program chain = Chain(std::vector<int64_t>(50, 1024), 128, [](int i) { return i - 1; });
  EXPECT_EQ(PlanMemory(chain).arena_bytes, 2 * 1024 + 128);
}

TEST(MemoryPlanTest, LayersWithTiedWeightsShareTheirPreparedConstants) {
  const Tensor weights = {.role = Role::kConst, .type = Type::kF32};
  const Program program{.tensors = {weights, weights},
                        .kernels = {{{.constant_bytes = 640}}, {{.constant_bytes = 640}}},
                        .calls = {{0, {0}}, {0, {1}}, {1, {0}}, {0, {0}}}};
  EXPECT_THAT(PlanMemory(program).constant_offsets, testing::ElementsAre(0, 640, 1280, 0));
  EXPECT_EQ(PlanMemory(program).constant_bytes, 3 * 640);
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
      ASSERT_EQ(*plan.tensor_offsets[i] % kKernelAlignment, 0);
      ASSERT_EQ(plan.scratch_offsets[i] % kKernelAlignment, 0);
      arena.replace(*plan.tensor_offsets[i], bytes[i], bytes[i], static_cast<char>('a' + i));
      arena.replace(plan.scratch_offsets[i], 70, 70, '-');
      ASSERT_EQ(arena.size(), plan.arena_bytes);
      for (const std::optional<TensorId>& tensor : program.calls[i].tensors) {
        const TensorId id = tensor.value_or(0);
        ASSERT_EQ(arena.substr(*plan.tensor_offsets[id], bytes[id]),
                  std::string(bytes[id], static_cast<char>('a' + id)));
      }
    }
  }
}

// Runs a program on paper: each place in memory holds the tensor that was last put there.
class PaperRun {
 public:
  explicit PaperRun(const Program& program) : program_(program) {
    for (const Device device : {Device::kCpu, Device::kCuda}) {
      plans_[device] = PlanMemory(program, device);
      arenas_[device].assign(plans_[device].arena_bytes, '-');
    }
  }

  void Put(TensorId id, Device device) {
    const int64_t bytes = program_.tensors[id].bytes();
    if (const std::optional<int64_t> offset = plans_[device].tensor_offsets[id]) {
      arenas_[device].replace(*offset, bytes, bytes, static_cast<char>('a' + id));
    } else if (device == Device::kCpu) {
      with_caller_.insert(id);
    }
  }

  bool Holds(TensorId id, Device device) {
    const int64_t bytes = program_.tensors[id].bytes();
    const std::optional<int64_t> offset = plans_[device].tensor_offsets[id];
    if (!offset) return device == Device::kCpu && with_caller_.contains(id);
    return arenas_[device].substr(*offset, bytes) ==
           std::string(bytes, static_cast<char>('a' + id));
  }

  void Copy(const std::vector<TensorId>& ids, Device from) {
    for (const TensorId id : ids) {
      EXPECT_TRUE(Holds(id, from));
      Put(id, from == Device::kCpu ? Device::kCuda : Device::kCpu);
    }
  }

 private:
  const Program& program_;
  std::map<Device, MemoryPlan> plans_;
  std::map<Device, std::string> arenas_;
  std::set<TensorId> with_caller_;
};

TEST(MemoryPlanTest, OnTwoDevicesEveryCallFindsItsInputsAndTheCallerItsOutputs) {
  constexpr int kInputs = 2;
  constexpr int kTensors = 14;
  std::mt19937 seeded(1);
  const auto below = [&](int end) { return static_cast<int>(seeded() % end); };
  for (int round = 0; round < 200; ++round) {
    Program program = {.kernels = {{}, {.target = {.device = Device::kCuda}}}};
    for (int i = 0; i < kTensors; ++i) {
      const Role computed = below(4) == 0 ? Role::kOutput : Role::kIntermediate;
      program.tensors.push_back({.role = i < kInputs ? Role::kInput : computed,
                                 .type = Type::kU8,
                                 .shape = {1 + below(600)}});
      if (i >= kInputs) program.calls.push_back({below(2), {below(i), i - 1, i}});
    }
    const std::vector<Copies> copies = PlanCopies(program);
    PaperRun run(program);
    for (int i = 0; i < kInputs; ++i) run.Put(i, Device::kCpu);
    for (size_t step = 0; step < program.calls.size(); ++step) {
      const Program::Call& call = program.calls[step];
      const Device device = program.DeviceOf(call);
      run.Copy(copies[step].before, Device::kCpu);
      run.Put(*call.tensors.back(), device);
      for (const std::optional<TensorId>& id : call.tensors) ASSERT_TRUE(run.Holds(*id, device));
      run.Copy(copies[step].after, device);
    }
    for (const TensorId id : program.Arguments()) ASSERT_TRUE(run.Holds(id, Device::kCpu));
  }
}

}  // namespace
}  // namespace hone
