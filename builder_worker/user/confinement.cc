#include "builder_worker/user/confinement.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <thread>

#include "common/base/status.h"
#include "common/host/descriptor.h"
#include "common/host/syscall_filter.h"

namespace hone {
namespace {

constexpr uint64_t kAllRights = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1;
constexpr uint64_t kReadRights =
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
constexpr uint64_t kWriteRights = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR |
                                  LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG |
                                  LANDLOCK_ACCESS_FS_REMOVE_FILE;
// A rule for anything but a folder may have only these.
constexpr uint64_t kFileRights =
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE;

absl::Status CannotConfine() {
  return absl::FailedPreconditionError(
      absl::ErrnoToStatus(errno, "the compiler's sandbox needs Landlock, from Linux 5.13")
          .message());
}

absl::Status Allow(int ruleset, const std::vector<std::string>& paths, uint64_t rights) {
  for (const std::string& path : paths) {
    const Descriptor file(open(path.c_str(), O_PATH | O_CLOEXEC));
    if (!file.valid()) continue;
    const landlock_path_beneath_attr rule = {
        .allowed_access = std::filesystem::is_directory(path) ? rights : rights & kFileRights,
        .parent_fd = file.get()};
    if (syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0) {
      return CannotConfine();
    }
  }
  return absl::OkStatus();
}

absl::Status ConfineFiles(const FileAccess& access) {
  const landlock_ruleset_attr all = {.handled_access_fs = kAllRights};
  const Descriptor ruleset(
      static_cast<int>(syscall(SYS_landlock_create_ruleset, &all, sizeof(all), 0)));
  if (!ruleset.valid()) return CannotConfine();
  HONE_RETURN_IF_ERROR(Allow(ruleset.get(), access.readable, kReadRights));
  HONE_RETURN_IF_ERROR(Allow(ruleset.get(), access.writable, kWriteRights));
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      syscall(SYS_landlock_restrict_self, ruleset.get(), 0) != 0) {
    return CannotConfine();
  }
  return absl::OkStatus();
}

}  // namespace

bool CanConfine() {
  return syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0;
}

absl::Status RunConfined(const FileAccess& access, bool is_trusted,
                         absl::FunctionRef<absl::Status()> work) {
  absl::Status status;
  std::thread([&] {
    if (CanConfine() || !is_trusted) status = ConfineFiles(access);
    if (!status.ok()) return;
    DenyReachingOut({SYS_socket}, FilterScope::kThread);
    status = work();
  }).join();
  return status;
}

}  // namespace hone
