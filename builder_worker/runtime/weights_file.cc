#include "builder_worker/runtime/weights_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "common/kernel/weights.h"

namespace hone {

WeightsFile::~WeightsFile() {
  if (file_ >= 0) close(file_);
}

bool WeightsFile::Open(const LibraryTable& table, const char* path, ErrorMessage& error) {
  if (path == nullptr) return error.Set("the path of the weights file is null");
  path_ = path;
  file_ = open(path, O_RDONLY | O_CLOEXEC);
  if (file_ < 0) {
    return error.Set(
        "cannot open the weights file '%s': %s; hone build writes %s.weights beside the library",
        path, std::strerror(errno), table.name);
  }
  WeightsHeader header = {};
  const int64_t count = ReadAt(0, &header, sizeof(header), error);
  if (count < 0) return false;
  if (std::string_view(header.magic, sizeof(header.magic)) != WeightsHeader::kMagic) {
    return error.Set("'%s' is not a weights file of hone's; give the path of %s.weights", path,
                     table.name);
  }
  if (count == sizeof(header)) {
    if (header.version != WeightsHeader::kVersion) {
      return error.Set(
          "the weights file '%s' is of version %ld, and lib%s reads version %ld; build them "
          "together",
          path, header.version, table.name, WeightsHeader::kVersion);
    }
    if (std::strncmp(header.key, table.weights_key, sizeof(header.key)) != 0 ||
        header.bytes != table.weights_bytes) {
      return error.Set(
          "the weights file '%s' is for another model than lib%s, or for other dimensions; use the "
          "%s.weights that was written beside the library",
          path, table.name, table.name);
    }
  }
  const int64_t bytes = lseek(file_, 0, SEEK_END);
  return bytes == table.weights_bytes ||
         error.Set("the weights file '%s' is %s: it has %ld bytes, and should have %ld", path,
                   bytes < table.weights_bytes ? "truncated" : "too long", bytes,
                   table.weights_bytes);
}

bool WeightsFile::Read(const TableTensor& tensor, char* to, ErrorMessage& error) const {
  WeightsChecksum checksum = 0;
  constexpr int64_t kBefore = sizeof(checksum);
  if (ReadAt(tensor.file_offset, &checksum, kBefore, error) < 0) return false;
  const int64_t count = ReadAt(tensor.file_offset + kBefore, to, tensor.bytes, error);
  if (count < 0) return false;
  return checksum == ChecksumOf({to, static_cast<size_t>(count)}) ||
         error.Set("the weights file '%s' is damaged: '%s' is not what was written", path_,
                   tensor.name);
}

int64_t WeightsFile::ReadAt(int64_t offset, void* to, int64_t bytes, ErrorMessage& error) const {
  int64_t done = 0;
  while (done < bytes) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(file_, static_cast<char*>(to) + done, bytes - done, offset + done));
    if (count == 0) break;
    if (count < 0) {
      error.Set("cannot read the weights file '%s': %s", path_, std::strerror(errno));
      return -1;
    }
    done += count;
  }
  return done;
}

}  // namespace hone
