#include "runner_agent/cuda/cuda_device.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/arithmetic.h"
#include "common/base/check.h"
#include "common/cuda/loaded_image.h"
#include "common/host/syscall_filter.h"
#include "runner_agent/cuda/graph_timer.h"
#include "runner_agent/cuda/guarded_memory.h"
#include "runner_agent/sandbox/fault.h"

namespace hone::sandbox {
namespace {

// Returns whether the image names only tensors and sizes that a call has room for.
bool StaysInCall(const CudaImage& image, int64_t tensors) {
  const auto within = [](int64_t position, int64_t end) { return position >= 0 && position < end; };
  for (const CudaLaunch& launch : image.launches()) {
    for (const auto& [place, position] :
         image.pointers().subspan(launch.first_pointer, launch.pointer_count)) {
      if (place == CudaPointer::Place::kTensor && !within(position, tensors)) return false;
      if (place == CudaPointer::Place::kSize && !within(position, kMaxSizes)) return false;
    }
    for (const auto& [kind, number] : image.GridFormula(launch)) {
      if (kind == FormulaStep::Kind::kSize && !within(number, kMaxSizes)) return false;
    }
  }
  return true;
}

struct GpuKernel {
  std::string code;
  const CudaImage* image = nullptr;
  cu::LoadedImage loaded;
  GpuBuffer constants;
  GpuBuffer scratch;
  std::optional<DataSet> prepared_for;
  double call_seconds = 0;  // Its last single call took this long, if it has had one.
  std::optional<GraphTimer> timer;
};

// Holds one data set in the GPU's memory.
struct GpuSet {
  std::vector<GpuBuffer> buffers;  // There is one for each Argument.
  // These two are indexed by TensorId. Each function gets null for the tensors that it must not
  // use.
  std::vector<void*> for_prepare;
  std::vector<void*> for_run;
};

class CudaDevice final : public ChildDevice {
 public:
  CudaDevice(const Setup& setup, std::span<const Argument> arguments)
      : setup_(setup), arguments_(arguments), session_(setup.gpu), outputs_(arguments.size()) {
    // A GPU's kernel makes no system calls, and the driver's are many and change with its release.
    // So this only takes away what the driver never needs: other programs, and the network.
    DenyReachingOut({SYS_execve, SYS_execveat}, FilterScope::kProcess);
  }

  void Load(Slot slot, Kernel source) override {
    GpuKernel& kernel = KernelIn(slot);
    kernel.timer.reset();
    kernel.loaded.Unload();
    kernel.prepared_for.reset();
    kernel.call_seconds = 0;
    kernel.code = std::move(source.code);
    kernel.image = CudaImage::From(kernel.code);
    if (kernel.image == nullptr || !StaysInCall(*kernel.image, setup_.tensors)) {
      Fail(Failure::kLoad, "the kernel is no CUDA image that this release reads");
    }
    const cu::Driver& driver = session_.driver();
    session_.CheckKernelCall(
        kernel.loaded.Load(driver, *kernel.image),
        absl::StrCat("load the kernel on a driver for CUDA ", driver.version / 1000).c_str());
    Resize(kernel.constants, source.constant_bytes);
    Resize(kernel.scratch, source.scratch_bytes);
  }

  void InputsChanged(DataSet set) override {
    sets_[static_cast<size_t>(set)] = {};
    for (GpuKernel& kernel : kernels_) {
      if (kernel.prepared_for == set) kernel.prepared_for.reset();
      if (set == DataSet::kRandom) kernel.timer.reset();  // Its graphs hold the old addresses.
    }
  }

  Sample Call(Slot slot, DataSet set, uint8_t poison) override {
    GpuKernel& kernel = KernelIn(slot);
    Select(kernel, set, poison);
    kernel.scratch.Fill(session_, poison);
    ForEach(Role::kOutput, set, [&](const Argument&, const GpuBuffer& output) {
      output.Fill(session_, poison);
      output.FillRedZone(session_, kRedZoneFill);
    });
    QueueRestoration(set);
    kernel.call_seconds = session_.Time([&] { QueueCall(kernel, set); });
    VerifyRedZones(kernel, set);
    ForEach(Role::kOutput, set, [&](const Argument& argument, const GpuBuffer& output) {
      session_.Check(session_.driver().MemcpyDtoHAsync(OnHost(argument, set), output.data,
                                                       output.bytes, session_.stream()),
                     "copy from the GPU");
    });
    session_.Wait();
    return {kernel.call_seconds, kernel.call_seconds};
  }

