#include "common/host/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"

namespace hone {
namespace {

// Holds what the forked child needs. It is made beforehand, because the child may not allocate.
struct Launch {
  const ChildOptions& options;
  std::vector<char*> argv;
  std::vector<char*> environment;
  std::vector<int> descriptors;  // These become kChannelDescriptor and those after it.
  int errors;                    // The child writes errno here if the program cannot be executed.
  pid_t parent = getpid();
};

std::vector<char*> PointersTo(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) pointers[i] = const_cast<char*>(texts[i].c_str());
  return pointers;
}

[[noreturn]] void Execute(Launch& launch) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launch.parent) _exit(1);
  if (launch.options.process_group) setpgid(0, *launch.options.process_group);
  if (launch.options.output) {
    dup2(*launch.options.output, STDOUT_FILENO);
    dup2(*launch.options.output, STDERR_FILENO);
  }
  // The descriptors are first moved out of the way, since one's number may be another's
  // destination.
  const int end = kChannelDescriptor + static_cast<int>(launch.descriptors.size());
  const int errors = fcntl(launch.errors, F_DUPFD_CLOEXEC, end);
  for (int& fd : launch.descriptors) fd = fcntl(fd, F_DUPFD_CLOEXEC, end);
  for (int fd = kChannelDescriptor; fd < end; ++fd) {
    dup2(launch.descriptors[fd - kChannelDescriptor], fd);
  }
  close_range(end, ~0U, CLOSE_RANGE_CLOEXEC);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  for (const auto& [resource, value] : launch.options.limits) {
    const rlimit limit = {static_cast<rlim_t>(value), static_cast<rlim_t>(value)};
    setrlimit(resource, &limit);  // This fails only if a lower limit already holds.
  }
  if (launch.options.folder.empty() || chdir(launch.options.folder.c_str()) == 0) {
    execve(launch.options.program.c_str(), launch.argv.data(),
           launch.options.environment ? launch.environment.data() : environ);
  }
  const int error = errno;
  _exit(write(errors, &error, sizeof(error)) < 0 ? 1 : 127);
}

}  // namespace

std::string ExitStatus::Text() const {
  if (signal == 0) return absl::StrCat("exited with status ", code);
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? absl::StrCat("was killed by SIG", name)
                         : absl::StrCat("was killed by signal ", signal);
}

struct ChildProcess::State {
  Channel channel;
  pid_t pid = -1;
  int fork_error = 0;
  ExitStatus status;
  absl::Notification forked;
  absl::Notification ended;
  // The parent-death signal comes when the forking thread ends, so that thread lives as long as the
  // child.
  std::thread forking_thread;

  void Guard(Launch& launch) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    pid = _Fork();
    if (pid == 0) Execute(launch);
    if (pid < 0) fork_error = errno;
    forked.Notify();
    if (pid < 0) return;
    // The child is reaped only by the destructor, so that its pid cannot be reused before.
    siginfo_t info = {};
    waitid(P_PID, pid, &info, WEXITED | WNOWAIT);
    (info.si_code == CLD_EXITED ? status.code : status.signal) = info.si_status;
    ended.Notify();
  }
};

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(const ChildOptions& options) {
  const auto failure = [&](int error) {
    return absl::ErrnoToStatus(error, "cannot start " + options.program);
  };
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return failure(errno);
  std::unique_ptr<State> state(new State{.channel = Channel(Descriptor(ends[0]))});
  const Descriptor far_end(ends[1]);
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return failure(errno);
  const Descriptor errors(ends[0]);
  {
    const Descriptor errors_in_child(ends[1]);
    Launch launch = {.options = options, .descriptors = {far_end.get()}, .errors = ends[1]};
    launch.argv = PointersTo(options.arguments);
    if (options.environment) launch.environment = PointersTo(*options.environment);
    for (const int fd : options.descriptors) launch.descriptors.push_back(fd);
    state->forking_thread = std::thread(&State::Guard, state.get(), std::ref(launch));
    state->forked.WaitForNotification();
  }
  int error = state->fork_error;
  std::unique_ptr<ChildProcess> child(new ChildProcess(std::move(state)));
  if (error != 0 || TEMP_FAILURE_RETRY(read(errors.get(), &error, sizeof(error))) > 0) {
    return failure(error);
  }
  return child;
}

ChildProcess::ChildProcess(std::unique_ptr<State> state) : state_(std::move(state)) {}

ChildProcess::~ChildProcess() {
  Signal(SIGKILL);
  state_->forking_thread.join();
  if (pid() > 0) waitpid(pid(), nullptr, 0);
}

pid_t ChildProcess::pid() const { return state_->pid; }

Channel& ChildProcess::channel() { return state_->channel; }

void ChildProcess::Signal(int signal) const {
  if (pid() > 0) kill(pid(), signal);
}

std::optional<ExitStatus> ChildProcess::Wait(absl::Time deadline) const {
  if (!state_->ended.WaitForNotificationWithDeadline(deadline)) return std::nullopt;
  return state_->status;
}

ExitStatus ChildProcess::Stop(absl::Duration grace) const {
  if (!Wait(absl::Now() + grace)) Signal(SIGKILL);
  state_->ended.WaitForNotification();
  return state_->status;
}

std::vector<std::string> EnvironmentWithoutSecrets() {
  // Any variable may hold a secret, so only those that libraries and drivers read are passed on.
  static constexpr std::string_view kStarts[] = {
      "PATH=", "LD_LIBRARY_PATH=", "TMPDIR=", "CUDA_",      "NVIDIA_",
      "ASAN_", "UBSAN_",           "TSAN_",   "HONE_TEST_", "HONE_EMULATION_"};
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const auto starts = [&](std::string_view start) {
      return std::string_view(*variable).starts_with(start);
    };
    if (std::ranges::any_of(kStarts, starts)) variables.emplace_back(*variable);
  }
  return variables;
}

Channel ChannelToParent() { return Channel(Descriptor(kChannelDescriptor)); }

}  // namespace hone
