#include "common/files/files.h"

#include <fcntl.h>
#include <google/protobuf/stubs/common.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/host/descriptor.h"

namespace hone {
namespace {

std::string Cannot(std::string_view verb, const std::string& path, int error) {
  return absl::StrCat("cannot ", std::string(verb), " '", path,
                      "': ", std::generic_category().message(error));
}

// The path of each file that this process has opened to read, by the file's device and inode.
std::mutex inputs_mutex;
std::map<std::pair<dev_t, ino_t>, std::string> inputs;

absl::StatusOr<Descriptor> OpenToRead(const std::string& path) {
  Descriptor fd(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat file{};
  if (!fd.valid() || fstat(fd.get(), &file) != 0) {
    return absl::InvalidArgumentError(Cannot("read", path, errno));
  }
  const std::scoped_lock lock(inputs_mutex);
  if (S_ISREG(file.st_mode)) inputs[{file.st_dev, file.st_ino}] = path;
  return fd;
}

// Appends the file's next bytes to `text`, and returns whether there were any.
absl::StatusOr<bool> ReadMore(int fd, const std::string& path, std::string& text) {
  constexpr size_t kBlockBytes = 1 << 16;
  const size_t before = text.size();
  text.resize(before + kBlockBytes);
  const ssize_t count = read(fd, text.data() + before, kBlockBytes);
  if (count < 0) return absl::InvalidArgumentError(Cannot("read", path, errno));
  text.resize(before + count);
  return count > 0;
}

// Reads until `text` has more than `bytes`, or the file ends.
absl::Status ReadPast(size_t bytes, int fd, const std::string& path, std::string& text) {
  for (bool more = true; more && text.size() <= bytes;) {
    HONE_ASSIGN_OR_RETURN(more, ReadMore(fd, path, text));
  }
  return absl::OkStatus();
}

bool IsSqliteDatabase(const std::string& path) {
  constexpr std::string_view kMagic("SQLite format 3\0", 16);
  std::string start(kMagic.size(), ' ');
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) &&
         std::ifstream(path).read(start.data(), std::ssize(start)) && start == kMagic;
}

// `path` has no links in it. A database is known by its contents, since a coordinator opens it and
// a cluster's client is not told where.
absl::Status CheckReplaceable(const std::string& path) {
  const auto refuse = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat("cannot write '", path, "': ", why...));
  };
  for (const char* suffix : {"", "-wal", "-shm", "-journal"}) {
    if (IsSqliteDatabase(std::string(absl::StripSuffix(path, suffix)))) {
      return refuse("that would destroy a database; choose another name");
    }
  }
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return absl::OkStatus();
  const std::scoped_lock lock(inputs_mutex);
  const auto input = inputs.find({file.st_dev, file.st_ino});
  if (input == inputs.end()) return absl::OkStatus();
  return refuse("this command reads that file, as '", input->second, "'; choose another name");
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
  std::string contents;
  HONE_RETURN_IF_ERROR(ReadPast(contents.max_size(), fd.get(), path, contents));
  HONE_ASSIGN_OR_RETURN(Mapping copy, Mapping::Anonymous(contents.size()));
  std::ranges::copy(contents, copy.data());
  return copy;
}

absl::StatusOr<TextReader> TextReader::Open(const std::string& path) {
  HONE_ASSIGN_OR_RETURN(Descriptor fd, OpenToRead(path));
  TextReader reader(path, std::move(fd));
  std::string& start = reader.first_block_;
  HONE_RETURN_IF_ERROR(ReadPast(kByteOrderMark.size(), reader.file_.get(), path, start));
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    return absl::InvalidArgumentError(absl::StrCat("'", path, "' is UTF-16; save it as UTF-8"));
  }
  if (start.starts_with(kByteOrderMark)) start.erase(0, kByteOrderMark.size());
  return reader;
}

absl::StatusOr<std::string> TextReader::ReadBlock() {
  std::string block = std::exchange(first_block_, "");
  HONE_RETURN_IF_ERROR(ReadPast(0, file_.get(), path_, block));
  return block;
}

absl::StatusOr<std::string> TextReader::ReadRest(size_t limit_bytes) {
  std::string text = std::exchange(first_block_, "");
  HONE_RETURN_IF_ERROR(ReadPast(limit_bytes, file_.get(), path_, text));
  if (text.size() <= limit_bytes) return text;
  return absl::InvalidArgumentError(
      absl::StrCat("'", path_, "' is larger than the limit of ", limit_bytes >> 20, " MiB"));
}

absl::StatusOr<std::string> ReadText(const std::string& path, size_t limit_bytes) {
  HONE_ASSIGN_OR_RETURN(TextReader reader, TextReader::Open(path));
  HONE_ASSIGN_OR_RETURN(std::string text, reader.ReadRest(limit_bytes));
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
  const bool replaces = stat(path.c_str(), &existing) == 0;
  if (replaces && !S_ISREG(existing.st_mode)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot write '", path, "': it exists and is not a regular file"));
  }
  PendingFile file;
  std::error_code error;
  file.path_ = std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  if (error) return absl::InvalidArgumentError(Cannot("write", path, error.value()));
  HONE_RETURN_IF_ERROR(CheckReplaceable(file.path_));

  file.temporary_ = absl::StrCat(file.path_, ".", getpid(), ".partial");
  HONE_ASSIGN_OR_RETURN(file.sweeper_, Sweeper::Start({file.temporary_}));
  const int fd =
      open(file.temporary_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
  if (fd < 0) {
    return absl::InvalidArgumentError(errno == EEXIST
                                          ? absl::StrCat("'", path, "' is to be written twice")
                                          : Cannot("write", path, errno));
  }
  file.descriptor_ = Descriptor(fd);
  if (replaces) {
    // Only root can keep the owner, and only a member can keep the group.
    std::ignore = fchown(fd, -1, existing.st_gid);
    fchmod(fd, existing.st_mode & ACCESSPERMS);
    std::ignore = fchown(fd, existing.st_uid, -1);
  }
  if (const int full = posix_fallocate(fd, 0, static_cast<off_t>(size))) {
    return absl::ResourceExhaustedError(Cannot("write", path, full));
  }
  HONE_ASSIGN_OR_RETURN(file.contents_, Mapping::OfFile(fd, size, /*writable=*/true));
  return file;
}

absl::Status PendingFile::CommitAll(std::span<const PendingFile> files) {
  for (const PendingFile& file : files) {
    // Since Create, the command may have read more files, or made its database.
    HONE_RETURN_IF_ERROR(CheckReplaceable(file.path_));
    if (fsync(file.descriptor_.get()) != 0) {
      return absl::InternalError(Cannot("write", file.path_, errno));
    }
  }
  for (const PendingFile& file : files) {
    if (rename(file.temporary_.c_str(), file.path_.c_str()) != 0) {
      return absl::InternalError(Cannot("write", file.path_, errno));
    }
  }
  // This puts the new names on the disk. Some folders cannot be synced, which harms no file.
  for (const PendingFile& file : files) {
    const std::filesystem::path folder = std::filesystem::path(file.path_).parent_path();
    fsync(Descriptor(open(folder.c_str(), O_RDONLY | O_CLOEXEC)).get());
  }
  return absl::OkStatus();
}

}  // namespace hone
