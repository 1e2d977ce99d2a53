#include "builder_worker/runtime/library.h"

#include <cpuid.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace hone {

struct LibraryHandle {
  const LibraryTable* table;
  char* constants;
  char* arena;
  void** tensors;  // Room for those of any one call.
  std::atomic<bool> running;
};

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

// Each of these gives what went wrong, or null.

const char* FindNull(const TableList<const char*>& complaints, const void* const* pointers) {
  for (int64_t i = 0; i < complaints.count; ++i) {
    if (pointers == nullptr || pointers[i] == nullptr) return complaints.items[i];
  }
  return nullptr;
}

const char* FindMissingFeature(const LibraryTable& table) {
  for (const TableFeature& feature : table.features) {
    if (!HostHas(feature)) return feature.complaint;
  }
  return nullptr;
}

// `given` holds the tensors of one place; the kernels' function does not use those of the other.
void CallAll(const LibraryHandle& handle, KernelFunction TableCall::* function, Place place,
             const void* const* given) {
  for (const TableCall& call : handle.table->calls) {
    void** tensor = handle.tensors;
    for (const TableBinding& binding : call.tensors) {
      *tensor++ = binding.place == place           ? const_cast<void*>(given[binding.position])
                  : binding.place == Place::kArena ? handle.arena + binding.position
                                                   : nullptr;
    }
    const KernelCall arguments = {.tensors = handle.tensors,
                                  .constants = handle.constants + call.constants_offset,
                                  .scratch = handle.arena + call.scratch_offset,
                                  .parallel_for = HoneV1ParallelFor};
    (call.*function)(&arguments);
  }
}

LibraryHandle* NewHandle(const LibraryTable& table) {
  int64_t tensors = 0;
  for (const TableCall& call : table.calls) tensors = std::max(tensors, call.tensors.count);
  void* memory = std::malloc(sizeof(LibraryHandle) + tensors * sizeof(void*));
  if (memory == nullptr) return nullptr;
  auto* handle = new (memory)
      LibraryHandle{.table = &table,
                    .constants = static_cast<char*>(HoneV1Allocate(table.constant_bytes)),
                    .arena = static_cast<char*>(HoneV1Allocate(table.arena_bytes)),
                    .tensors = reinterpret_cast<void**>(static_cast<LibraryHandle*>(memory) + 1)};
  if (handle->constants != nullptr && handle->arena != nullptr) return handle;
  HoneV1Destroy(handle);
  return nullptr;
}

const char* Run(const LibraryTable& table, LibraryHandle* handle, void* const* arguments) {
  if (handle == nullptr) return "the kernel handle is null";
  if (handle->table != &table) return "the kernel handle was created by another library";
  if (const char* complaint = FindNull(table.arguments, arguments)) return complaint;
  if (handle->running.exchange(true, std::memory_order_acquire)) {
    return "the kernel handle is running on another thread; create one for each thread";
  }
  CallAll(*handle, &TableCall::run, Place::kArgument, arguments);
  handle->running.store(false, std::memory_order_release);
  return nullptr;
}

}  // namespace

HONE_RUNTIME_DEFINITION LibraryHandle* HoneV1Create(const LibraryTable* table,
                                                    const void* const* constants) {
  const char* complaint = FindMissingFeature(*table);
  if (complaint == nullptr) complaint = FindNull(table->constants, constants);
  LibraryHandle* handle = complaint == nullptr ? NewHandle(*table) : nullptr;
  if (handle == nullptr) {
    *table->error() =
        complaint != nullptr ? complaint : "out of memory for the kernel's constants and scratch";
    return nullptr;
  }
  HoneV1ReserveThreads(static_cast<int32_t>(table->threads));
  CallAll(*handle, &TableCall::prepare, Place::kConstant, constants);
  return handle;
}

HONE_RUNTIME_DEFINITION int HoneV1Run(const LibraryTable* table, LibraryHandle* handle,
                                      void* const* arguments) {
  const char* complaint = Run(*table, handle, arguments);
  if (complaint == nullptr) return 0;
  *table->error() = complaint;
  return 1;
}

HONE_RUNTIME_DEFINITION void HoneV1Destroy(LibraryHandle* handle) {
  if (handle == nullptr) return;
  HoneV1Free(handle->constants, handle->table->constant_bytes);
  HoneV1Free(handle->arena, handle->table->arena_bytes);
  std::free(handle);
}

}  // namespace hone
