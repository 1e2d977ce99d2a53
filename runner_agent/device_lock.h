#pragma once

#include <optional>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "common/host/core_lock.h"
#include "runner_agent/device/backend.h"

namespace hone {

// Holds a device for work of any length. A heartbeat tells those who wait that this process is not
// frozen, so that they do not time out.
class DeviceLock {
 public:
  explicit DeviceLock(CoreLock lock, std::optional<CoreLock> second = std::nullopt)
      : lock_(std::move(lock)),
        second_(std::move(second)),
        undisturbed_at_start_(lock_.Undisturbed()),
        heartbeat_([this] {
          while (!ended_.WaitForNotificationWithTimeout(absl::Milliseconds(500))) {
            lock_.Announce(absl::Seconds(5));
            if (second_) second_->Announce(absl::Seconds(5));
          }
        }) {}

  // Locks the cores of a CPU exclusively. A GPU is locked exclusively, while the cores that check
  // its outputs are shared. Nobody asks for a GPU while holding cores, so this cannot deadlock.
  static DeviceLock ForTiming(const Backend& backend, absl::Duration timeout) {
    const std::optional<int> own = backend.own_lock();
    if (!own) return DeviceLock(CoreLock::ForTiming(backend.cores(), timeout));
    CoreLock device = CoreLock::ForTiming({*own}, timeout);
    return DeviceLock(std::move(device), CoreLock::ForWork(backend.cores(), timeout));
  }

  ~DeviceLock() {
    ended_.Notify();
    heartbeat_.join();
  }

  bool Disturbed() const { return !undisturbed_at_start_ || !lock_.Undisturbed(); }
  absl::Duration Age() const { return absl::Now() - start_; }

 private:
  CoreLock lock_;
  std::optional<CoreLock> second_;
  bool undisturbed_at_start_;
  absl::Time start_ = absl::Now();
  absl::Notification ended_;
  std::thread heartbeat_;
};

}  // namespace hone
