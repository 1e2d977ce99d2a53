// Libraries with CUDA kernels, on the test driver.

#include <cstdlib>
#include <vector>

#include "builder_worker/link/joined_image.h"
#include "common/cuda/loaded_image.h"
#include "common/kernel/write.h"
#include "common/workload/parse.h"
#include "tests/builder_worker/link/fixture.h"

namespace hone {
namespace {

using Floats = std::vector<float>;
using testing::Each;
using testing::HasSubstr;

constexpr char kAffine[] =
    "input X: f32[100]\nconst W: f32[100]\noutput Y[i:100] = X[i] * W[i] + 1";

// By way of constants and scratch, and with more shared memory than a function gets unasked.
KernelObject AffineOnGpu(int64_t shared_bytes = 60 << 10) {
  constexpr char kSource[] = R"(
    extern "C" __global__ void pack(float* w, float* packed) { packed[threadIdx.x] = w[threadIdx.x]; }
    extern "C" __global__ void times(float* x, float* packed, float* product) {
      const unsigned i = blockIdx.x * 25 + threadIdx.x;
      product[i] = x[i] * packed[i];
    }
    extern "C" __global__ void plus(float* product, float* y) { y[threadIdx.x] = product[threadIdx.x] + 1; }
  )";
  using enum CudaPointer::Place;
  const CudaLaunchSpec prepare[] = {
      {.name = "pack", .block = {100, 1, 1}, .pointers = {{kTensor, 1}, {kConstants, 16}}}};
  const CudaLaunchSpec run[] = {
      {.name = "times",
       .grid = {4, 1, 1},
       .block = {25, 1, 1},
       .shared_bytes = shared_bytes,
       .pointers = {{kTensor, 0}, {kConstants, 16}, {kScratch, 0}}},
      {.name = "plus", .block = {100, 1, 1}, .pointers = {{kScratch, 0}, {kTensor, 2}}}};
  return {
      .code = WriteCudaImage({kSource}, prepare, run), .constant_bytes = 416, .scratch_bytes = 400};
}

// The layers in a row, each on the device that a letter names, and each with weights of its own.
Program AffineLayers(std::string_view devices, const std::string& gpu = "cuda:sm_80:emulated=1") {
  const Workload layer = Must(ParseWorkload(kAffine));
  Program program = {.tensors = {layer.tensors[0]},
                     .kernels = {{AffineOnGpu(), Must(ParseTarget(gpu))}}};
  if (devices.find('c') != std::string_view::npos) {
    program.kernels.push_back({Compile(layer, "Y: parallel i", HostTarget()), HostTarget()});
  }
  for (const char device : devices) {
    const int input = static_cast<int>(program.tensors.size()) - 1;
    program.tensors.insert(program.tensors.end(), {layer.tensors[1], layer.tensors[2]});
    program.tensors.back().role = Role::kIntermediate;
    program.calls.push_back({device == 'c' ? 1 : 0, {input, input + 1, input + 2}});
  }
  program.tensors.back().role = Role::kOutput;
  return program;
}

class GpuLibraryTest : public LibraryTest {
 protected:
  GpuLibraryTest() {
    setenv("HONE_TEST_GPUS", "86 90", 1);
    setenv("HONE_EMULATION_CACHE", folder_.c_str(), 1);
    // Whoever asks for libcuda.so.1 from now on gets this one.
    void* const driver = dlopen(HONE_TEST_DRIVER, RTLD_NOW);
    live_objects_ = reinterpret_cast<size_t (*)()>(dlsym(driver, "HoneTestDriver"));
    submissions_ = reinterpret_cast<size_t (*)()>(dlsym(driver, "HoneTestSubmissions"));
    ErrorMessage error;
    HONE_CHECK(driver_.Open(error));
  }

  ~GpuLibraryTest() override {
    for (const char* name : {"HONE_TEST_GPUS", "HONE_TEST_CUDA_VERSION", "HONE_TEST_GPU_MIB",
                             "HONE_TEST_MOST_GRAPHS"}) {
      unsetenv(name);
    }
  }

  static void Ok(cu::Result result) { ASSERT_EQ(result, cu::Result::kSuccess); }

  cu::Context Current() const {
    cu::Context context = nullptr;
    Ok(driver_.CtxGetCurrent(&context));
    return context;
  }

