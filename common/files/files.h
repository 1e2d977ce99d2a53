#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/files/sweeper.h"

namespace hone {

// Page-aligned memory from mmap, which owns its pages.
class Mapping {
 public:
  Mapping() : Mapping(nullptr, 0) {}

  // Zeroed memory that no file backs.
  static absl::StatusOr<Mapping> Anonymous(size_t size);
  // The first `size` bytes of a file, which may be closed afterwards. Writes reach the file.
  static absl::StatusOr<Mapping> OfFile(int fd, size_t size, bool writable);

  char* data() const { return data_.get(); }
  std::string_view bytes() const { return {data(), data_.get_deleter().size}; }

 private:
  struct Unmap {
    size_t size;
    void operator()(char* data) const;
  };
  static absl::StatusOr<Mapping> Map(size_t size, int protection, int flags, int fd);
  Mapping(char* data, size_t size) : data_(data, Unmap{size}) {}

  std::unique_ptr<char, Unmap> data_;
};

// A whole file, read-only and of any size. It may be a pipe, and "-" is standard input; a regular
// file is mapped and not copied. InvalidArgument if it cannot be read.
absl::StatusOr<Mapping> MapFile(const std::string& path);

// The same as text, through ValidUtf8 and without a byte-order mark. Also InvalidArgument if it is
// UTF-16 or holds more than `limit_bytes`.
absl::StatusOr<std::string> ReadText(const std::string& path, size_t limit_bytes);

// `text` with '?' for each byte that is not UTF-8, as in a comment saved in Latin-1. The protocol
// carries no other text.
std::string ValidUtf8(std::string text);

// The path of a new folder under $TMPDIR, which only this user can enter.
absl::StatusOr<std::string> MakeTemporaryFolder();

// A file that appears at its path whole or not at all. Until Commit it has a temporary name beside
// that path, which outlives neither this object nor this process.
class PendingFile {
 public:
  // Reserves `size` bytes on the disk, so that filling them cannot fail. InvalidArgument if `path`
  // cannot be written, or is something other than a regular file.
  static absl::StatusOr<PendingFile> Create(const std::string& path, size_t size);

  char* data() const { return contents_.data(); }
  absl::Status Commit() const;

 private:
  PendingFile() = default;

  std::string path_;
  std::string temporary_;
  std::unique_ptr<Sweeper> sweeper_;
  Mapping contents_;
};

}  // namespace hone
