#include "builder_worker/runtime/library.h"

#include <cpuid.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <new>
#include <span>
#include <utility>

#include "builder_worker/runtime/gpu.h"
#include "builder_worker/runtime/sizes.h"
#include "builder_worker/runtime/weights_file.h"
#include "common/base/arithmetic.h"

namespace hone {
namespace {

using Place = TableBinding::Place;

bool HostHas(const TableFeature& feature) {
  uint32_t words[4] = {};
  auto& [eax, ebx, ecx, edx] = words;
  if (feature.saved_state != 0) {
    __cpuid(1, eax, ebx, ecx, edx);
    if ((ecx & bit_OSXSAVE) == 0) return false;
    asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    if ((eax & feature.saved_state) != feature.saved_state) return false;
  }
  return __get_cpuid_count(feature.leaf, feature.subleaf, &eax, &ebx, &ecx, &edx) != 0 &&
         ((words[feature.word] >> feature.bit) & 1) != 0;
}

bool CheckPointers(const TableList<TableTensor>& tensors, const void* const* pointers,
                   const int64_t* sizes, int64_t alignment, ErrorMessage& error) {
  for (int64_t i = 0; i < tensors.count; ++i) {
    if (pointers == nullptr || (pointers[i] == nullptr && BytesOf(tensors[i], sizes) > 0)) {
      return error.Set("the pointer to '%s' is null", tensors[i].name);
    }
    if ((reinterpret_cast<intptr_t>(pointers[i]) & (alignment - 1)) != 0) {
      return error.Set("the pointer to '%s' is not aligned to %ld bytes", tensors[i].name,
                       alignment);
    }
  }
  return true;
}

double SecondsNow() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<double>(now.tv_sec) + (1e-9 * static_cast<double>(now.tv_nsec));
}

// Returns the bytes that a tensor takes where several lie in a row.
int64_t RoomFor(const TableTensor& tensor, const int64_t* sizes = nullptr) {
  return RoundUp(BytesOf(tensor, sizes), kCudaAlignment);
}

// `create` finds the constants in one of these two places, and the other is null.
struct ConstantSource {
  const void* const* given;
  const WeightsFile* file;
};

}  // namespace

// It lies in memory from malloc, with room for pointers after it.
class LibraryHandle {
 public:
  static LibraryHandle* Create(const LibraryTable& table, ConstantSource source,
                               ErrorMessage& error) {
    for (const TableFeature& feature : table.features) {
      if (HostHas(feature)) continue;
      error.Set("%s", feature.error);
      return nullptr;
    }
    int64_t most = 0;
    for (const TableCall& call : table.calls) most = std::max(most, call.tensors.count);
    void* memory =
        std::malloc(sizeof(LibraryHandle) + ((table.arguments.count + most) * sizeof(void*)));
    if (memory == nullptr) {
      error.Set("out of memory");
      return nullptr;
    }
    auto* handle = new (memory) LibraryHandle(table);
    if (handle->Open(source, error)) return handle;
    handle->Destroy();
    return nullptr;
  }

  void Destroy() {
    if (gpu_ != nullptr) gpu_->Close();
    HoneV1Free(constants_, table_.memory.constant_bytes);
    HoneV1Free(arena_, table_.memory.arena_bytes);
    std::free(this);
  }

  // Does `work` as the handle's one user, and gives the status of a public function.
  static int Use(const LibraryTable& table, LibraryHandle* handle, const auto& work) {
    ErrorMessage error;
    bool done = false;
    if (handle == nullptr) {
      error.Set("the kernel handle is null");
    } else if (&handle->table_ != &table) {
      error.Set("the kernel handle was created by another library");
    } else if (handle->running_.exchange(true, std::memory_order_acquire)) {
      error.Set("the kernel handle is running on another thread; create one for each thread");
    } else {
      done = handle->InContext(error, [&] { return work(error); });
      handle->running_.store(false, std::memory_order_release);
    }
    if (!done) *table.error() = error;
    return done ? 0 : 1;
  }

