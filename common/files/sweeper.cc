#include "common/files/sweeper.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <utility>

namespace hone {
namespace {

// The child process runs this. It takes a process group and a name of its own, so that whatever
// kills the parent spares it.
[[noreturn]] void SweepAfter(int lifeline, absl::FunctionRef<void()> sweep) {
  setpgid(0, 0);
  prctl(PR_SET_NAME, "sweeper");
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
  dup2(lifeline, STDIN_FILENO);
  closefrom(STDOUT_FILENO);
  char nothing = 0;
  if (read(STDIN_FILENO, &nothing, 1) == 0) sweep();
  _exit(0);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Sweeper>> Sweeper::Start(const std::vector<std::string>& paths) {
  return StartChild([&] {
    for (const std::string& path : paths) std::remove(path.c_str());
  });
}

absl::StatusOr<std::unique_ptr<Sweeper>> Sweeper::StartForTree(const std::string& folder) {
  return StartChild([&] {
    // The sweeper itself blocks this signal, and unlike SIGTERM no ancestor is likely to ignore it.
    kill(0, SIGUSR1);
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  });
}

absl::StatusOr<std::unique_ptr<Sweeper>> Sweeper::StartChild(absl::FunctionRef<void()> sweep) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const Descriptor far_end(ends[0]);
  Descriptor lifeline(ends[1]);
  const pid_t pid = _Fork();
  if (pid == 0) SweepAfter(far_end.get(), sweep);
  if (pid < 0) return absl::ErrnoToStatus(errno, "cannot start a process");
  setpgid(pid, pid);  // Others may join its group before it has had a turn to make that.
  return std::unique_ptr<Sweeper>(new Sweeper(std::move(lifeline), pid));
}

Sweeper::Sweeper(Descriptor lifeline, pid_t pid) : lifeline_(std::move(lifeline)), pid_(pid) {}

Sweeper::~Sweeper() {
  lifeline_ = Descriptor();
  waitpid(pid_, nullptr, 0);
}

}  // namespace hone
