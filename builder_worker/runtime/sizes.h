#pragma once

#include <cstdint>

#include "builder_worker/runtime/library.h"

// These functions work out what depends on the sizes of a library's call.

namespace hone {

int64_t BytesOf(const TableTensor& tensor, const int64_t* sizes);

// Fails unless each size is in its range, and the sizes suit all of a model's nodes.
bool CheckSizes(const LibraryTable& table, const int64_t* sizes, ErrorMessage& error);

// Sets each size that is negative to the value that the inputs' shapes imply. Fails unless there is
// one, CheckSizes passes, and the sizes give every input its shape.
bool FindSizes(const LibraryTable& table, const int64_t* const* shapes, int64_t* sizes,
               ErrorMessage& error);

}  // namespace hone
