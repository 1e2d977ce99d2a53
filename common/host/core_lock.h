#pragma once

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/host/cores.h"
#include "common/host/descriptor.h"

namespace hone {

// Lets all of hone's processes on one host, whoever runs them, take turns on its cores. Timing
// holds its cores alone, and other busy work shares them. Turns alternate, so neither side starves:
// a waiting timer stops new work from starting, and all work that waited goes before the next
// timer.
//
// A lock is held until it is destroyed or its process dies. Threads exclude each other as processes
// do, so a thread must not ask for one lock while it holds another. Taking a free lock costs a few
// microseconds; take one for each build or training round, and never hold one while idle.
//
// The locks are byte ranges of one file in /dev/shm, or in the folder that HONE_LOCK_DIR names.
class CoreLock {
 public:
  static constexpr absl::Duration kTimeout = absl::Seconds(10);

  // Returns an error if the lock file cannot be opened. No lock is then held, and none waits.
  static absl::Status CheckFile();

  // A holder may be frozen, so both return after `timeout` in any case, or once the time that a
  // holder announced has passed if that is later. The caller then goes ahead without the lock. They
  // also return within a second once the thread is interrupted (common/base/interruption.h).
  [[nodiscard]] static CoreLock ForWork(Cores cores = AllowedCores(),
                                        absl::Duration timeout = kTimeout);
  [[nodiscard]] static CoreLock ForTiming(Cores cores, absl::Duration timeout = kTimeout);

  CoreLock(CoreLock&&) = default;
  CoreLock& operator=(CoreLock&&) = delete;
  ~CoreLock();

  // Asks those who wait not to time out for `duration` from now.
  void Announce(absl::Duration duration);

  // Returns whether this lock is held, and nobody who timed out is using its cores now.
  bool Undisturbed() const;

 private:
  CoreLock(Cores cores, absl::Duration timeout, bool timing);

  Cores cores_;
  Descriptor file_;
  bool held_ = false;
};

}  // namespace hone
