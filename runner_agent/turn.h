#pragma once

#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "common/host/core_lock.h"

namespace hone {

// Holds a core lock for work of any length: others wait for as long as this process shows life.
class Turn {
 public:
  explicit Turn(CoreLock lock)
      : lock_(std::move(lock)), undisturbed_at_start_(lock_.Undisturbed()), announcer_([this] {
          while (!ended_.WaitForNotificationWithTimeout(absl::Milliseconds(500))) {
            lock_.Announce(absl::Seconds(5));
          }
        }) {}
  ~Turn() {
    ended_.Notify();
    announcer_.join();
  }

  bool Disturbed() const { return !undisturbed_at_start_ || !lock_.Undisturbed(); }
  absl::Duration Age() const { return absl::Now() - start_; }

 private:
  CoreLock lock_;
  bool undisturbed_at_start_;
  absl::Time start_ = absl::Now();
  absl::Notification ended_;
  std::thread announcer_;
};

}  // namespace hone