  // Does as a caller with a context and a stream of its own.
  void OnGpu(int ordinal, const auto& work) {
    int device = 0;
    cu::Context context = nullptr;
    Ok(driver_.DeviceGet(&device, ordinal));
    Ok(driver_.DevicePrimaryCtxRetain(&context, device));
    Ok(driver_.CtxPushCurrent(context));
    cu::Stream stream = nullptr;
    Ok(driver_.StreamCreate(&stream, cu::kNonBlockingStream));
    work(stream);
    EXPECT_EQ(Current(), context);
    Ok(driver_.CtxPopCurrent(&context));
    Ok(driver_.DevicePrimaryCtxRelease(device));
  }

  // Both use the default stream, which does not wait for the others.
  char* ToGpu(float value) const {
    const Floats values(100, value);
    char* memory = nullptr;
    Ok(driver_.MemAlloc(&memory, 400));
    Ok(driver_.MemcpyHtoDAsync(memory, values.data(), 400, nullptr));
    Ok(driver_.StreamSynchronize(nullptr));
    return memory;
  }
  Floats FromGpu(const char* memory) const {
    Floats values(100);
    Ok(driver_.MemcpyDtoHAsync(values.data(), memory, 400, nullptr));
    Ok(driver_.StreamSynchronize(nullptr));
    return values;
  }

  // The weights of layer n are all n + 2.
  void* Create() {
    const Floats weights[] = {Floats(100, 2), Floats(100, 3), Floats(100, 4), Floats(100, 5)};
    std::vector<const float*> constants;
    for (const Floats& layer : weights) constants.push_back(layer.data());
    return Function<void*(const float**)>("net", "_create_from")(constants.data());
  }
  int Run(void* net, const char* x, char* y, cu::Stream stream) {
    return Function<int(void*, const char*, char*, void*)>("net", "_run")(net, x, y, stream);
  }
  void Destroy(void* net) { Function<void(void*)>("net", "_destroy")(net); }
  std::string Error() { return Function<const char*()>("net", "_error")(); }

  // Returns how many kernels and graphs `run` launches. It must give the status 0.
  size_t Submissions(const auto& run) {
    const size_t before = submissions_();
    EXPECT_EQ(run(), 0) << Error();
    return submissions_() - before;
  }

  std::string Refusal() {
    EXPECT_EQ(Create(), nullptr);
    EXPECT_EQ(live_objects_(), 0);
    return Error();
  }

