#pragma once

#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "absl/time/time.h"
#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/request/clock.h"
#include "coordinator/request/planner.h"

namespace hone {

// Keeps the dispatcher's view of its runners' health. Each runner checks and times one small kernel
// when it joins, then once a period, and sooner while it is unhealthy. The kernel takes a trial's
// way through a builder, so any kind of device can be calibrated. Calls may overlap.
class Calibrator {
 public:
  Calibrator(Dispatcher& dispatcher, const Planner& planner, const Clock& clock,
             absl::Duration period)
      : dispatcher_(dispatcher), planner_(planner), clock_(clock), period_(period) {}

  // Starts to calibrate all runners of this worker's target, and goes on until the dispatcher is
  // stopped. Stop the dispatcher before the calibrator is destroyed.
  void Notice(const v1::WorkerInfo& worker);

 private:
  Dispatcher& dispatcher_;
  const Planner& planner_;
  const Clock& clock_;
  const absl::Duration period_;

  std::mutex mutex_;
  std::map<std::string, std::jthread> threads_;  // There is one for each target.
};

}  // namespace hone