  std::vector<Sample> Time(std::span<const Burst> bursts) override {
    constexpr DataSet kSet = DataSet::kRandom;
    ForEach(Role::kOutput, kSet, [&](const Argument&, const GpuBuffer& output) {
      output.FillRedZone(session_, kRedZoneFill);
    });
    for (const Burst& burst : bursts) MakeTimer(KernelIn(burst.slot));
    std::vector<Sample> samples;
    for (const Burst& burst : bursts) {
      GpuKernel& kernel = KernelIn(burst.slot);
      const bool warm = setup_.cache == CacheMode::kWarm ||
                        (setup_.cache == CacheMode::kModel && kernel.constants.bytes == 0);
      if (!warm) MapFlushBuffer();
      const auto between_calls = [&] {
        QueueRestoration(kSet);
        if (!warm) QueueFlush();
      };
      const double seconds = warm && std::ranges::none_of(arguments_, &Argument::in_place)
                                 ? kernel.timer->Warm(burst.warm_up_seconds, burst.seconds)
                                 : kernel.timer->Cold(between_calls, burst.seconds);
      samples.push_back({seconds, std::max(seconds, burst.seconds)});
    }
    Select(KernelIn(bursts.back().slot), kSet);
    VerifyRedZones(KernelIn(bursts.back().slot), kSet);
    return samples;
  }

  void Rest() override {}

 private:
  GpuKernel& KernelIn(Slot slot) { return kernels_[static_cast<size_t>(slot)]; }

  std::shared_ptr<GuardedMemory> MapFor(const char* what, int64_t bytes) const {
    std::shared_ptr<GuardedMemory> memory = GuardedMemory::Map(session_, bytes);
    if (memory != nullptr) return memory;
    FailSandbox(absl::StatusCode::kInvalidArgument,
                absl::StrCat("the GPU (", session_.gpu().name, ") is out of memory for ", what,
                             ", ", bytes, " bytes; use smaller sizes, or end other programs on it")
                    .c_str());
  }

  void Resize(GpuBuffer& buffer, int64_t bytes) const {
    if (buffer.memory == nullptr || !buffer.memory->Suits(bytes)) {
      buffer.memory = nullptr;
      buffer.memory = GuardedMemory::Map(session_, bytes);
    }
    if (buffer.memory == nullptr) {
      Fail(Failure::kOutOfMemory,
           absl::StrCat("the GPU has no room for ", bytes, " bytes").c_str());
    }
    buffer.data = buffer.memory->begin();
    buffer.bytes = bytes;
  }

  char* OnHost(const Argument& argument, DataSet set) {
    const auto i = static_cast<size_t>(set);
    char*& pages = host_pages_[argument.pages_at[i]];
    if (pages == nullptr) {
      pages = MapBetweenGuards(argument.pages_at[i], argument.page_bytes, PROT_READ | PROT_WRITE);
    }
    return pages + argument.data_at[i];
  }

  GpuBuffer Place(size_t index, DataSet set) {
    const Argument& argument = arguments_[index];
    std::shared_ptr<GuardedMemory> memory = outputs_[index];
    if (memory == nullptr) memory = MapFor(argument.name.data(), argument.bytes + kCudaAlignment);
    // The first set lies where an allocator would put it, the second ends at the guard, and the
    // third has the least alignment allowed.
    const std::array<char*, kDataSets.size()> starts = {
        memory->begin() + kCudaAlignment,
        memory->end() - RoundUp(argument.bytes, kCudaTensorAlignment),
        memory->begin() + kCudaTensorAlignment};
    GpuBuffer buffer = {memory, starts[static_cast<size_t>(set)], argument.bytes};
    if (argument.role == Role::kOutput) {
      outputs_[index] = memory;
      return buffer;
    }
    buffer.FillRedZone(session_, 0xff);  // These are NaNs, so a stray read shows in the result.
    session_.Check(session_.driver().MemcpyHtoDAsync(buffer.data, OnHost(argument, set),
                                                     buffer.bytes, session_.stream()),
                   "copy to the GPU");
    memory->Allow(cu::Access::kRead);
    return buffer;
  }

  // Returns a set's buffers, and copies the set to the GPU when it is first used.
  const GpuSet& OnGpu(DataSet which) {
    GpuSet& set = sets_[static_cast<size_t>(which)];
    if (!set.buffers.empty()) return set;
    set.for_prepare.resize(setup_.tensors);
    set.for_run.resize(setup_.tensors);
    for (size_t i = 0; i < arguments_.size(); ++i) {
      (arguments_[i].role == Role::kConst ? set.for_prepare : set.for_run)[arguments_[i].id] =
          set.buffers.emplace_back(Place(i, which)).data;
    }
    return set;
  }

  void ForEach(Role role, DataSet set,
               absl::FunctionRef<void(const Argument&, const GpuBuffer&)> visit) {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (arguments_[i].role == role) visit(arguments_[i], OnGpu(set).buffers[i]);
    }
  }

