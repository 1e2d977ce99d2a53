#pragma once

#include "builder_worker/runtime/library.h"

namespace hone {

// A library's weights file, read one tensor at a time.
class WeightsFile {
 public:
  WeightsFile() = default;
  WeightsFile(const WeightsFile&) = delete;
  WeightsFile& operator=(const WeightsFile&) = delete;
  ~WeightsFile();

  // Fails unless it is a whole file, and written for this library's model. `path` must last.
  bool Open(const LibraryTable& table, const char* path, Complaint& complaint);

  // Fails too if the tensor is not what was written.
  bool Read(const TableTensor& tensor, char* to, Complaint& complaint) const;

 private:
  // How many bytes it read, which is fewer only at the file's end; -1 on failure.
  int64_t ReadAt(int64_t offset, void* to, int64_t bytes, Complaint& complaint) const;

  const char* path_ = nullptr;
  int file_ = -1;
};

}  // namespace hone
