#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/host/channel.h"

namespace hone {

// A child finds its channel on this descriptor. ChildOptions::descriptors follow it.
inline constexpr int kChannelDescriptor = 3;

struct ChildOptions {
  std::string program = "/proc/self/exe";
  std::vector<std::string> arguments;  // This is all of argv, the name first.
  // 0 starts a process group that the child leads; a leader's pid joins that group.
  std::optional<pid_t> process_group;
  // The child's standard output and error go here, or by default where this process's go.
  std::optional<int> output;
  std::vector<int> descriptors;  // The child gets no others, apart from the standard three.
  // This has "NAME=VALUE" for each variable. By default the child gets this process's.
  std::optional<std::vector<std::string>> environment;
  std::string folder;  // The child starts in this folder, unless it is empty.
  std::vector<std::pair<int, int64_t>> limits;  // Each is an RLIMIT_ and its value.
};

struct ExitStatus {
  int code = 0;
  int signal = 0;  // This signal killed it, unless it is 0.

  std::string Text() const;  // Returns "exited with status 1" or "was killed by SIGSEGV", say.
};

// Owns a running program and a channel to it. The child is killed when this object is destroyed,
// and when this process dies in any way; the thread that started it may end at any time. It starts
// with no signal blocked. Signal may be called from any thread, the rest from one at a time.
class ChildProcess {
 public:
  // Fails with the cause if the program cannot be executed.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(const ChildOptions& options);

  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const;
  Channel& channel();

  // This is harmless once the child has ended.
  void Signal(int signal) const;

  // Returns how the child ended, or nothing if it still runs at the deadline.
  std::optional<ExitStatus> Wait(absl::Time deadline = absl::InfiniteFuture()) const;

  // Kills the child if it has not ended after `grace`, and says how it ended.
  ExitStatus Stop(absl::Duration grace = absl::ZeroDuration()) const;

 private:
  struct State;
  explicit ChildProcess(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// Returns this process's variables without any that may hold a secret, for a child that
// runs or compiles a user's code.
std::vector<std::string> EnvironmentWithoutSecrets();

// Returns a child's own end of the channel. The child must call it only once.
Channel ChannelToParent();

}  // namespace hone