  // Does `run` at these sizes.
  bool AtSizes(const int64_t* sizes, ErrorMessage& error, const auto& run) {
    has_shapes_ = false;
    // Graphs are told apart by all the sizes, so none may be left over from the last run.
    std::ranges::fill(sizes_, 0);
    if (table_.has_state()) return has_shapes_ = Extending(sizes, error, run);
    if (!CheckSizes(table_, sizes, error)) return false;
    std::copy_n(sizes, table_.sizes.count, sizes_);
    return has_shapes_ = run();
  }

  int64_t length() const { return length_; }

  bool Truncate(int64_t length, ErrorMessage& error) {
    if (length < 0 || length > length_) {
      return error.Set("the state's length is %ld, so it cannot be cut back to %ld", length_,
                       length);
    }
    length_ = length;
    return true;
  }

  int LastShape(int argument, int64_t* shape, ErrorMessage& error) const {
    if (has_shapes_) {
      return StoreShape(table_, argument, &TableTensor::decided_shape, sizes_, shape, error);
    }
    error.Set("the handle has not run yet, or its last run failed");
    return -1;
  }

  bool RunOnGpu(void* const* arguments, void* stream, ErrorMessage& error) {
    if (!CheckPointers(table_.arguments, arguments, sizes_, kCudaTensorAlignment, error))
      return false;
    if (table_.decisions.count > 0 && gpu_->IsCapturing(stream)) {
      return error.Set(
          "a run must wait for the size %.200s, which data decides, so it cannot be "
          "captured in a graph",
          table_.decisions[0].size.name);
    }
    if (table_.has_state() && gpu_->IsCapturing(stream)) {
      return error.Set(
          "each run has another length of the state, so none can be captured in a graph");
    }
    const TableCall* first = table_.calls.begin();
    return std::ranges::all_of(table_.calls, [&](const TableCall& call) {
      if (!NeedsHostAfter(call)) return true;
      if (!Launch({std::exchange(first, &call + 1), &call + 1}, arguments, stream, error))
        return false;
      if (!Copy(call.after, arguments, stream, error)) return false;
      if (!DecideSizes(call, stream, error)) return false;
      // Under capture nothing has run yet, so the caller checks after each launch of the graph.
      return !EndsChecks(call) || gpu_->IsCapturing(stream) || CheckIndices(stream, error);
    });
  }

  // Fails if the latest run met an index that is out of range. The kernels clamp such an index, so
  // it does no harm before this.
  bool CheckIndices(void* stream, ErrorMessage& error) {
    for (const TableIndexCheck& check : table_.index_checks) {
      int64_t index = 0;
      if (!ReadScalar(check.index, stream, index, error)) return false;
      const int64_t extent = Evaluate(check.extent, sizes_);
      if (index >= Evaluate(check.lowest, sizes_) && index < std::max<int64_t>(extent, 1)) continue;
      if (check.need[0] != '\0') {
        return error.Set("%.500s: %.400s, which is %ld here, and not %ld", check.node, check.need,
                         extent - 1, index);
      }
      return error.Set("%.900s: the index %ld is out of range for an axis of %ld", check.node,
                       index, extent);
    }
    return true;
  }

  // Unless `seconds` is null, it receives each call's time.
  bool RunOnHost(void* const* arguments, double* seconds, ErrorMessage& error) {
    if (!CheckPointers(table_.arguments, arguments, sizes_, 1, error)) return false;
    const bool done = table_.takes_device_pointers != 0 ? RunOnCopies(arguments, seconds, error)
                                                        : RunCalls(arguments, seconds, error);
    // Even after a failure, the GPU must not touch the caller's memory later.
    ErrorMessage second;
    return Wait(done ? error : second) && done;
  }

 private:
  explicit LibraryHandle(const LibraryTable& table) : table_(table) {}

