#include "common/rpc/socket_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/rpc/local_socket.h"

namespace hone {

absl::StatusOr<std::unique_ptr<SocketLock>> SocketLock::Take(const std::string& socket_path) {
  const auto refuse = [&](const std::string& cause) {
    return absl::UnavailableError(absl::StrCat("cannot listen on unix:", socket_path, ": ", cause));
  };
  const std::string path = socket_path + ".lock";
  for (;;) {
    Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (!file.valid()) return refuse(path + ": " + std::generic_category().message(errno));
    // Some network file systems have no locks. There, only the test for a listener protects.
    if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      return refuse("it is in use");
    }
    // The last holder may have removed the file since it was opened.
    struct stat locked{};
    if (fstat(file.get(), &locked) == 0 && locked.st_nlink == 0) continue;
    std::unique_ptr<SocketLock> lock(new SocketLock(path, std::move(file)));
    if (IsSocketInUse(socket_path)) return refuse("it is in use");
    return lock;
  }
}

SocketLock::~SocketLock() { unlink(path_.c_str()); }

}  // namespace hone
