#pragma once

#include "builder_worker/runtime/library.h"

namespace hone {

// Reads a library's weights file, one tensor at a time.
class WeightsFile {
 public:
  WeightsFile() = default;
  WeightsFile(const WeightsFile&) = delete;
  WeightsFile& operator=(const WeightsFile&) = delete;
  ~WeightsFile();

  // Fails unless the file is whole, and was written for this library's model. `path` must outlive
  // this object.
  bool Open(const LibraryTable& table, const char* path, ErrorMessage& error);

  // Fails if the tensor cannot be read, or does not match its checksum.
  bool Read(const TableTensor& tensor, char* to, ErrorMessage& error) const;

 private:
  // Returns how many bytes it read, which is fewer than `bytes` only at the file's end, or -1 on
  // failure.
  int64_t ReadAt(int64_t offset, void* to, int64_t bytes, ErrorMessage& error) const;

  const char* path_ = nullptr;
  int file_ = -1;
};

}  // namespace hone
