#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "common/host/core_lock.h"
#include "runner_agent/backend.h"
#include "runner_agent/workbench.h"

namespace hone {

struct Entrant {
  std::string id;
  KernelPtr kernel;  // Null for an incumbent that there is not.
  Purpose purpose = Purpose::kTrial;
};

// Kernels of one workload.
struct Batch {
  Workload workload;
  Target target;
  uint64_t seed = 0;
  TrialOptions options;
  Entrant baseline;
  Entrant incumbent;
  std::vector<Entrant> candidates;
  // Once the batch has taken this long, no candidate but its first is started.
  absl::Duration time_limit = absl::InfiniteDuration();
  bool unchecked = false;  // It is one candidate, a whole model, which is only timed.
};

// Of a workload's inputs, constants and outputs.
int64_t ArgumentBytes(const Workload& workload);

struct TrialResult {
  std::string id;
  absl::StatusOr<Timing> timing;       // An error is a KernelFailure.
  std::string reference_id;            // What Timing::ratio refers to.
  std::optional<DeviceLimits> limits;  // For a winner, and for Purpose::kMeasure.
};

// Does batches on one device, taking turns with the host's other work. It keeps the workbenches of
// the last few workloads until memory is short or it has been idle for a minute.
class Runner {
 public:
  using Report = std::function<void(const TrialResult&)>;

  explicit Runner(std::unique_ptr<Backend> backend);
  ~Runner();

  // Reports each candidate in order, between turns. An incumbent that fails is reported and
  // dropped; a baseline that fails is reported and ends the batch. Cancellation ends it with OK,
  // and nothing is reported of the trial in hand. InvalidArgument if the workload is too large for
  // memory or has no usable test data.
  absl::Status Run(const Batch& batch, const Report& report);

 private:
  struct Kept {
    std::string key;
    std::unique_ptr<Workbench> workbench;
  };
  struct Progress;

  absl::StatusOr<Workbench*> WorkbenchFor(const Batch& batch);
  absl::Status TakeTurn(const Batch& batch, Workbench& workbench, Progress& progress);
  absl::StatusOr<TrialResult> RunUnchecked(const Batch& batch);
  const DeviceLimits& LimitsFor(const Batch& batch);

  std::unique_ptr<Backend> backend_;
  std::mutex mutex_;      // Held throughout a batch.
  std::list<Kept> kept_;  // The last used first.
  // By target, and by the power of two that the arguments' size rounds down to.
  std::map<std::pair<std::string, uint64_t>, DeviceLimits> limits_;
  RetimingBudget retiming_budget_;
  bool used_lately_ = false;
  absl::Duration patience_ = CoreLock::kPatience;
  absl::Notification ended_;
  std::thread janitor_;
};

}  // namespace hone
