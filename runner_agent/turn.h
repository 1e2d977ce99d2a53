#pragma once

#include <optional>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "common/host/core_lock.h"
#include "runner_agent/backend.h"

namespace hone {

// Holds a core lock for work of any length: others wait for as long as this process shows life.
class Turn {
 public:
  explicit Turn(CoreLock lock, std::optional<CoreLock> second = std::nullopt)
      : lock_(std::move(lock)),
        second_(std::move(second)),
        undisturbed_at_start_(lock_.Undisturbed()),
        announcer_([this] {
          while (!ended_.WaitForNotificationWithTimeout(absl::Milliseconds(500))) {
            lock_.Announce(absl::Seconds(5));
            if (second_) second_->Announce(absl::Seconds(5));
          }
        }) {}

  // A GPU is held alone, and the cores that check its outputs are shared like a builder's. Nobody
  // asks for a GPU while holding cores, so the two locks cannot deadlock.
  static Turn ToTime(const Backend& backend, absl::Duration patience) {
    const std::optional<int> own = backend.own_lock();
    if (!own) return Turn(CoreLock::ForTiming(backend.cores(), patience));
    CoreLock device = CoreLock::ForTiming({*own}, patience);
    return Turn(std::move(device), CoreLock::ForWork(backend.cores(), patience));
  }

  ~Turn() {
    ended_.Notify();
    announcer_.join();
  }

  bool Disturbed() const { return !undisturbed_at_start_ || !lock_.Undisturbed(); }
  absl::Duration Age() const { return absl::Now() - start_; }

 private:
  CoreLock lock_;
  std::optional<CoreLock> second_;
  bool undisturbed_at_start_;
  absl::Time start_ = absl::Now();
  absl::Notification ended_;
  std::thread announcer_;
};

}  // namespace hone
