#include "runner_agent/cpu/lost_time.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "common/runtime/pool.h"
#include "common/runtime/runtime.h"

namespace hone::sandbox {
namespace {

double SecondsOn(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
}

}  // namespace

LostTimeMeter::LostTimeMeter() {
  const Pool* pool = HoneV1FindPool();
  threads_.resize(pool != nullptr ? pool->threads + 1 : 1);
  std::atomic<size_t> arrived = 0;
  auto identify = [&](int32_t lane) {
    pthread_getcpuclockid(pthread_self(), &threads_[lane].cpu_clock);
    threads_[lane].schedstat = Descriptor(open("/proc/thread-self/schedstat", O_RDONLY));
    // The caller would take over a late thread's lane if it did not wait here.
    ++arrived;
    while (arrived < threads_.size()) sched_yield();
  };
  HoneV1ParallelFor(
      [](void* closure, int32_t lane) { (*static_cast<decltype(identify)*>(closure))(lane); },
      &identify, static_cast<int32_t>(threads_.size()));
  if (!threads_.front().schedstat.valid()) threads_.clear();
}

LostTimeMeter::Reading LostTimeMeter::Thread::Read() const {
  // The file holds the nanoseconds on a core, those in a run queue, and a count.
  char text[80] = {};
  char* second = text;
  if (pread(schedstat.get(), text, sizeof(text) - 1, 0) > 0) std::strtoll(text, &second, 10);
  return {.lag_seconds = SecondsOn(CLOCK_MONOTONIC) - SecondsOn(cpu_clock),
          .queued_seconds = 1e-9 * static_cast<double>(std::strtoll(second, nullptr, 10))};
}

int64_t LostTimeMeter::CountSleeps() const {
  rusage usage = {};
  getrusage(at_start_.size() == 1 ? RUSAGE_THREAD : RUSAGE_SELF, &usage);
  return usage.ru_nvcsw;
}

void LostTimeMeter::Start(int threads) {
  at_start_.resize(std::min<size_t>(threads, threads_.size()));
  sleeps_at_start_ = CountSleeps();
  for (size_t lane = at_start_.size(); lane-- > 0;) at_start_[lane] = threads_[lane].Read();
}

LostTimeMeter::Loss LostTimeMeter::Stop() const {
  Loss lag;
  Loss queued;
  const auto add = [&](Loss& loss, double seconds) {
    loss.most_seconds = std::max(loss.most_seconds, seconds);
    loss.mean_seconds += seconds / static_cast<double>(at_start_.size());
  };
  for (size_t lane = 0; lane < at_start_.size(); ++lane) {
    const Reading now = threads_[lane].Read();
    const double lag_seconds = std::max(now.lag_seconds - at_start_[lane].lag_seconds, 0.0);
    add(lag, lag_seconds);
    // A wait is accounted when it ends, so a part of it may lie before the start.
    add(queued, std::min(now.queued_seconds - at_start_[lane].queued_seconds, lag_seconds));
  }
  return CountSleeps() == sleeps_at_start_ ? lag : queued;
}

}  // namespace hone::sandbox