  cu::Driver driver_ = {};
  size_t (*live_objects_)();
  size_t (*submissions_)();
};

TEST_F(GpuLibraryTest, RunQueuesItsWorkOnTheCallersStreamAndDoesNotWait) {
  Build(AffineLayers("gg", "cuda:sm_90:emulated=1"), "net");
  OnGpu(1, [&](cu::Stream stream) {
    const char* x = ToGpu(10);
    char* y = ToGpu(-1);
    const size_t before = live_objects_();
    void* net = Create();
    ASSERT_NE(net, nullptr) << Error();
    ASSERT_EQ(Run(net, x, y, stream), 0) << Error();
    EXPECT_THAT(FromGpu(y), Each(-1));
    Ok(driver_.StreamSynchronize(stream));
    EXPECT_THAT(FromGpu(y), Each(64));

    EXPECT_NE(Run(net, x + 4, y, stream), 0);
    EXPECT_EQ(Error(), "the pointer to 'X' is not aligned to 16 bytes");

    // The handle keeps to its context, and destroying it lets its work finish.
    const char* other_x = ToGpu(1);
    OnGpu(0, [&](cu::Stream foreign) {
      EXPECT_NE(Run(net, other_x, y, foreign), 0);
      EXPECT_THAT(Error(), HasSubstr("cannot launch"));
      EXPECT_EQ(Run(net, other_x, y, stream), 0);
      Destroy(net);
    });
    EXPECT_THAT(FromGpu(y), Each(10));
    EXPECT_EQ(live_objects_(), before + 1);
  });
}

TEST_F(GpuLibraryTest, ARunCanBeCapturedInAGraphAndReplayed) {
  Build(AffineLayers("g"), "net");
  OnGpu(0, [&](cu::Stream stream) {
    char* x = ToGpu(10);
    char* y = ToGpu(-1);
    void* net = Create();
    cu::Graph graph = nullptr;
    cu::GraphExec executable = nullptr;
    Ok(driver_.StreamBeginCapture(stream, /*mode=*/0));
    ASSERT_EQ(Run(net, x, y, stream), 0) << Error();
    ASSERT_EQ(Run(net, y, x, stream), 0) << Error();
    Ok(driver_.StreamEndCapture(stream, &graph));
    Ok(driver_.GraphInstantiateWithFlags(&executable, graph, 0));
    for (const float expected : {43, 175}) {
      Ok(driver_.GraphLaunch(executable, stream));
      Ok(driver_.StreamSynchronize(stream));
      EXPECT_THAT(FromGpu(x), Each(expected));
    }
    Destroy(net);
  });
}

TEST_F(GpuLibraryTest, RunsThatRepeatTheirPointersAreReplayedAsOneGraph) {
  Build(AffineLayers("gg"), "net");
  OnGpu(0, [&](cu::Stream own) {
    char* x = ToGpu(0);
    std::vector<char*> outputs(20);
    for (char*& y : outputs) y = ToGpu(-1);
    const size_t before = live_objects_();
    void* net = Create();
    float input = 0;
    const auto run = [&](char* y, cu::Stream stream) {
      const Floats values(100, ++input);
      Ok(driver_.MemcpyHtoDAsync(x, values.data(), 400, stream));
      const size_t count = Submissions([&] { return Run(net, x, y, stream); });
      Ok(driver_.StreamSynchronize(stream));
      EXPECT_THAT(FromGpu(y), Each((6 * input) + 4));
      return count;
    };
    for (const size_t count : {4, 4, 1, 1}) {
      EXPECT_EQ(run(outputs[0], own), count);
      EXPECT_EQ(run(outputs[1], nullptr), count);
    }
    EXPECT_EQ(run(outputs[0], nullptr), 1);

    // Pointers that come once make no graphs, and displace only those that are no longer used.
    for (char* y : std::span(outputs).subspan(2)) {
      EXPECT_EQ(run(y, own), 4);
      EXPECT_EQ(run(outputs[0], own), 1);
    }
    setenv("HONE_TEST_MOST_GRAPHS", "1", 1);
    for (int i = 0; i < 4; ++i) EXPECT_EQ(run(outputs[1], own), 4);
    Destroy(net);
    EXPECT_EQ(live_objects_(), before);
  });
}

TEST_F(GpuLibraryTest, AGraphServesOnlyItsOwnSizes) {
  constexpr char kSource[] = R"(
    extern "C" __global__ void copy(float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }
    extern "C" __global__ void add(float* y, long size) { y[threadIdx.x] += size; })";
  using enum CudaPointer::Place;
  const CudaLaunchSpec run[] = {
      {.name = "copy", .block = {100, 1, 1}, .pointers = {{kTensor, 0}, {kTensor, 2}}},
      {.name = "add", .block = {100, 1, 1}, .pointers = {{kTensor, 2}, {kSize, 0}}}};
  Program program = AffineLayers("g");
  program.kernels[0].object = {.code = WriteCudaImage({kSource}, {}, run)};
  program.sizes = {{.name = "L", .low = 1, .high = 9}};
  program.calls[0].sizes = {0};
  Build(program, "net");
  const auto run_at = Function<int(void*, int64_t, char*, char*, void*)>("net", "_run");
  OnGpu(0, [&](cu::Stream stream) {
    char* x = ToGpu(10);
    char* y = ToGpu(-1);
    void* net = Create();
    for (const size_t count : {2, 2, 1, 1}) {
      for (const int size : {3, 7}) {
        EXPECT_EQ(Submissions([&] { return run_at(net, size, x, y, stream); }), count);
        Ok(driver_.StreamSynchronize(stream));
        EXPECT_THAT(FromGpu(y), Each(10 + size));
      }
    }
    Destroy(net);
  });
}

TEST_F(GpuLibraryTest, ItsOwnGraphsSpoilNoCapture) {
  Build(AffineLayers("g"), "net");
  OnGpu(0, [&](cu::Stream stream) {
    char* x = ToGpu(10);
    char* y = ToGpu(-1);
    void* net = Create();
    cu::Stream captured = nullptr;
    Ok(driver_.StreamCreate(&captured, cu::kNonBlockingStream));
    Ok(driver_.StreamBeginCapture(captured, /*mode=*/0));
    for (const size_t count : {2, 2, 1}) {
      EXPECT_EQ(Submissions([&] { return Run(net, x, y, stream); }), count);
    }
    EXPECT_EQ(Submissions([&] { return Run(net, x, y, captured); }), 2);
    cu::Graph graph = nullptr;
    Ok(driver_.StreamEndCapture(captured, &graph));
    Destroy(net);
    EXPECT_THAT(FromGpu(y), Each(21));
  });
}

