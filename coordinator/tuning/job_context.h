#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/request/clock.h"
#include "coordinator/request/planner.h"
#include "coordinator/store/store.h"

namespace hone {

// Progress.end_reason has these values among others.
inline constexpr const char* kFailedReason = "failed";
inline constexpr const char* kTrialsAreDoneReason = "all trials are done";

// A running job, as the work for one of its targets sees it. A `part` is a position in the job's
// progress. Calls may overlap.
class JobHandle {
 public:
  virtual ~JobHandle() = default;

  virtual const std::string& id() const = 0;
  virtual const v1::SubmitJobRequest& request() const = 0;

  // Returns Cancelled once the job is cancelled, and Aborted once its coordinator is stopping.
  virtual absl::Status stop_status() const = 0;

  // Repeats `step` for as long as the store is unavailable and the coordinator is not stopping. A
  // private coordinator gives up after a while, since somebody is waiting for its command.
  virtual absl::Status Persist(absl::FunctionRef<absl::Status()> step) = 0;

  // Returns what was last published.
  virtual v1::Progress progress(int part) const = 0;
  // Shows `progress` to the job's watchers. Every trial that it counts must be stored already.
  virtual void Publish(int part, const v1::Progress& progress) = 0;
  // Stores `progress`, and then publishes it.
  virtual absl::Status Save(int part, const v1::Progress& progress) = 0;
};

// What a job's work for one target runs on, once the target has workers.
struct JobContext {
  JobHandle& job;
  Store& store;
  const Planner& planner;
  const Clock& clock;
  WorkQueue& queue;
  Target target;
};

}  // namespace hone