  // Gives each inout the contents that it starts with.
  void QueueRestoration(DataSet set) {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (!arguments_[i].in_place || arguments_[i].role != Role::kOutput) continue;
      const std::vector<GpuBuffer>& buffers = OnGpu(set).buffers;
      session_.Check(session_.driver().MemcpyDtoDAsync(buffers[i].data, buffers[i - 1].data,
                                                       buffers[i].bytes, session_.stream()),
                     "copy within the GPU");
    }
  }

  // A timer's graphs hold the sizes that they were captured with.
  void SizesChanged() override {
    for (GpuKernel& kernel : kernels_) kernel.timer.reset();
  }

  KernelCall CallOn(const GpuKernel& kernel, const std::vector<void*>& tensors) const {
    return {tensors.data(), kernel.constants.data, kernel.scratch.data, nullptr,
            sizes().values.data()};
  }

  void QueueCall(const GpuKernel& kernel, DataSet set) {
    session_.CheckKernelCall(
        kernel.loaded.Run(CallOn(kernel, OnGpu(set).for_run), session_.stream()),
        "launch the kernel");
  }

  // Prepares `kernel` to run on `set`, and names its memory for the messages of faults.
  void Select(GpuKernel& kernel, DataSet set, uint8_t poison = 0) {
    regions_ = {{"its constants", kernel.constants.data, kernel.constants.bytes},
                {"its scratch", kernel.scratch.data, kernel.scratch.bytes}};
    ForEach(Role::kOutput, set, [&](const Argument& argument, const GpuBuffer& output) {
      regions_.push_back({argument.name.data(), output.data, output.bytes});
    });
    NameRegions(regions_);
    if (kernel.prepared_for == set) return;

    kernel.constants.memory->Allow(cu::Access::kReadWrite);
    for (const GpuBuffer* own : {&kernel.constants, &kernel.scratch}) {
      own->Fill(session_, poison);
      own->FillRedZone(session_, kRedZoneFill);
    }
    const KernelCall call = CallOn(kernel, OnGpu(set).for_prepare);
    Enter(Phase::kPrepare);
    session_.CheckKernelCall(kernel.loaded.Prepare(call, session_.stream()), "launch the kernel");
    session_.Wait();
    Enter(Phase::kSandbox);
    if (kernel.image->prepare_count > 0) kernel.constants.VerifyRedZone(session_);
    kernel.constants.memory->Allow(cu::Access::kRead);
    kernel.prepared_for = set;
  }

  void VerifyRedZones(const GpuKernel& kernel, DataSet set) {
    ForEach(Role::kOutput, set,
            [&](const Argument&, const GpuBuffer& output) { output.VerifyRedZone(session_); });
    kernel.scratch.VerifyRedZone(session_);
  }

  void MakeTimer(GpuKernel& kernel) {
    Select(kernel, DataSet::kRandom);
    if (kernel.timer) return;
    const auto queue_call = [this, &kernel] { QueueCall(kernel, DataSet::kRandom); };
    QueueRestoration(DataSet::kRandom);
    if (kernel.call_seconds == 0) kernel.call_seconds = session_.Time(queue_call);
    kernel.timer.emplace(session_, queue_call, kernel.image->run_count, kernel.call_seconds);
  }

  void MapFlushBuffer() {
    if (flush_.memory != nullptr) return;
    flush_.bytes = 2 * int64_t{session_.gpu().l2_bytes};
    flush_.memory = MapFor("flushing its cache", flush_.bytes);
    flush_.data = flush_.memory->begin();
  }

  // Writing twice the L2 cache's size displaces all else. For a model's layer the inputs are then
  // read again, as far as they would stay.
  void QueueFlush() {
    flush_.Fill(session_, 0);
    if (setup_.cache != CacheMode::kModel) return;
    ForEach(Role::kInput, DataSet::kRandom, [&](const Argument&, const GpuBuffer& input) {
      if (input.bytes > session_.gpu().l2_bytes) return;
      session_.Check(session_.driver().MemcpyDtoDAsync(flush_.data, input.data, input.bytes,
                                                       session_.stream()),
                     "copy within the GPU");
    });
  }

  Setup setup_;
  std::span<const Argument> arguments_;
  CudaSession session_;
  std::map<int64_t, char*> host_pages_;  // The key is an offset in the memory file.
  // These are indexed by Argument, and all data sets share them.
  std::vector<std::shared_ptr<GuardedMemory>> outputs_;
  std::array<GpuSet, kDataSets.size()> sets_;
  std::array<GpuKernel, 2> kernels_;
  GpuBuffer flush_;
  std::vector<Region> regions_;
};

}  // namespace

std::unique_ptr<ChildDevice> OpenCudaDevice(const Setup& setup,
                                            std::span<const Argument> arguments) {
  return std::make_unique<CudaDevice>(setup, arguments);
}

}  // namespace hone::sandbox
