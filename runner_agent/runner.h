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
#include "runner_agent/device/backend.h"
#include "runner_agent/evaluator.h"

namespace hone {

struct BatchEntry {
  std::string id;
  KernelPtr kernel;  // This is null in a batch's incumbent if there is none.
  Purpose purpose = Purpose::kTrial;
};

// A batch is a list of kernels of one workload, to be checked and timed in order.
struct Batch {
  Workload workload;
  Target target;
  uint64_t seed = 0;
  TrialOptions options;
  BatchEntry baseline;
  BatchEntry incumbent;
  std::vector<BatchEntry> candidates;
  // Once the batch has taken this long, no candidate but its first is started.
  absl::Duration time_limit = absl::InfiniteDuration();
  int64_t reference_work_limit = 0;      // This is as `work_limit` of Evaluator::Create.
  std::shared_ptr<const RealData> real;  // It is null if all data is drawn.
  std::string real_digest;
  bool is_whole_model = false;  // If so, its one candidate is only timed.
};

// Returns the total size of a workload's inputs, constants and outputs, at its main point.
int64_t ArgumentBytes(const Workload& workload);

struct TrialResult {
  std::string id;
  absl::StatusOr<Timing> timing;       // An error is a KernelFailure.
  std::string reference_id;            // Timing::ratio is relative to this kernel.
  std::optional<DeviceLimits> limits;  // These are set for a winner, and for Purpose::kMeasure.
};

// Runs batches on one device, taking turns with the host's other work. It keeps the evaluators of
// the last few workloads until memory is short or it has been idle for a minute.
class Runner {
 public:
  using Report = std::function<void(const TrialResult&)>;

  explicit Runner(std::unique_ptr<Backend> backend);
  ~Runner();

  // Reports each candidate in order. An incumbent that fails is reported and dropped; a baseline
  // that fails is reported and ends the batch. Cancellation ends the batch with OK, and the
  // unfinished trial is not reported. Returns InvalidArgument if the workload is too large for
  // memory or has no usable test data.
  absl::Status Run(const Batch& batch, const Report& report);

 private:
  struct CachedEvaluator {
    std::string key;
    std::unique_ptr<Evaluator> evaluator;
  };
  struct BatchState;

  absl::StatusOr<Evaluator*> EvaluatorFor(const Batch& batch);
  absl::Status RunWhileLocked(const Batch& batch, Evaluator& evaluator, BatchState& state);
  absl::StatusOr<TrialResult> RunWholeModel(const Batch& batch);
  const DeviceLimits& LimitsFor(const Batch& batch);

  std::unique_ptr<Backend> backend_;
  std::mutex mutex_;                  // It is held throughout a batch.
  std::list<CachedEvaluator> cache_;  // The most recently used comes first.
  // The key is the target, and the arguments' size rounded down to a power of two.
  std::map<std::pair<std::string, uint64_t>, DeviceLimits> limits_;
  RetimingBudget retiming_budget_;
  bool used_lately_ = false;
  absl::Duration lock_timeout_ = CoreLock::kTimeout;
  absl::Notification ended_;
  std::thread evictor_;
};

}  // namespace hone
