#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/files/sweeper.h"
#include "common/host/descriptor.h"

namespace hone {

// Owns page-aligned memory from mmap.
class Mapping {
 public:
  Mapping() : Mapping(nullptr, 0) {}

  // Maps zeroed memory that no file backs.
  static absl::StatusOr<Mapping> Anonymous(size_t size);
  // Maps the first `size` bytes of a file, which may be closed afterwards. Writes reach the file.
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

// Returns a whole file of any size, read-only. It may be a pipe, and "-" is standard input. A
// regular file is mapped and not copied. InvalidArgument if it cannot be read.
absl::StatusOr<Mapping> MapFile(const std::string& path);

// Reads a text file block by block, without its byte-order mark. Every error is InvalidArgument.
class TextReader {
 public:
  // `path` is as for MapFile. It refuses UTF-16.
  static absl::StatusOr<TextReader> Open(const std::string& path);

  // Returns the next block, which may end within a character. It is empty only at the end.
  absl::StatusOr<std::string> ReadBlock();
  // Returns all that is left, and refuses more than `limit_bytes`.
  absl::StatusOr<std::string> ReadRest(size_t limit_bytes);

 private:
  TextReader(std::string path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}

  std::string path_;
  Descriptor file_;
  std::string first_block_;  // Open has read it, and ReadBlock has not yet returned it.
};

// Returns all that a TextReader reads, through ValidUtf8.
absl::StatusOr<std::string> ReadText(const std::string& path, size_t limit_bytes);

// Returns `text` with '?' for each byte that is not UTF-8, as in a comment saved in Latin-1. The
// protocol carries no other text.
std::string ValidUtf8(std::string text);

// Makes a folder under $TMPDIR that only this user can enter, and returns its path.
absl::StatusOr<std::string> MakeTemporaryFolder();

// An output file, which appears at its path whole or not at all, even if the machine crashes. Until
// it is committed it has a temporary name beside that path, which outlives neither this object nor
// this process. It keeps the mode of the file that it replaces.
//
// It never replaces a SQLite database, a database's journal, or a file that this process has read
// through the functions above, under whatever name.
class PendingFile {
 public:
  // Reserves `size` bytes on the disk, so that filling them cannot fail. InvalidArgument if `path`
  // cannot be written, must not be replaced, or is something other than a regular file.
  static absl::StatusOr<PendingFile> Create(const std::string& path, size_t size);

  // Gives the files their names. None is renamed until all are on the disk.
  static absl::Status CommitAll(std::span<const PendingFile> files);
  absl::Status Commit() const { return CommitAll({this, 1}); }

  char* data() const { return contents_.data(); }

 private:
  PendingFile() = default;

  std::string path_;
  std::string temporary_;
  std::unique_ptr<Sweeper> sweeper_;
  Descriptor descriptor_;
  Mapping contents_;
};

}  // namespace hone
