#include "common/runtime/pool.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <ctime>

#include "common/runtime/runtime.h"

namespace hone {
namespace {

using Progress = Pool::Progress;
using Sleep = Pool::Sleep;
constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr auto kAcquire = std::memory_order_acquire;
constexpr auto kRelease = std::memory_order_release;

// A spinning thread offers its core to others after this many pauses, some tens of microseconds.
constexpr int kPausesPerYield = 1024;
constexpr int64_t kIdleSpinNanoseconds = 1'000'000;
constexpr int64_t kWaitSpinNanoseconds = 10'000'000;

// This variable's address also tells this copy of the runtime from the others.
bool started_threads = false;

int64_t Nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// Spins until `done` holds, and returns true. Returns false once `keep_spinning`, which is given
// the nanoseconds spent, says no.
template <typename Done, typename KeepSpinning>
bool Spin(Done done, KeepSpinning keep_spinning) {
  for (int64_t start = 0;; sched_yield()) {
    for (int i = 0; i < kPausesPerYield; ++i) {
      if (done()) return true;
      _mm_pause();
    }
    const int64_t now = Nanoseconds();
    if (start == 0) start = now;
    if (!keep_spinning(now - start)) return false;
  }
}

// Spins at first and then sleeps, since a yield gives nothing to a thread of lower priority.
template <typename Done>
void WaitUntil(Done done) {
  if (Spin(done, [](int64_t spent) { return spent < kWaitSpinNanoseconds; })) return;
  const timespec pause = {.tv_sec = 0, .tv_nsec = 20'000};
  while (!done()) clock_nanosleep(CLOCK_MONOTONIC, 0, &pause, nullptr);
}

bool TryHold(Pool& pool) {
  pthread_t nobody = 0;
  return pool.holder.compare_exchange_strong(nobody, pthread_self(), kAcquire);
}

void RunLane(const Pool::Job& job, int lane) {
  for (int32_t worker = lane; worker < job.workers; worker += job.lanes) {
    job.task(job.closure, worker);
  }
}

int NoteCore(Pool& pool, int lane) {
  const auto core = static_cast<int16_t>(sched_getcpu() + 1);
  if (pool.core[lane].load(kRelaxed) != core) pool.core[lane].store(core, kRelaxed);
  return core;
}

// Linux often wakes a thread on its waker's core, and is slow to part two that keep yielding. So a
// thread that shares a core with an earlier lane moves itself, and then takes its whole mask back.
void LeaveSharedCore(Pool& pool, int lane) {
  const int core = NoteCore(pool, lane);
  if (std::none_of(pool.core, pool.core + lane,
                   [&](const auto& other) { return other.load(kRelaxed) == core; })) {
    return;
  }
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t vacant = allowed;
  for (const auto& entry : pool.core) {
    if (const int taken = entry.load(kRelaxed); taken > 0) CPU_CLR(taken - 1, &vacant);
  }
  if (sched_setaffinity(0, sizeof(vacant), &vacant) != 0) return;
  sched_setaffinity(0, sizeof(allowed), &allowed);
  NoteCore(pool, lane);
}

uint32_t AlarmBit(int lane) { return 1U << (lane % 32); }

void SleepUntilPosted(Pool& pool, int index) {
  Pool::Lane& lane = pool.lanes[index];
  const uint32_t alarm = pool.alarm.load();
  pool.core[index].store(0, kRelaxed);
  lane.sleep.store(Sleep::kAsleep);
  if (lane.progress.load() == Progress::kIdle) {
    syscall(SYS_futex, &pool.alarm, FUTEX_WAIT_BITSET_PRIVATE, alarm, nullptr, nullptr,
            AlarmBit(index));
  }
  lane.sleep.store(Sleep::kAwake);
}

// Gives the threads of the first `lanes` their next step, and wakes sleepers with one system call.
void Post(Pool& pool, int lanes, Progress progress, const Pool::Job& job) {
  for (int i = 1; i < lanes; ++i) {
    pool.lanes[i].job = job;
    pool.lanes[i].progress.store(progress, kRelease);
  }
  _mm_mfence();  // Either a thread sees its step, or we see that it sleeps.
  uint32_t sleepers = 0;
  for (int i = 1; i < lanes; ++i) {
    Sleep sleep = pool.lanes[i].sleep.load(kRelaxed);
    if (sleep == Sleep::kAsleep &&
        pool.lanes[i].sleep.compare_exchange_strong(sleep, Sleep::kWoken)) {
      sleepers |= AlarmBit(i);
    }
  }
  if (sleepers == 0) return;
  ++pool.alarm;
  syscall(SYS_futex, &pool.alarm, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, nullptr, nullptr, sleepers);
}

bool Claim(Pool::Lane& lane, Progress next) {
  Progress posted = Progress::kPosted;
  return lane.progress.load(kRelaxed) == posted &&
         lane.progress.compare_exchange_strong(posted, next, kAcquire);
}

void* Serve(void* own_lane) {
  Pool& pool = *HoneV1FindPool();
  auto& lane = *static_cast<Pool::Lane*>(own_lane);
  const auto index = static_cast<int>(&lane - pool.lanes);
  while (lane.progress.load(kAcquire) != Progress::kStop) {
    LeaveSharedCore(pool, index);
    const bool called = Spin([&] { return lane.progress.load(kRelaxed) != Progress::kIdle; },
                             [&](int64_t spent) {
                               LeaveSharedCore(pool, index);
                               return spent < kIdleSpinNanoseconds && !pool.resting.load(kRelaxed);
                             });
    if (!called) {
      SleepUntilPosted(pool, index);
    } else if (Claim(lane, Progress::kRunning)) {
      if (_mm_getcsr() != lane.job.float_mode) _mm_setcsr(lane.job.float_mode);
      RunLane(lane.job, index);
      lane.progress.store(Progress::kIdle, kRelease);
    }
  }
  return nullptr;
}

void StartThreads(Pool& pool, int32_t workers) {
  pool.most_workers = std::max(pool.most_workers, workers);
  if (workers <= pool.threads + 1) return;
  const int lanes = std::min({workers, HoneV1UsableCores(), int{Pool::kMaxLanes}});

  // The program's signals are for its own threads. Faults must still reach its handlers.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS, SIGTRAP, SIGPROF}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  while (pool.threads + 1 < lanes) {
    Pool::Lane& lane = pool.lanes[pool.threads + 1];
    lane.progress = Progress::kIdle;
    lane.module = &started_threads;
    if (pthread_create(&lane.thread, nullptr, Serve, &lane) != 0) break;
    pthread_setname_np(lane.thread, "hone");
    started_threads = true;
    ++pool.threads;
    // Once it has a core, it has made the system calls that only a starting thread makes.
    WaitUntil([&] { return pool.core[pool.threads] != 0 || lane.sleep != Sleep::kAwake; });
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

// Threads must not outlive their code. Another library's next call starts new ones.
[[gnu::destructor]] void StopOwnThreads() {
  if (!started_threads) return;
  Pool& pool = *HoneV1FindPool();
  if (pool.holder == pthread_self()) return;  // A signal handler called exit during a kernel.
  WaitUntil([&] { return TryHold(pool); });
  if (std::any_of(pool.lanes + 1, pool.lanes + 1 + pool.threads,
                  [](const Pool::Lane& lane) { return lane.module == &started_threads; })) {
    Post(pool, pool.threads + 1, Progress::kStop, {});
    for (; pool.threads > 0; --pool.threads) {
      pthread_join(pool.lanes[pool.threads].thread, nullptr);
      pool.core[pool.threads] = 0;
    }
    pool.most_workers = 0;
  }
  pool.holder.store(0, kRelease);
}

void RunJob(Pool& pool, const Pool::Job& job) {
  const int core = NoteCore(pool, 0);
  if (pool.resting.load(kRelaxed)) pool.resting.store(false, kRelaxed);
  Post(pool, job.lanes, Progress::kPosted, job);
  RunLane(job, 0);
  bool crowded = false;
  for (int i = 1; i < job.lanes; ++i) {
    if (!Claim(pool.lanes[i], Progress::kIdle)) continue;
    RunLane(job, i);
    crowded |=
        pool.lanes[i].sleep.load(kRelaxed) == Sleep::kWoken || pool.core[i].load(kRelaxed) == core;
  }
  for (int i = 1; i < job.lanes; ++i) {
    WaitUntil([&] { return pool.lanes[i].progress.load(kAcquire) == Progress::kIdle; });
  }
  if (crowded) sched_yield();  // A late thread may be queued behind us, and must run to move away.
}

}  // namespace
}  // namespace hone

HONE_RUNTIME_DEFINITION void HoneV1ParallelFor(void (*task)(void* closure, int32_t worker),
                                               void* closure, int32_t workers) {
  hone::Pool::Job job = {
      .task = task, .closure = closure, .workers = workers, .lanes = 1, .float_mode = _mm_getcsr()};
  hone::Pool* pool = workers > 1 ? hone::HoneV1FindPool() : nullptr;
  if (pool == nullptr || !hone::TryHold(*pool)) {
    hone::RunLane(job, 0);
    return;
  }
  if (workers > pool->most_workers) hone::StartThreads(*pool, workers);
  job.lanes = std::min(workers, pool->threads + 1);
  hone::RunJob(*pool, job);
  pool->holder.store(0, hone::kRelease);
}

HONE_RUNTIME_DEFINITION void HoneV1ReserveThreads(int32_t workers) {
  hone::Pool* pool = hone::HoneV1FindPool();
  if (pool == nullptr || workers <= 1) return;
  hone::WaitUntil([&] { return hone::TryHold(*pool); });
  hone::StartThreads(*pool, workers);
  pool->holder.store(0, hone::kRelease);
}

HONE_RUNTIME_DEFINITION void HoneV1Rest() {
  if (hone::Pool* pool = hone::HoneV1FindPool()) pool->resting = true;
}
