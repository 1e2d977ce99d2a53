#include "builder_worker/runtime/gpu.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#include "builder_worker/runtime/graph_cache.h"
#include "builder_worker/runtime/library.h"
#include "common/cuda/driver.h"
#include "common/cuda/loaded_image.h"

namespace hone {
namespace {

constexpr int64_t kUnaskedSharedBytes = 48 << 10;  // Every GPU gives a block this much.

int64_t LargestSharedBytes(const CudaImage& image) {
  int64_t bytes = 0;
  for (const CudaLaunch& launch : image.launches()) bytes = std::max(bytes, launch.shared_bytes);
  return bytes;
}

// It lies in memory from malloc, with an image for each of the table's kernels after it.
class CudaGpu final : public LibraryGpu {
 public:
  explicit CudaGpu(const LibraryTable& table) : table_(table) {
    std::uninitialized_value_construct_n(images(), table.kernels.count);
  }

  bool Open(ErrorMessage& error) {
    if (!driver_.Open(error) || !FindContext(error) || !Enter(error)) return false;
    const TableMemory& memory = table_.gpu.memory;
    const bool opened = CheckDevice(error) && LoadKernels(error) &&
                        driver_.Check(driver_.StreamCreate(&stream_, cu::kNonBlockingStream),
                                      "make a CUDA stream", error) &&
                        (constants_ = Allocate(memory.constant_bytes, error)) != nullptr &&
                        (arena_ = Allocate(memory.arena_bytes, error)) != nullptr;
    Leave();
    return opened;
  }

  void Close() override {
    if (ErrorMessage ignored; context_ != nullptr && Enter(ignored)) {
      if (stream_ != nullptr) {
        driver_.CtxSynchronize();
        graphs_.Clear();
        Free(arena_);
        Free(constants_);
        driver_.StreamDestroy(stream_);
      }
      for (int64_t i = 0; i < table_.kernels.count; ++i) images()[i].Unload();
      Leave();
    }
    if (holds_primary_) driver_.DevicePrimaryCtxRelease(device_);
    std::free(this);
  }

  bool Enter(ErrorMessage& error) override {
    return driver_.Check(driver_.CtxPushCurrent(context_), "use the handle's CUDA context", error);
  }

  void Leave() override {
    cu::Context ours = nullptr;
    driver_.CtxPopCurrent(&ours);
  }

  char* constants() const override { return constants_; }
  char* arena() const override { return arena_; }
  void* stream() const override { return stream_; }

  char* Allocate(int64_t bytes, ErrorMessage& error) override {
    char* memory = nullptr;
    const cu::Result result = driver_.MemAlloc(&memory, std::max<int64_t>(bytes, 1));
    if (driver_.Check(result, "allocate the GPU's memory", error)) return memory;
    size_t free = 0;
    size_t total = 0;
    if (result == cu::Result::kOutOfMemory &&
        driver_.MemGetInfo(&free, &total) == cu::Result::kSuccess) {
      error.Set(
          "the GPU is out of memory: %ld more bytes are needed, and %zu of its %zu are free; free "
          "some, or use a larger GPU",
          bytes, free, total);
    }
    return nullptr;
  }

  void Free(char* memory) override {
    if (memory == nullptr) return;
    driver_.StreamSynchronize(stream_);
    driver_.MemFree(memory);
  }

  bool Upload(char* to, const void* from, int64_t bytes, ErrorMessage& error) override {
    return bytes == 0 || driver_.Check(driver_.MemcpyHtoDAsync(to, from, bytes, stream_),
                                       "copy to the GPU", error);
  }

  bool Download(void* to, const char* from, int64_t bytes, ErrorMessage& error) override {
    return bytes == 0 || driver_.Check(driver_.MemcpyDtoHAsync(to, from, bytes, stream_),
                                       "copy from the GPU", error);
  }

  bool Copy(char* to, const char* from, int64_t bytes, void* stream, ErrorMessage& error) override {
    return bytes == 0 ||
           driver_.Check(driver_.MemcpyDtoDAsync(to, from, bytes, static_cast<cu::Stream>(stream)),
                         "copy within the GPU", error);
  }

  bool Prepare(int64_t kernel, const KernelCall& call, ErrorMessage& error) override {
    return driver_.Check(images()[kernel].Prepare(call, stream_), "launch a kernel", error);
  }

  bool Run(const GpuCalls& all, void* stream, ErrorMessage& error) override {
    const auto queue = static_cast<cu::Stream>(stream);
    if (const cu::GraphExec graph = GraphOf(all, stream)) {
      return driver_.Check(driver_.GraphLaunch(graph, queue), "launch a graph", error);
    }
    return std::ranges::all_of(all.calls, [&](const TableCall& call) {
      return driver_.Check(images()[call.kernel].Run(all.bind(all, call), queue), "launch a kernel",
                           error);
    });
  }

  bool Fetch(void* to, const char* from, int64_t bytes, void* stream,
             ErrorMessage& error) override {
    const auto queue = static_cast<cu::Stream>(stream);
    return driver_.Check(driver_.MemcpyDtoHAsync(to, from, bytes, queue), "copy from the GPU",
                         error) &&
           driver_.Check(driver_.StreamSynchronize(queue), "finish the GPU's work", error);
  }

