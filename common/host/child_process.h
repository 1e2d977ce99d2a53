#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/host/channel.h"

namespace hone {

// The descriptor on which a child finds its channel. ChildOptions::descriptors follow it.
inline constexpr int kChannelDescriptor = 3;

struct ChildOptions {
  std::string program = "/proc/self/exe";
  std::vector<std::string> arguments;  // All of argv, the name first.
  // 0 starts a process group that the child leads; a leader's pid joins that group.
  std::optional<pid_t> process_group;
  // Where the child's standard output and error go. By default, where this process's do.
  std::optional<int> output;
  std::vector<int> descriptors;  // The child gets no others, apart from the standard three.
};

struct ExitStatus {
  int code = 0;
  int signal = 0;  // What killed it, or 0 if it exited.

  std::string Text() const;  // "exited with status 1", "was killed by SIGSEGV".
};

// A running program with a channel to it. It is killed when this object is destroyed and when this
// process dies, however it dies; the thread that started it may end at any time. It starts with no
// signal blocked. Signal may be called from any thread, the rest from one at a time.
class ChildProcess {
 public:
  // Fails with the cause if the program cannot be executed.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(const ChildOptions& options);

  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const;
  Channel& channel();

  // Harmless once the child has ended.
  void Signal(int signal) const;

  // How the child ended, or nothing if it still runs at the deadline.
  std::optional<ExitStatus> Wait(absl::Time deadline = absl::InfiniteFuture()) const;

  // Kills the child if it has not ended after `grace`, and says how it ended.
  ExitStatus Stop(absl::Duration grace = absl::ZeroDuration()) const;

 private:
  struct State;
  explicit ChildProcess(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// In a child, its end of the channel. Call it once.
Channel ChannelToParent();

}  // namespace hone
