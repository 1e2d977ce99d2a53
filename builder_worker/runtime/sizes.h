#pragma once

#include <cstdint>

#include "builder_worker/runtime/library.h"

// These functions work out what depends on the sizes of a library's call.

namespace hone {

// Returns the bytes of the room for a tensor, which depend only on the given sizes.
int64_t BytesOf(const TableTensor& tensor, const int64_t* sizes);
// Returns how many of those a run has filled.
int64_t DecidedBytesOf(const TableTensor& tensor, const int64_t* sizes);

// Stores an argument's extents, unless `shape` is null. Returns its rank, or -1 on failure. `which`
// is the one of its two shapes that is wanted.
int StoreShape(const LibraryTable& table, int argument,
               TableList<TableFormula> TableTensor::* which, const int64_t* sizes, int64_t* shape,
               ErrorMessage& error);

// Fails unless each size is in its range, and the sizes suit all of a model's nodes.
bool CheckSizes(const LibraryTable& table, const int64_t* sizes, ErrorMessage& error);

// Fails unless the sizes that this call decides suit all of a model's nodes. The call -1
// stands for the caller.
bool CheckDecidedSizes(const LibraryTable& table, int64_t call, const int64_t* sizes,
                       ErrorMessage& error);

// Fails unless a run at these sizes can extend the states, which the run at `earlier` last did.
bool CheckGrowth(const LibraryTable& table, const int64_t* sizes, const int64_t* earlier,
                 ErrorMessage& error);

// Sets each size that is negative to the value that the inputs' shapes imply. Fails unless there is
// one, CheckSizes passes, and the sizes give every input its shape.
bool FindSizes(const LibraryTable& table, const int64_t* const* shapes, int64_t* sizes,
               ErrorMessage& error);

}  // namespace hone