  void** copied_arguments() { return reinterpret_cast<void**>(this + 1); }
  // This has room for the tensors of any one call.
  void** tensors() { return copied_arguments() + table_.arguments.count; }
  bool OnGpu(const TableCall& call) const { return table_.kernels[call.kernel].image != nullptr; }
  bool EndsChecks(const TableCall& call) const {
    return &call - table_.calls.begin() == table_.last_check_call;
  }

  // Does `run` at the caller's sizes and the states' length. A run writes only past that length, so
  // one that fails leaves the states as they were.
  bool Extending(const int64_t* sizes, ErrorMessage& error, const auto& run) {
    const int64_t count = table_.sizes.count - 1;
    if (count > 0 && sizes == nullptr) return CheckSizes(table_, sizes, error);
    std::copy_n(sizes, count, sizes_);
    sizes_[count] = length_;
    if (!CheckSizes(table_, sizes_, error) || !CheckGrowth(table_, sizes_, state_sizes_, error) ||
        !run()) {
      return false;
    }
    std::copy_n(sizes_, count, state_sizes_);
    length_ += Evaluate(table_.state.growth, sizes_);
    return true;
  }

  // A huge page would make far more of each state resident than its rows need.
  void KeepStatesOnSmallPages() {
    constexpr int64_t kPage = 4096;
    const int64_t start = table_.state.arena_offset / kPage * kPage;
    madvise(arena_ + start, HoneV1MappedBytes(table_.memory.arena_bytes) - start, MADV_NOHUGEPAGE);
  }

  // Returns false if the call and the next are both the GPU's, and can be launched together.
  bool NeedsHostAfter(const TableCall& call) const {
    const int64_t position = &call - table_.calls.begin();
    if (position + 1 == table_.calls.count) return true;
    const TableCall& next = table_.calls[position + 1];
    return !OnGpu(call) || !OnGpu(next) || call.after.count + next.before.count > 0 ||
           EndsChecks(call) ||
           std::ranges::count(table_.decisions, position, &TableDecision::call) > 0;
  }

  bool Launch(std::span<const TableCall> calls, void* const* arguments, void* stream,
              ErrorMessage& error) {
    const auto bind = [](const GpuCalls& all, const TableCall& call) {
      return all.handle->Bind(call, all.arguments);
    };
    return gpu_->Run({calls, arguments, sizes_, bind, this}, stream, error);
  }

  // Reads an i64 from an arena. If that is the GPU's, it first waits for the stream.
  bool ReadScalar(const TableBinding& binding, void* stream, int64_t& value, ErrorMessage& error) {
    const char* address = Address(binding, nullptr);
    if (binding.place != Place::kArena) {
      return gpu_->Fetch(&value, address, sizeof(value), stream, error);
    }
    std::memcpy(&value, address, sizeof(value));
    return true;
  }

  // Sets the sizes whose values a call has just computed.
  bool DecideSizes(const TableCall& call, void* stream, ErrorMessage& error) {
    const int64_t position = &call - table_.calls.begin();
    bool any = false;
    for (int64_t i = 0; i < table_.decisions.count; ++i) {
      const TableDecision& decision = table_.decisions[i];
      if (decision.call != position) continue;
      int64_t value = 0;
      if (!ReadScalar(decision.value, stream, value, error)) return false;
      sizes_[table_.sizes.count + i] = std::clamp(value, decision.size.low, decision.size.high);
      any = true;
    }
    return !any || CheckDecidedSizes(table_, position, sizes_, error);
  }

  bool InContext(ErrorMessage& error, const auto& work) {
    if (gpu_ == nullptr) return work();
    if (!gpu_->Enter(error)) return false;
    const bool done = work();
    gpu_->Leave();
    return done;
  }

