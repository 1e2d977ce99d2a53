#pragma once

#include <cstdint>

#include "common/kernel/abi.h"
#include "common/runtime/runtime.h"

// A built library is its kernels, this runtime, and one generated object with a LibraryTable and
// entry points that pass it on. Every field is 8 bytes, so that the generator needs no layout
// rules.

namespace hone {

template <typename T>
struct TableList {
  const T* items;
  int64_t count;

  const T* begin() const { return items; }
  const T* end() const { return items + count; }
};

// Where one of a kernel's tensors lies.
struct TableBinding {
  // NOLINTNEXTLINE(performance-enum-size)
  enum class Place : int64_t { kNowhere, kConstant, kArgument, kArena };

  Place place;
  int64_t position;  // Among the constants or the arguments, or the offset in the arena.
};

struct TableCall {
  KernelFunction prepare;
  KernelFunction run;
  int64_t constants_offset;
  int64_t scratch_offset;  // In the arena.
  TableList<TableBinding> tensors;
};

// As in CpuFeature.
struct TableFeature {
  int64_t leaf;
  int64_t subleaf;
  int64_t word;
  int64_t bit;
  int64_t saved_state;
  const char* complaint;
};

struct LibraryTable {
  const char** (*error)();  // This thread's.
  int64_t threads;
  int64_t constant_bytes;
  int64_t arena_bytes;
  TableList<TableFeature> features;
  TableList<TableCall> calls;
  // What to say if the pointer in that position is null.
  TableList<const char*> constants;
  TableList<const char*> arguments;
};

struct LibraryHandle;

HONE_RUNTIME_API LibraryHandle* HoneV1Create(const LibraryTable* table,
                                             const void* const* constants);
HONE_RUNTIME_API int HoneV1Run(const LibraryTable* table, LibraryHandle* handle,
                               void* const* arguments);
HONE_RUNTIME_API void HoneV1Destroy(LibraryHandle* handle);

}  // namespace hone