TEST_F(GpuLibraryTest, AnIndexOutOfRangeFailsARunOrTheCheckAfterAGraph) {
  constexpr char kSource[] =
      R"(extern "C" __global__ void first(float* x, long* index) { *index = (long)*x; })";
  using enum CudaPointer::Place;
  const CudaLaunchSpec run[] = {{.name = "first", .pointers = {{kTensor, 0}, {kTensor, 1}}}};
  Program program = AffineLayers("g");
  program.tensors.push_back({.role = Role::kIntermediate, .type = Type::kI64});
  program.kernels.push_back(
      {{.code = WriteCudaImage({kSource}, {}, run)}, program.kernels[0].target});
  program.calls.insert(program.calls.begin(), {1, {0, 3}});
  program.index_checks = {{.tensor = 3, .lowest = 0, .extent = 20, .node = "node 'n'"}};
  Build(program, "net");
  EXPECT_TRUE(Shell("grep -q net_check_indices net.h && $CC -fsyntax-only net.h"));
  OnGpu(0, [&](cu::Stream stream) {
    void* net = Create();
    char* y = ToGpu(-1);
    for (const float index : {20, 19}) {
      const char* x = ToGpu(index);
      const int status = index < 20 ? 0 : 1;
      cu::Graph graph = nullptr;
      cu::GraphExec executable = nullptr;
      Ok(driver_.StreamBeginCapture(stream, /*mode=*/0));
      ASSERT_EQ(Run(net, x, y, stream), 0) << Error();
      Ok(driver_.StreamEndCapture(stream, &graph));
      Ok(driver_.GraphInstantiateWithFlags(&executable, graph, 0));
      Ok(driver_.GraphLaunch(executable, stream));
      EXPECT_EQ((Function<int(void*, void*)>("net", "_check_indices")(net, stream)), status);
      EXPECT_EQ(Run(net, x, y, stream), status);
    }
    EXPECT_EQ(Error(), "node 'n': the index 20 is out of range for an axis of 20");

    // The launches after the check are a graph, and the check is made at each run.
    char* x = ToGpu(5);
    for (const size_t count : {3, 3, 2}) {
      EXPECT_EQ(Submissions([&] { return Run(net, x, y, stream); }), count);
    }
    Ok(driver_.MemcpyDtoDAsync(x, ToGpu(25), 400, stream));
    EXPECT_EQ(Run(net, x, y, stream), 1);
    Destroy(net);
  });
}

TEST_F(GpuLibraryTest, WithNoContextItBorrowsThePrimaryOneAndLeavesNothingBehind) {
  Build(AffineLayers("gg"), "net");
  void* net = Create();
  ASSERT_NE(net, nullptr) << Error();
  Floats x(100, 10);
  Floats y(100);
  float* arguments[] = {x.data(), y.data()};
  ASSERT_EQ((Function<int(void*, float**)>("net", "_run_on_host")(net, arguments)), 0) << Error();
  EXPECT_THAT(y, Each(64));
  EXPECT_EQ(Current(), nullptr);
  Destroy(net);
  EXPECT_EQ(live_objects_(), 0);
}

