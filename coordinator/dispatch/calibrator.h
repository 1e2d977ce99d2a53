#pragma once

#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "absl/time/time.h"
#include "coordinator/request/environment.h"

namespace hone {

// Keeps the dispatcher's view of its runners' health. Each runner checks and times one small kernel
// when it joins, then once a period, and sooner while it is unwell. The kernel takes a trial's way
// through a builder, so any kind of device can be calibrated. Calls may overlap.
class Calibrator {
 public:
  Calibrator(const Environment& env, absl::Duration period) : env_(env), period_(period) {}

  // Looks after all runners of this one's target, until the dispatcher is stopped. That must come
  // before the calibrator's end.
  void Notice(const v1::WorkerInfo& worker);

 private:
  const Environment& env_;
  const absl::Duration period_;

  std::mutex mutex_;
  std::map<std::string, std::jthread> wards_;  // By target.
};

}  // namespace hone
