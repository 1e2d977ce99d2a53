#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "runner_agent/backend.h"
#include "runner_agent/check/examiner.h"
#include "runner_agent/timing/timer.h"

namespace hone {

enum class Purpose : uint8_t {
  kTrial,    // Time it briefly. Only a winner gets the strictest checks.
  kMeasure,  // All checks, and a long and steady timing.
  kCheck,    // All checks. It challenges nobody, and is timed only if the options ask for that.
  kCompare,  // As a trial, but its alternation with the incumbent has no early verdict.
};

// Zero leaves a choice to the runner.
struct TrialOptions {
  int repeats = 0;
  double min_seconds = 0;
  absl::Duration call_limit;
  std::function<bool()> cancelled = [] { return false; };
};

// Checks and times kernels of one workload on one target, and keeps what the trials share: the test
// data, the baseline's outputs and the incumbent. An error that is a KernelFailure is that kernel's
// outcome, and the workbench goes on. The caller holds the device for all but Create.
class Workbench {
 public:
  // The memory that one takes, with two kernels like `baseline`.
  static int64_t BytesFor(const Workload& workload, const Kernel& baseline);

  // Draws the test data. InvalidArgument if no data gives finite outputs.
  static absl::StatusOr<std::unique_ptr<Workbench>> Create(const Backend& backend,
                                                           Workload workload, const Target& target,
                                                           uint64_t seed);

  // Checks the kernel that the others are compared with. It must succeed before the calls below.
  absl::Status SetBaseline(const KernelPtr& kernel);

  // Not OK once the baseline has been found wrong, which another kernel's trial can do.
  absl::Status BaselineStatus() const;

  // Checks the kernel that the others are timed against. With null or a failure there is none.
  absl::Status SetIncumbent(const KernelPtr& kernel, const TrialOptions& options);

  // A kernel that `wins` has passed all checks and beaten any incumbent, and is the incumbent now.
  absl::StatusOr<Timing> Try(const KernelPtr& kernel, Purpose purpose, const TrialOptions& options,
                             RetimingBudget& budget);

  void Rest() { sandbox_->Rest(); }

 private:
  Workbench(const Backend& backend, Workload workload, CacheMode cache,
            std::unique_ptr<Sandbox> sandbox);

  Examiner& ExaminerOf(DataSet set) { return *examiners_[static_cast<size_t>(set)]; }
  absl::Duration CallLimit(const TrialOptions& options) const;
  absl::Status Assign(Slot slot, const KernelPtr& kernel);
  // Calls a kernel on an examiner's data.
  absl::StatusOr<Sample> Call(Slot slot, Examiner& examiner, absl::Duration limit);
  absl::StatusOr<Sample> CallAndCheck(Slot slot, Examiner& examiner, absl::Duration limit);
  absl::StatusOr<Sample> CheckCandidate(const KernelPtr& kernel, absl::Duration limit);
  absl::StatusOr<Timing> TimeCandidate(const Sample& call, Purpose purpose,
                                       const TimingOptions& options);

  const Backend& backend_;
  Workload workload_;
  CacheMode cache_;
  std::unique_ptr<Sandbox> sandbox_;
  // There is one for each DataSet, and then those of huge and tiny data, which use kExtreme too.
  std::vector<std::unique_ptr<Examiner>> examiners_;
  const Examiner* in_extreme_set_ = nullptr;  // The one whose data that set holds now.
  std::array<int64_t, 2> slot_bytes_ = {};
  KernelPtr baseline_;
  Sample baseline_call_ = {};
  KernelPtr incumbent_;
  double incumbent_seconds_ = 0;
};

// The refusal of `what`, which needs more memory than there is.
std::string TooLargeText(std::string_view what, int64_t needed_bytes, int64_t available_bytes);

}  // namespace hone
