#include "common/files/files.h"

#include <fcntl.h>
#include <google/protobuf/stubs/common.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/host/descriptor.h"

namespace hone {
namespace {

std::string Cannot(std::string_view verb, const std::string& path, int error) {
  return absl::StrCat("cannot ", std::string(verb), " '", path,
                      "': ", std::generic_category().message(error));
}

absl::StatusOr<Descriptor> OpenToRead(const std::string& path) {
  const int fd = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return absl::InvalidArgumentError(Cannot("read", path, errno));
  return Descriptor(fd);
}

absl::StatusOr<std::string> ReadToEnd(int fd, const std::string& path, size_t limit_bytes) {
  std::string contents;
  std::array<char, 1 << 16> block{};
  while (const ssize_t count = read(fd, block.data(), block.size())) {
    if (count < 0) return absl::InvalidArgumentError(Cannot("read", path, errno));
    contents.append(block.data(), count);
    if (contents.size() > limit_bytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", path, "' is larger than the limit of ", limit_bytes >> 20, " MiB"));
    }
  }
  return contents;
}

}  // namespace

void Mapping::Unmap::operator()(char* data) const { munmap(data, size); }

absl::StatusOr<Mapping> Mapping::Map(size_t size, int protection, int flags, int fd) {
  if (size == 0) return Mapping();
  void* data = mmap(nullptr, size, protection, flags, fd, 0);
  if (data == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot map ", size, " bytes"));
  }
  return Mapping(static_cast<char*>(data), size);
}

absl::StatusOr<Mapping> Mapping::Anonymous(size_t size) {
  return Map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

absl::StatusOr<Mapping> Mapping::OfFile(int fd, size_t size, bool writable) {
  return writable ? Map(size, PROT_READ | PROT_WRITE, MAP_SHARED, fd)
                  : Map(size, PROT_READ, MAP_PRIVATE, fd);
}

absl::StatusOr<Mapping> MapFile(const std::string& path) {
  HONE_ASSIGN_OR_RETURN(const Descriptor fd, OpenToRead(path));
  struct stat file{};
  if (fstat(fd.get(), &file) == 0 && S_ISREG(file.st_mode)) {
    return Mapping::OfFile(fd.get(), file.st_size, /*writable=*/false);
  }
  HONE_ASSIGN_OR_RETURN(const std::string contents,
                        ReadToEnd(fd.get(), path, std::numeric_limits<size_t>::max()));
  HONE_ASSIGN_OR_RETURN(Mapping copy, Mapping::Anonymous(contents.size()));
  std::ranges::copy(contents, copy.data());
  return copy;
}

absl::StatusOr<std::string> ReadText(const std::string& path, size_t limit_bytes) {
  HONE_ASSIGN_OR_RETURN(const Descriptor fd, OpenToRead(path));
  HONE_ASSIGN_OR_RETURN(std::string text, ReadToEnd(fd.get(), path, limit_bytes));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return absl::InvalidArgumentError(absl::StrCat("'", path, "' is UTF-16; save it as UTF-8"));
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return ValidUtf8(std::move(text));
}

std::string ValidUtf8(std::string text) {
  google::protobuf::internal::UTF8CoerceToStructurallyValid(text, text.data(), '?');
  return text;
}

absl::StatusOr<std::string> MakeTemporaryFolder() {
  const char* setting = secure_getenv("TMPDIR");
  const std::string parent = setting != nullptr && *setting != '\0' ? setting : "/tmp";
  std::string path = parent + "/hone-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    return absl::InternalError(
        absl::ErrnoToStatus(errno, "cannot make a temporary folder in " + parent).message());
  }
  return path;
}

absl::StatusOr<PendingFile> PendingFile::Create(const std::string& path, size_t size) {
  // Renaming replaces whatever has the name, so links are followed and devices refused.
  struct stat existing{};
  if (stat(path.c_str(), &existing) == 0 && !S_ISREG(existing.st_mode)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot write '", path, "': it exists and is not a regular file"));
  }
  PendingFile file;
  std::error_code error;
  file.path_ = std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  if (error) return absl::InvalidArgumentError(Cannot("write", path, error.value()));

  file.temporary_ = absl::StrCat(file.path_, ".", getpid(), ".partial");
  HONE_ASSIGN_OR_RETURN(file.sweeper_, Sweeper::Start({file.temporary_}));
  const Descriptor fd(open(file.temporary_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!fd.valid()) {
    return absl::InvalidArgumentError(errno == EEXIST
                                          ? absl::StrCat("'", path, "' is to be written twice")
                                          : Cannot("write", path, errno));
  }
  if (const int full = posix_fallocate(fd.get(), 0, static_cast<off_t>(size))) {
    return absl::ResourceExhaustedError(Cannot("write", path, full));
  }
  HONE_ASSIGN_OR_RETURN(file.contents_, Mapping::OfFile(fd.get(), size, /*writable=*/true));
  return file;
}

absl::Status PendingFile::Commit() const {
  if (rename(temporary_.c_str(), path_.c_str()) == 0) return absl::OkStatus();
  return absl::InternalError(Cannot("write", path_, errno));
}

}  // namespace hone