TEST_F(GpuLibraryTest, AModelOnBothDevicesTakesHostPointersAndLinksStatically) {
  for (const std::string devices : {"gcgc", "cggc", "cgcg"}) {
    Program program = AffineLayers(devices);
    program.weights_key = "key";
    Build(program, devices);
    std::vector<Floats> layers;
    std::vector<std::string_view> tensors;
    for (const float value : {2, 3, 4, 5}) {
      tensors.emplace_back(reinterpret_cast<char*>(layers.emplace_back(100, value).data()), 400);
    }
    std::string file(WeightsFileBytes(tensors), '\0');
    WriteWeightsFile("key", tensors, file.data());
    Write("net.weights", file);

    void* net =
        Function<void*(const char*)>(devices, "_create")((folder_ + "/net.weights").c_str());
    ASSERT_NE(net, nullptr) << Function<const char*()>(devices, "_error")();
    Floats x(100, 10);
    Floats y(100);
    const auto run = [&] {
      y.assign(100, 0);
      return Function<int(void*, float*, float*)>(devices, "_run")(net, x.data(), y.data());
    };
    for (const size_t count : {4, 4, devices == "cggc" ? 1 : 2}) {
      EXPECT_EQ(Submissions(run), count) << devices;
      EXPECT_THAT(y, Each(1286)) << devices;
    }
    Function<void(void*)>(devices, "_destroy")(net);
  }
  Write("main.c", R"(
    #include "cgcg.h"
    #include "gcgc.h"
    int main(void) {
      float x[100] = {10}, y[100], z[100];
      return cgcg_run(cgcg_create("net.weights"), x, y) || gcgc_run(gcgc_create("net.weights"), x, z) ||
             y[0] != 1286 || z[0] != 1286;
    })");
  EXPECT_TRUE(
      Shell("$CC main.c -Wl,--whole-archive libcgcg.a libgcgc.a -Wl,--no-whole-archive && "
            "LD_LIBRARY_PATH=\"$(dirname '" HONE_TEST_DRIVER "')\" ./a.out"));
}

TEST_F(GpuLibraryTest, JoinedKernelsMakeAllTheCalls) {
  const KernelObject joined = Must(JoinCudaKernels(AffineLayers("gg")));
  OnGpu(0, [&](cu::Stream stream) {
    cu::LoadedImage image;
    Ok(image.Load(driver_, *CudaImage::From(joined.code)));
    char* y = ToGpu(-1);
    void* tensors[] = {ToGpu(10), ToGpu(2), nullptr, ToGpu(3), y};
    char* constants = nullptr;
    char* scratch = nullptr;
    Ok(driver_.MemAlloc(&constants, joined.constant_bytes));
    Ok(driver_.MemAlloc(&scratch, joined.scratch_bytes));
    Ok(image.Prepare({tensors, constants, scratch}, stream));
    Ok(image.Run({tensors, constants, scratch}, stream));
    Ok(driver_.StreamSynchronize(stream));
    EXPECT_THAT(FromGpu(y), Each(64));
    image.Unload();
  });
}

TEST_F(GpuLibraryTest, CreateSaysWhatToChangeWhereItCannotRun) {
  Program program = AffineLayers("g");
  program.kernels[0].object.scratch_bytes = 2 << 20;
  Build(program, "net");
  setenv("HONE_TEST_GPU_MIB", "1", 1);
  EXPECT_THAT(Refusal(), HasSubstr("the GPU is out of memory: 2097"));
  setenv("HONE_TEST_GPUS", "90", 1);
  EXPECT_THAT(Refusal(), HasSubstr("for sm_80, and this GPU is sm_90; build it again"));
  setenv("HONE_TEST_GPUS", "", 1);
  EXPECT_THAT(Refusal(), HasSubstr("finds no GPU"));
  setenv("HONE_TEST_CUDA_VERSION", "11040", 1);
  EXPECT_THAT(Refusal(), HasSubstr("too old: it supports CUDA 11.4"));
}

TEST_F(GpuLibraryTest, CreateSaysWhenALaterGpuHasLessSharedMemory) {
  Program program = AffineLayers("g");
  program.kernels[0].object = AffineOnGpu(120 << 10);
  Build(program, "net");
  EXPECT_THAT(Refusal(), HasSubstr("122880 bytes of shared memory in a block, more than this GPU "
                                   "has; build it again with --target cuda:sm_86"));
}

TEST_F(GpuLibraryTest, ALibraryForARealGpuDoesNotRunOnAnEmulatedOne) {
  Build(AffineLayers("g", "cuda:sm_80"), "net");
  EXPECT_THAT(Refusal(), HasSubstr("built for a real GPU"));
}

TEST(CudaImageTest, AnImageThatIsCutOrOfAnotherVersionIsRefused) {
  const std::string code = AffineOnGpu().code;
  EXPECT_NE(CudaImage::From(code), nullptr);
  for (size_t size = 0; size < code.size(); ++size) {
    EXPECT_EQ(CudaImage::From({code.data(), size}), nullptr);
  }
  Program program = AffineLayers("g");
  ++program.kernels[0].object.code[offsetof(CudaImage, version)];
  EXPECT_THAT(BuildLibrary(program, "net"),
              StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr("another release")));
}

}  // namespace
}  // namespace hone
