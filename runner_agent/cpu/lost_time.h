#pragma once

#include <cstdint>
#include <ctime>
#include <vector>

#include "common/host/descriptor.h"

namespace hone::sandbox {

// Measures how long the calling thread and the pool's threads are kept off their cores.
//
// A thread that stays awake has lost whatever its CPU clock lags behind the wall clock, whether to
// other programs, to throttling or to a hypervisor. If a thread went to sleep, the lag proves
// nothing, and only its time in the scheduler's run queue counts. On a system that does not report
// that time, such as gVisor, the CPU clocks are too coarse as well, and no loss is ever seen.
class LostTimeMeter {
 public:
  struct Loss {
    double most_seconds = 0;  // This is the largest loss of any one thread.
    double mean_seconds = 0;
  };

  // Opens a file for each thread, so the pool must have started and the process not be confined.
  LostTimeMeter();

  // Starts to measure the pool's first `threads` lanes, which must be awake.
  void Start(int threads);
  Loss Stop() const;

 private:
  struct Reading {
    double lag_seconds;     // This is the wall clock less the thread's CPU clock.
    double queued_seconds;  // The thread has waited this long in a run queue.
  };

  struct Thread {
    clockid_t cpu_clock;
    Descriptor schedstat;

    Reading Read() const;
  };

  int64_t CountSleeps() const;

  std::vector<Thread> threads_;  // They are in the order of the pool's lanes.
  std::vector<Reading> at_start_;
  int64_t sleeps_at_start_ = 0;
};

}  // namespace hone::sandbox