  bool IsCapturing(void* stream) override {
    int status = 0;
    driver_.StreamIsCapturing(static_cast<cu::Stream>(stream), &status);
    return status != 0;
  }

  bool Wait(ErrorMessage& error) override {
    return driver_.Check(driver_.StreamSynchronize(stream_), "finish the GPU's work", error);
  }

 private:
  cu::LoadedImage* images() { return reinterpret_cast<cu::LoadedImage*>(this + 1); }

  // Returns null if the calls should be launched one by one. A graph is made from nodes and not by
  // a capture, during which no other thread could wait for the context.
  cu::GraphExec GraphOf(const GpuCalls& all, void* stream) {
    int64_t launches = 0;
    for (const TableCall& call : all.calls)
      launches += table_.kernels[call.kernel].image->run_count;
    if (launches < 2 || IsCapturing(stream)) return nullptr;
    const GraphCache::Key key = {{&all.calls.front(), &all.calls.back()},
                                 std::span(all.arguments, table_.arguments.count),
                                 std::span(all.sizes, table_.sizes.count + table_.decisions.count)};
    return graphs_.Find(key, [&](cu::Graph graph) {
      cu::GraphNode last = nullptr;
      return std::ranges::all_of(all.calls, [&](const TableCall& call) {
        return images()[call.kernel].AddRun(all.bind(all, call), graph, last) ==
               cu::Result::kSuccess;
      });
    });
  }

  bool FindContext(ErrorMessage& error) {
    const auto check = [&](cu::Result result) {
      return driver_.Check(result, "get a CUDA context", error);
    };
    if (!check(driver_.CtxGetCurrent(&context_))) return false;
    if (context_ != nullptr) return check(driver_.CtxGetDevice(&device_));
    holds_primary_ = check(driver_.DeviceGet(&device_, 0)) &&
                     check(driver_.DevicePrimaryCtxRetain(&context_, device_));
    return holds_primary_;
  }

  bool CheckDevice(ErrorMessage& error) {
    const TableGpu& wanted = table_.gpu;
    if ((wanted.emulated != 0) != driver_.emulated) {
      const char* const kinds[] = {"a real GPU", "an emulated GPU"};
      return error.Set("lib%s was built for %s, and this is %s", table_.name,
                       kinds[wanted.emulated], kinds[1 - wanted.emulated]);
    }
    if (!driver_.Check(driver_.GetCapability(&capability_, device_), "ask about the GPU", error)) {
      return false;
    }
    return (capability_ >= wanted.least_capability && capability_ <= wanted.most_capability) ||
           error.Set(
               "lib%s was built for %s, and this GPU is sm_%d; build it again with --target "
               "cuda:sm_%d",
               table_.name, wanted.model, capability_, capability_);
  }

  bool LoadKernels(ErrorMessage& error) {
    for (int64_t i = 0; i < table_.kernels.count; ++i) {
      const CudaImage* image = table_.kernels[i].image;
      if (image == nullptr) continue;
      ErrorMessage cause;
      const cu::Result result = images()[i].Load(driver_, *image);
      if (driver_.Check(result, "load the kernels", cause)) continue;
      if (result == cu::Result::kOutOfMemory) return error.Set("%.500s", cause.text);
      // A later GPU of a generation may give a block less shared memory than an earlier one. sm_86
      // gives less than sm_80.
      if (const int64_t bytes = LargestSharedBytes(*image);
          result == cu::Result::kInvalidValue && bytes > kUnaskedSharedBytes) {
        return error.Set(
            "lib%s was built for %s and needs %ld bytes of shared memory in a block, more than "
            "this GPU has; build it again with --target cuda:sm_%d",
            table_.name, table_.gpu.model, bytes, capability_);
      }
      return error.Set(
          "%.500s; this driver supports CUDA %d, so if a later one compiled lib%s, update the "
          "driver or build the library again with NVRTC %d",
          cause.text, driver_.version / 1000, table_.name, driver_.version / 1000);
    }
    return true;
  }

  const LibraryTable& table_;
  cu::Driver driver_ = {};
  GraphCache graphs_{driver_};
  int device_ = 0;
  int capability_ = 0;
  cu::Context context_ = nullptr;
  bool holds_primary_ = false;
  cu::Stream stream_ = nullptr;
  char* constants_ = nullptr;
  char* arena_ = nullptr;
};

}  // namespace

HONE_RUNTIME_DEFINITION LibraryGpu* HoneV5OpenGpu(const LibraryTable* table, ErrorMessage* error) {
  void* memory = std::malloc(sizeof(CudaGpu) + (table->kernels.count * sizeof(cu::LoadedImage)));
  if (memory == nullptr) {
    error->Set("out of memory");
    return nullptr;
  }
  auto* gpu = new (memory) CudaGpu(*table);
  if (gpu->Open(*error)) return gpu;
  gpu->Close();
  return nullptr;
}

}  // namespace hone
