#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files/files.h"
#include "common/workload/workload.h"

// NumPy's .npy format, versions 1 to 3. NumPy has no bf16, so a bf16 tensor is its bits: written as
// uint16, and read from uint16 or from the two-byte void that ml_dtypes saves.

namespace hone {

// A tensor's elements as a kernel takes them: row-major, in this machine's byte order, aligned.
struct TensorData {
  Mapping memory;
  size_t offset = 0;

  char* elements() const { return memory.data() + offset; }
};

// Reads the data for `tensor` from a file in either element order and either byte order. A file
// that needs no conversion is not copied. InvalidArgument if it is malformed or cut short, or if
// its type or shape is not the tensor's.
absl::StatusOr<TensorData> ReadNpy(const std::string& path, const Tensor& tensor);

// Returns the shape of the array in a file. InvalidArgument if it is malformed.
absl::StatusOr<std::vector<int64_t>> ReadNpyShape(const std::string& path);

// Returns what comes before the elements in a file of `tensor`. Its size is a multiple of 64 bytes.
std::string NpyHeader(const Tensor& tensor);

}  // namespace hone