  bool Open(ConstantSource source, ErrorMessage& error) {
    constants_ = static_cast<char*>(HoneV1Allocate(table_.memory.constant_bytes));
    arena_ = static_cast<char*>(HoneV1Allocate(table_.memory.arena_bytes));
    if (constants_ == nullptr || arena_ == nullptr) {
      if (table_.sizes.count == 0)
        return error.Set("out of memory for the kernel's constants and scratch");
      const TableSize& size = *std::ranges::max_element(table_.sizes, {}, &TableSize::high);
      return error.Set("out of memory: with sizes up to %.200s=%ld, a handle needs %ld bytes",
                       size.name, size.high,
                       table_.memory.constant_bytes + table_.memory.arena_bytes);
    }
    if (table_.has_state()) KeepStatesOnSmallPages();
    if (table_.gpu.open != nullptr && (gpu_ = table_.gpu.open(&table_, &error)) == nullptr) {
      return false;
    }
    HoneV1ReserveThreads(static_cast<int32_t>(table_.threads));
    return InContext(error, [&] {
      return std::ranges::all_of(table_.prepare_order, [&](int64_t call) {
        return Prepare(table_.calls[call], source, error);
      });
    });
  }

  // Returns null for a constant, and for an argument if `arguments` is null.
  char* Address(const TableBinding& binding, void* const* arguments) const {
    const int64_t shift = binding.shift.count > 0 ? Evaluate(binding.shift, sizes_) : 0;
    if (binding.place == Place::kArena) return arena_ + binding.position + shift;
    if (binding.place == Place::kGpuArena) return gpu_->arena() + binding.position + shift;
    if (binding.place != Place::kArgument || arguments == nullptr) return nullptr;
    return static_cast<char*>(arguments[binding.position]);
  }

  KernelCall Bind(const TableCall& call, void* const* arguments) {
    void** tensor = tensors();
    for (const TableBinding& binding : call.tensors) *tensor++ = Address(binding, arguments);
    for (int64_t i = 0; i < call.sizes.count; ++i) call_sizes_[i] = sizes_[call.sizes[i]];
    const bool gpu = OnGpu(call);
    return {.tensors = tensors(),
            .constants = (gpu ? gpu_->constants() : constants_) + call.constants_offset,
            .scratch = (gpu ? gpu_->arena() : arena_) + call.scratch_offset,
            .parallel_for = HoneV1ParallelFor,
            .sizes = call_sizes_,
            .sort = HoneV1Sort};
  }

  // Only one call's constants are held at a time, as they come from the file or go to the GPU.
  bool Prepare(const TableCall& call, ConstantSource source, ErrorMessage& error) {
    int64_t bytes = 0;
    for (const TableBinding& binding : call.tensors) {
      if (binding.place == Place::kConstant) bytes += RoomFor(table_.constants[binding.position]);
    }
    char* read = nullptr;
    if (source.file != nullptr && (read = static_cast<char*>(HoneV1Allocate(bytes))) == nullptr) {
      return error.Set("out of memory for reading the weights");
    }
    char* uploaded = nullptr;
    const bool done = (!OnGpu(call) || (uploaded = gpu_->Allocate(bytes, error)) != nullptr) &&
                      PrepareIn(call, source, read, uploaded, error);
    if (uploaded != nullptr) gpu_->Free(uploaded);
    HoneV1Free(read, bytes);
    return done;
  }

  bool PrepareIn(const TableCall& call, ConstantSource source, char* read, char* uploaded,
                 ErrorMessage& error) {
    const KernelCall bound = Bind(call, nullptr);
    int64_t offset = 0;
    for (int64_t i = 0; i < call.tensors.count; ++i) {
      const auto& [place, position, shift] = call.tensors[i];
      if (place != Place::kConstant) continue;
      const TableTensor& tensor = table_.constants[position];
      void* data = read != nullptr ? read + offset : const_cast<void*>(source.given[position]);
      if (read != nullptr && !source.file->Read(tensor, read + offset, error)) return false;
      if (uploaded != nullptr) {
        if (!gpu_->Upload(uploaded + offset, data, tensor.bytes, error)) return false;
        data = uploaded + offset;
      }
      tensors()[i] = data;
      offset += RoomFor(tensor);
    }
    if (OnGpu(call)) return gpu_->Prepare(call.kernel, bound, error) && gpu_->Wait(error);
    table_.kernels[call.kernel].prepare(&bound);
    return true;
  }

