#include "common/host/core_lock.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/check.h"
#include "common/base/interruption.h"

namespace hone {
namespace {

// Each core has one byte in each region. Locks are taken in this order, and by ascending core
// within a region, which rules out deadlock.
enum class Region : uint8_t {
  kTimerQueue,  // The next timer holds this, so that the present one cannot go twice in a row.
  kTimer,       // Only the timer that holds this may close the gate.
  // Work shares this while it waits for the core, and a waiting timer locks it to hold off new
  // work.
  kGate,
  kCore,
  kUnlocked,  // Those who timed out, and use the core without its lock, share this.
};
constexpr off_t kRegionBytes = 1 << 16;

// No announcement is believed for longer than this.
constexpr absl::Duration kLongestWait = absl::Hours(1);

// Returns the time since boot, which all processes agree on.
absl::Duration Uptime() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

std::string LockFilePath() {
  const char* folder = std::getenv("HONE_LOCK_DIR");
  return std::string(folder != nullptr && *folder != '\0' ? folder : "/dev/shm") + "/hone-cores-v1";
}

Descriptor OpenLockFile(const std::string& path) {
  constexpr int kFlags = O_RDWR | O_CLOEXEC | O_NOFOLLOW;
  // In a sticky folder, plain O_CREAT is refused on another user's file.
  Descriptor created(open(path.c_str(), kFlags | O_CREAT | O_EXCL, DEFFILEMODE));
  if (!created.valid()) return Descriptor(errno == EEXIST ? open(path.c_str(), kFlags) : -1);
  fchmod(created.get(), DEFFILEMODE);
  return created;
}

struct flock RangeOf(Region region, CoreRun run, int16_t type) {
  return {.l_type = type,
          .l_whence = SEEK_SET,
          .l_start = (static_cast<off_t>(region) * kRegionBytes) + run.first,
          .l_len = run.count};
}

// The file's contents are, for each core, the uptime in nanoseconds that a holder announced.
absl::Duration AnnouncedUptime(int file, const Cores& cores) {
  int64_t latest = 0;
  for (const int core : cores) {
    int64_t until = 0;
    if (pread(file, &until, sizeof(until), core * off_t{sizeof(until)}) == sizeof(until)) {
      latest = std::max(latest, until);
    }
  }
  return absl::Nanoseconds(latest);
}

// While it lives, this interrupts the calling thread's blocking calls at intervals. A blocking lock
// has no time limit of its own, and polling would delay every hand-over.
class Interrupter {
 public:
  explicit Interrupter(absl::Duration interval) {
    const int signal = SIGRTMIN + 4;
    struct sigaction action = {};
    action.sa_handler = [](int) {};
    sigaction(signal, &action, nullptr);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, signal);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);

    sigevent event = {.sigev_signo = signal, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = gettid();
    HONE_CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0);
    const itimerspec times = {absl::ToTimespec(interval), absl::ToTimespec(interval)};
    timer_settime(timer_, 0, &times, nullptr);
  }
  Interrupter(const Interrupter&) = delete;
  Interrupter& operator=(const Interrupter&) = delete;
  ~Interrupter() { timer_delete(timer_); }

 private:
  timer_t timer_ = {};
};

// Takes and drops regions' locks on a set of cores, under one bound on all the waiting.
class Waiter {
 public:
  Waiter(int file, const Cores& cores, absl::Duration timeout)
      : file_(file), cores_(cores), timeout_(timeout) {}

  bool Set(Region region, int16_t type) {
    return std::ranges::all_of(RunsOf(cores_),
                               [&](CoreRun run) { return Set(RangeOf(region, run, type)); });
  }

 private:
  bool Set(struct flock range) {
    if (fcntl(file_, F_OFD_SETLK, &range) == 0) return true;
    if (!interrupter_) {
      interrupter_.emplace(std::clamp(timeout_, absl::Milliseconds(1), absl::Seconds(1)));
    }
    while (fcntl(file_, F_OFD_SETLKW, &range) != 0) {
      if (errno != EINTR || !CheckInterruption().ok()) return false;
      const absl::Duration announced =
          std::min(AnnouncedUptime(file_, cores_), start_ + kLongestWait);
      if (Uptime() >= std::max(start_ + timeout_, announced)) return false;
    }
    return true;
  }

  int file_;
  const Cores& cores_;
  absl::Duration timeout_;
  absl::Duration start_ = Uptime();
  std::optional<Interrupter> interrupter_;
};

// Closing the file would not release the locks, since a child between fork and exec shares them.
void UnlockAll(int file) {
  struct flock all = {.l_type = F_UNLCK, .l_whence = SEEK_SET};
  fcntl(file, F_OFD_SETLK, &all);
}

}  // namespace

absl::Status CoreLock::CheckFile() {
  const std::string path = LockFilePath();
  if (OpenLockFile(path).valid()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot open ", path, " to take turns on the cores: ", std::strerror(errno),
                   "; set HONE_LOCK_DIR to a folder that can be written"));
}

CoreLock CoreLock::ForWork(Cores cores, absl::Duration timeout) {
  return {std::move(cores), timeout, /*timing=*/false};
}

CoreLock CoreLock::ForTiming(Cores cores, absl::Duration timeout) {
  return {std::move(cores), timeout, /*timing=*/true};
}

CoreLock::CoreLock(Cores cores, absl::Duration timeout, bool timing)
    : cores_(std::move(cores)), file_(OpenLockFile(LockFilePath())) {
  if (!file_.valid()) return;
  Waiter waiter(file_.get(), cores_, timeout);
  const int16_t type = timing ? F_WRLCK : F_RDLCK;
  const bool next =
      !timing || (waiter.Set(Region::kTimerQueue, F_WRLCK) && waiter.Set(Region::kTimer, F_WRLCK) &&
                  waiter.Set(Region::kTimerQueue, F_UNLCK));
  held_ = next && waiter.Set(Region::kGate, type) && waiter.Set(Region::kCore, type) &&
          waiter.Set(Region::kGate, F_UNLCK);
  if (!held_) {
    UnlockAll(file_.get());
    waiter.Set(Region::kUnlocked, F_RDLCK);
  }
}

CoreLock::~CoreLock() {
  if (file_.valid()) UnlockAll(file_.get());
}

void CoreLock::Announce(absl::Duration duration) {
  if (!held_) return;
  const int64_t until = absl::ToInt64Nanoseconds(Uptime() + duration);
  for (const int core : cores_) {
    if (pwrite(file_.get(), &until, sizeof(until), core * off_t{sizeof(until)}) < 0) return;
  }
}

bool CoreLock::Undisturbed() const {
  return held_ && std::ranges::all_of(RunsOf(cores_), [&](CoreRun run) {
           struct flock range = RangeOf(Region::kUnlocked, run, F_WRLCK);
           return fcntl(file_.get(), F_OFD_GETLK, &range) == 0 && range.l_type == F_UNLCK;
         });
}

}  // namespace hone
