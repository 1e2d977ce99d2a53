#include "builder_worker/daemon/supervisor.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <future>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace hone {
namespace {

// Time is counted in ticks, so that time during which the builder is frozen does not count.
constexpr absl::Duration kTick = absl::Milliseconds(50);
constexpr off_t kKeptOutputBytes = 4096;

}  // namespace

struct Supervisor::Child {
  int64_t ResidentBytes() const {
    int64_t size = 0;
    int64_t resident = 0;
    std::ifstream(absl::StrCat("/proc/", process->pid(), "/statm")) >> size >> resident;
    return resident * getpagesize();
  }

  // Returns what the child printed last, in ASCII, to end a message with.
  std::string LastWords() const {
    std::string text(kKeptOutputBytes, '\0');
    const off_t start = std::max<off_t>(0, lseek(output.get(), 0, SEEK_END) - kKeptOutputBytes);
    text.resize(std::max<ssize_t>(0, pread(output.get(), text.data(), text.size(), start)));
    std::ranges::replace_if(text, [](char c) { return c != '\n' && !absl::ascii_isprint(c); }, '?');
    absl::StripAsciiWhitespace(&text);
    return text.empty() ? "" : ": " + text;
  }

  Descriptor output;
  std::unique_ptr<ChildProcess> process;
};

Supervisor::Supervisor(ChildOptions child, BuildLimits limits)
    : options_(std::move(child)), limits_(limits) {}

Supervisor::~Supervisor() = default;

absl::Status Supervisor::Prestart() {
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Child> child, Start());
  PutBack(std::move(child));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Supervisor::Child>> Supervisor::Start() const {
  Descriptor output(memfd_create("hone-builder-output", MFD_CLOEXEC));
  ChildOptions options = options_;
  options.output = output.get();
  auto process = output.valid() && fcntl(output.get(), F_SETFL, O_APPEND) == 0
                     ? ChildProcess::Start(options)
                     : absl::ErrnoToStatus(errno, "no file for its output");
  if (!process.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot start the compiler: ", process.status().message()));
  }
  return std::make_unique<Child>(Child{std::move(output), *std::move(process)});
}

absl::StatusOr<std::unique_ptr<Supervisor::Child>> Supervisor::Take() {
  for (const std::scoped_lock lock(mutex_); !idle_.empty();) {
    std::unique_ptr<Child> child = std::move(idle_.back());
    idle_.pop_back();
    const bool alive = !child->process->Wait(absl::InfinitePast());
    if (alive && ftruncate(child->output.get(), 0) == 0) return child;
  }
  return Start();
}

void Supervisor::PutBack(std::unique_ptr<Child> child) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(child));
}

absl::StatusOr<std::string> Supervisor::Ask(std::string_view request,
                                            absl::FunctionRef<bool()> cancelled,
                                            absl::Duration time_limit) {
  time_limit = std::min(time_limit, limits_.time);
  absl::StatusOr<std::string> answer = AskOnce(request, cancelled, time_limit);
  // The death may have come from outside, or from what an earlier request left behind.
  return absl::IsAborted(answer.status()) ? AskOnce(request, cancelled, time_limit) : answer;
}

absl::StatusOr<std::string> Supervisor::AskOnce(std::string_view request,
                                                absl::FunctionRef<bool()> cancelled,
                                                absl::Duration time_limit) {
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Child> child, Take());
  auto exchange = std::async(std::launch::async, [&]() -> absl::StatusOr<std::string> {
    HONE_RETURN_IF_ERROR(child->process->channel().Send(request));
    return child->process->channel().Receive();
  });

  for (absl::Duration left = time_limit; exchange.wait_for(absl::ToChronoNanoseconds(std::min(
                                             left, kTick))) == std::future_status::timeout;) {
    left -= kTick;
    absl::Status verdict;
    if (cancelled()) {
      verdict = absl::CancelledError();
    } else if (left <= absl::ZeroDuration()) {
      verdict = absl::DeadlineExceededError(absl::StrCat(
          "the compiler took more than ", absl::FormatDuration(time_limit), child->LastWords()));
    } else if (child->ResidentBytes() > limits_.memory_bytes) {
      verdict = absl::ResourceExhaustedError(absl::StrCat("the compiler needed more than ",
                                                          limits_.memory_bytes >> 20,
                                                          " MiB of memory", child->LastWords()));
    }
    if (!verdict.ok()) {
      child->process->Signal(SIGKILL);
      return verdict;
    }
  }

  absl::StatusOr<std::string> answer = exchange.get();
  if (!answer.ok()) {
    const ExitStatus end = child->process->Stop(absl::Seconds(1));
    return absl::AbortedError(absl::StrCat("the compiler ", end.Text(), child->LastWords()));
  }
  if (child->ResidentBytes() <= limits_.memory_bytes / 4) PutBack(std::move(child));
  return answer;
}

}  // namespace hone