  bool Wait(ErrorMessage& error) { return gpu_ == nullptr || gpu_->Wait(error); }

  bool Copy(const TableList<TableCopy>& copies, void* const* arguments, void* stream,
            ErrorMessage& error) {
    return std::ranges::all_of(copies, [&](const TableCopy& copy) {
      char* to = Address(copy.to, arguments);
      const char* from = Address(copy.from, arguments);
      const int64_t bytes = Evaluate(copy.bytes, sizes_);
      if (copy.to.place == copy.from.place) return gpu_->Copy(to, from, bytes, stream, error);
      return copy.to.place == Place::kGpuArena ? gpu_->Upload(to, from, bytes, error)
                                               : gpu_->Download(to, from, bytes, error);
    });
  }

  // The host computes only while the GPU is idle, so no copy is ever overtaken. Only a GPU's calls
  // come several at a time.
  bool RunTogether(std::span<const TableCall> calls, void* const* arguments, ErrorMessage& error) {
    const TableCall& call = calls.front();
    if (OnGpu(call)) return Launch(calls, arguments, gpu_->stream(), error);
    if (!Wait(error)) return false;
    const KernelCall bound = Bind(call, arguments);
    table_.kernels[call.kernel].run(&bound);
    return true;
  }

  bool RunCalls(void* const* arguments, double* seconds, ErrorMessage& error) {
    void* const stream = gpu_ == nullptr ? nullptr : gpu_->stream();
    const TableCall* first = table_.calls.begin();
    for (const TableCall& call : table_.calls) {
      const double start = seconds != nullptr ? SecondsNow() : 0;
      if (!Copy(call.before, arguments, stream, error)) return false;
      if (seconds == nullptr && !NeedsHostAfter(call)) continue;
      if (!RunTogether({std::exchange(first, &call + 1), &call + 1}, arguments, error) ||
          !Copy(call.after, arguments, stream, error)) {
        return false;
      }
      if (!DecideSizes(call, stream, error)) return false;
      if (EndsChecks(call) && !CheckIndices(stream, error)) return false;
      if (seconds == nullptr) continue;
      if (!Wait(error)) return false;
      *seconds++ = SecondsNow() - start;
    }
    return true;
  }

  // Runs a GPU's library on copies of host arguments.
  bool RunOnCopies(void* const* arguments, double* seconds, ErrorMessage& error) {
    const TableList<TableTensor>& all = table_.arguments;
    int64_t bytes = 0;
    for (const TableTensor& tensor : all) bytes += RoomFor(tensor, sizes_);
    char* const memory = gpu_->Allocate(bytes, error);
    if (memory == nullptr) return false;
    void** const copies = copied_arguments();
    char* next = memory;
    bool done = true;
    for (int64_t i = 0; i < all.count && done; next += RoomFor(all[i++], sizes_)) {
      copies[i] = next;
      if (all[i].is_read != 0)
        done = gpu_->Upload(next, arguments[i], BytesOf(all[i], sizes_), error);
    }
    done = done && Wait(error) && RunCalls(copies, seconds, error);
    for (int64_t i = table_.input_count; i < all.count && done; ++i) {
      done = gpu_->Download(arguments[i], static_cast<char*>(copies[i]),
                            DecidedBytesOf(all[i], sizes_), error);
    }
    done = done && Wait(error);
    gpu_->Free(memory);
    return done;
  }

  const LibraryTable& table_;
  char* constants_ = nullptr;
  char* arena_ = nullptr;
  LibraryGpu* gpu_ = nullptr;
  std::atomic<bool> running_ = false;
  int64_t sizes_[kMaxSizes] = {};  // These are the latest run's.
  bool has_shapes_ = false;        // The latest run succeeded, and so decided all its sizes.
  int64_t call_sizes_[kMaxSizes] = {};
  int64_t length_ = 0;                   // Each state has this many rows.
  int64_t state_sizes_[kMaxSizes] = {};  // These are the sizes of the last run that extended them.
};

