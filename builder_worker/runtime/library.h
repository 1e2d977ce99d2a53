#pragma once

#include <cstdint>

#include "common/kernel/abi.h"
#include "common/kernel/cuda_image.h"
#include "common/kernel/formula.h"
#include "common/runtime/error_message.h"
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
  const T& operator[](int64_t i) const { return items[i]; }
};

using TableFormula = TableList<FormulaStep>;

struct TableSize {
  const char* name;
  int64_t low;
  int64_t high;
};

// The fields mean what they do in Program::SizeCheck.
struct TableSizeCheck {
  TableFormula left;
  TableFormula right;
  const char* node;
  int64_t call;  // Its sizes are known after this call. It is -1 if the caller gives them all.
};

// Describes a tensor that the caller gives.
struct TableTensor {
  const char* name;
  int64_t bytes;        // It has at most this many.
  int64_t file_offset;  // A constant's checksum lies here in the weights file.
  int64_t element_bytes;
  TableList<TableFormula> shape;  // An extent that data decides is at its greatest here.
  const char* shape_text;
  int64_t is_read;                        // This holds for an input, a const and an inout.
  TableList<TableFormula> decided_shape;  // This is its shape once the run has decided all sizes.
};

// Says where one of a kernel's tensors lies.
struct TableBinding {
  // NOLINTNEXTLINE(performance-enum-size)
  enum class Place : int64_t { kNowhere, kConstant, kArgument, kArena, kGpuArena };

  Place place;
  // This is a position among the constants or the arguments, or an offset in the arena.
  int64_t position;
  // If this has steps, it is added to the offset. It takes new rows to the end of their state.
  TableFormula shift;
};

// Describes a size that data decides.
struct TableDecision {
  TableSize size;
  TableBinding value;  // This i64 is in an arena.
  int64_t call;        // This call writes it.
};

// Describes a copy between the GPU's arena and the host, or within that arena.
struct TableCopy {
  TableBinding from;
  TableBinding to;
  TableFormula bytes;
};

// A CPU's kernel has the two functions, and a GPU's has an image.
struct TableKernel {
  KernelFunction prepare;
  KernelFunction run;
  const CudaImage* image;
};

struct TableCall {
  const char* layer;
  int64_t kernel;
  int64_t constants_offset;
  int64_t scratch_offset;  // This is an offset in the arena of the call's device.
  TableList<TableBinding> tensors;
  TableList<TableCopy> before;
  TableList<TableCopy> after;
  TableList<int64_t> sizes;  // These are positions among the given and the decided sizes.
};

// The fields mean what they do in Program::IndexCheck.
struct TableIndexCheck {
  TableBinding index;  // It is in an arena.
  TableFormula lowest;
  TableFormula extent;
  const char* node;
  const char* need;
};

// Describes the states that a handle keeps. Their length is the last of the given sizes, and the
// top of its range is their capacity.
struct TableState {
  TableFormula growth;           // A run adds this many rows. It has no steps if there is no state.
  TableList<int64_t> row_sizes;  // The shape of a row depends on the sizes at these positions.
  int64_t arena_offset;          // The host's states take the rest of its arena from here on.
};

// The fields mean what they do in CpuFeature.
struct TableFeature {
  int64_t leaf;
  int64_t subleaf;
  int64_t word;
  int64_t bit;
  int64_t saved_state;
  const char* error;
};

struct TableMemory {
  int64_t constant_bytes;
  int64_t arena_bytes;
};

class LibraryGpu;
struct LibraryTable;

struct TableGpu {
  // It is null for a library that has no CUDA kernels, which then needs no code for them either.
  LibraryGpu* (*open)(const LibraryTable* table, ErrorMessage* error);
  const char* model;
  int64_t least_capability;
  int64_t most_capability;
  int64_t emulated;
  TableMemory memory;
};

struct LibraryTable {
  ErrorMessage* (*error)();  // It returns this thread's last error.
  const char* name;
  int64_t threads;
  int64_t takes_device_pointers;
  TableMemory memory;
  TableGpu gpu;
  TableList<TableFeature> features;
  TableList<TableKernel> kernels;
  TableList<TableCall> calls;
  TableList<int64_t> prepare_order;  // These are positions in `calls`.
  TableList<TableTensor> constants;
  TableList<TableTensor> arguments;
  int64_t input_count;  // This many arguments are inputs, and the rest are outputs.
  const char* weights_key;
  int64_t weights_bytes;
  TableList<TableIndexCheck> index_checks;
  int64_t last_check_call;  // The checks can be made after this call. It is -1 if there are none.
  TableList<TableSize> sizes;  // The caller gives these, but for the length of any states.
  TableList<TableSizeCheck> size_checks;
  TableList<TableDecision> decisions;  // These sizes are numbered on from the given ones.
  TableState state;

  bool has_state() const { return state.growth.count > 0; }
};

class LibraryHandle;

// The functions of NAME.h call these.
HONE_RUNTIME_API LibraryHandle* HoneV5Create(const LibraryTable* table,
                                             const void* const* constants);
HONE_RUNTIME_API LibraryHandle* HoneV5CreateFromFile(const LibraryTable* table, const char* path);
HONE_RUNTIME_API int HoneV5Run(const LibraryTable* table, LibraryHandle* handle,
                               const int64_t* sizes, void* const* arguments, void* stream);
HONE_RUNTIME_API int HoneV5RunOnHost(const LibraryTable* table, LibraryHandle* handle,
                                     const int64_t* sizes, void* const* arguments, double* seconds);
HONE_RUNTIME_API int HoneV5Shape(const LibraryTable* table, const int64_t* sizes, int argument,
                                 int64_t* shape);
HONE_RUNTIME_API int HoneV5LastShape(const LibraryTable* table, LibraryHandle* handle, int argument,
                                     int64_t* shape);
HONE_RUNTIME_API int HoneV5FindSizes(const LibraryTable* table, const int64_t* const* shapes,
                                     int64_t* sizes);
HONE_RUNTIME_API int HoneV5CheckIndices(const LibraryTable* table, LibraryHandle* handle,
                                        void* stream);
HONE_RUNTIME_API int64_t HoneV5Length(const LibraryTable* table, LibraryHandle* handle);
HONE_RUNTIME_API int HoneV5Truncate(const LibraryTable* table, LibraryHandle* handle,
                                    int64_t length);
HONE_RUNTIME_API const char* HoneV5LayerName(const LibraryTable* table, int layer);
HONE_RUNTIME_API void HoneV5Destroy(LibraryHandle* handle);

HONE_RUNTIME_API LibraryGpu* HoneV5OpenGpu(const LibraryTable* table, ErrorMessage* error);

}  // namespace hone
