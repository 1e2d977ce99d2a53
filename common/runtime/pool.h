#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace hone {

// All copies of the runtime in a process share this state. All zeros is a pool with no threads,
// which is what the child of a fork sees. Changing this layout or its protocol needs a new
// HONE_POOL_VERSION.
#define HONE_POOL_VERSION 1

struct Pool {
  static constexpr int kMaxLanes = 1024;
  static constexpr int kLinePair = 128;  // Cache lines are fetched in pairs.

  // The caller posts a job; whoever takes it from kPosted runs it.
  enum class Progress : uint8_t { kIdle, kPosted, kRunning, kStop };
  enum class Sleep : uint8_t { kAwake, kAsleep, kWoken };

  // Lane l runs the tasks l, l + lanes, l + 2 lanes and so on.
  struct Job {
    void (*task)(void* closure, int32_t worker);
    void* closure;
    int32_t workers;
    int32_t lanes;
    uint32_t float_mode;
  };

  // Lane 0 is the caller; each other has a thread.
  struct alignas(kLinePair) Lane {
    std::atomic<Progress> progress;
    std::atomic<Sleep> sleep;
    Job job;
    pthread_t thread;
    const void* module;  // The thread runs the code of this copy of the runtime.
  };

  // Only this thread, unless it is 0, may post jobs, start or stop threads, and use the next two
  // fields.
  alignas(kLinePair) std::atomic<pthread_t> holder;
  int32_t threads;
  int32_t most_workers;  // Threads were started for this many, as far as there were cores.

  alignas(kLinePair) std::atomic<uint32_t> alarm;  // All threads sleep on this futex.
  std::atomic<bool> resting;
  // Each entry is 1 more than the core where a lane last ran, or 0 if the lane is asleep.
  std::atomic<int16_t> core[kMaxLanes];

  Lane lanes[kMaxLanes];
};

#pragma GCC visibility push(hidden)

// Returns the process's pool, which is made on first use, or null if there is no memory for it.
extern "C" Pool* HoneV1FindPool();

#pragma GCC visibility pop

}  // namespace hone