HONE_RUNTIME_DEFINITION LibraryHandle* HoneV5Create(const LibraryTable* table,
                                                    const void* const* constants) {
  ErrorMessage error;
  LibraryHandle* handle = CheckPointers(table->constants, constants, nullptr, 1, error)
                              ? LibraryHandle::Create(*table, {.given = constants}, error)
                              : nullptr;
  if (handle == nullptr) *table->error() = error;
  return handle;
}

HONE_RUNTIME_DEFINITION LibraryHandle* HoneV5CreateFromFile(const LibraryTable* table,
                                                            const char* path) {
  ErrorMessage error;
  WeightsFile file;
  LibraryHandle* handle = file.Open(*table, path, error)
                              ? LibraryHandle::Create(*table, {.file = &file}, error)
                              : nullptr;
  if (handle == nullptr) *table->error() = error;
  return handle;
}

HONE_RUNTIME_DEFINITION int HoneV5Run(const LibraryTable* table, LibraryHandle* handle,
                                      const int64_t* sizes, void* const* arguments, void* stream) {
  return LibraryHandle::Use(*table, handle, [&](ErrorMessage& error) {
    return handle->AtSizes(sizes, error, [&] {
      return table->takes_device_pointers != 0 ? handle->RunOnGpu(arguments, stream, error)
                                               : handle->RunOnHost(arguments, nullptr, error);
    });
  });
}

HONE_RUNTIME_DEFINITION int HoneV5RunOnHost(const LibraryTable* table, LibraryHandle* handle,
                                            const int64_t* sizes, void* const* arguments,
                                            double* seconds) {
  return LibraryHandle::Use(*table, handle, [&](ErrorMessage& error) {
    return handle->AtSizes(sizes, error,
                           [&] { return handle->RunOnHost(arguments, seconds, error); });
  });
}

HONE_RUNTIME_DEFINITION int HoneV5Shape(const LibraryTable* table, const int64_t* sizes,
                                        int argument, int64_t* shape) {
  if (!CheckSizes(*table, sizes, *table->error())) return -1;
  return StoreShape(*table, argument, &TableTensor::shape, sizes, shape, *table->error());
}

HONE_RUNTIME_DEFINITION int HoneV5LastShape(const LibraryTable* table, LibraryHandle* handle,
                                            int argument, int64_t* shape) {
  int rank = -1;
  LibraryHandle::Use(*table, handle, [&](ErrorMessage& error) {
    rank = handle->LastShape(argument, shape, error);
    return rank >= 0;
  });
  return rank;
}

HONE_RUNTIME_DEFINITION int HoneV5FindSizes(const LibraryTable* table, const int64_t* const* shapes,
                                            int64_t* sizes) {
  return FindSizes(*table, shapes, sizes, *table->error()) ? 0 : 1;
}

HONE_RUNTIME_DEFINITION int HoneV5CheckIndices(const LibraryTable* table, LibraryHandle* handle,
                                               void* stream) {
  return LibraryHandle::Use(
      *table, handle, [&](ErrorMessage& error) { return handle->CheckIndices(stream, error); });
}

HONE_RUNTIME_DEFINITION int64_t HoneV5Length(const LibraryTable* table, LibraryHandle* handle) {
  int64_t length = -1;
  LibraryHandle::Use(*table, handle, [&](ErrorMessage& /*error*/) {
    length = handle->length();
    return true;
  });
  return length;
}

HONE_RUNTIME_DEFINITION int HoneV5Truncate(const LibraryTable* table, LibraryHandle* handle,
                                           int64_t length) {
  return LibraryHandle::Use(*table, handle,
                            [&](ErrorMessage& error) { return handle->Truncate(length, error); });
}

HONE_RUNTIME_DEFINITION const char* HoneV5LayerName(const LibraryTable* table, int layer) {
  return layer >= 0 && layer < table->calls.count ? table->calls[layer].layer : nullptr;
}

HONE_RUNTIME_DEFINITION void HoneV5Destroy(LibraryHandle* handle) {
  if (handle != nullptr) handle->Destroy();
}

}  // namespace hone
