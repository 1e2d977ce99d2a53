#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runner_agent/check/output_checker.h"
#include "runner_agent/check/range_checker.h"
#include "runner_agent/check/variant_checker.h"
#include "runner_agent/device/backend.h"
#include "runner_agent/timing/timer.h"

namespace hone {

enum class Purpose : uint8_t {
  kTrial,    // The kernel is timed briefly, and gets the strictest checks only if it wins.
  kMeasure,  // It gets all checks, and a long and steady timing.
  kCheck,    // It gets all checks, cannot win, and is timed only if the options ask for that.
  kCompare,  // It is a trial whose alternation with the incumbent has no early decision.
};

// A field that is zero leaves the choice to the runner.
struct TrialOptions {
  int repeats = 0;
  double min_seconds = 0;
  absl::Duration call_limit;
  std::function<bool()> cancelled = [] { return false; };
};

// Checks and times kernels of one workload on one target. It keeps what their trials share: the
// test data, the outputs of the baseline (the default schedule's kernel) and the incumbent (the
// fastest kernel so far). A KernelFailure is that kernel's outcome, and the evaluator stays usable.
// The caller must hold the device for all calls but Create.
class Evaluator {
 public:
  // Returns the memory that an evaluator needs, with two kernels like `baseline`.
  static int64_t BytesFor(const Workload& workload, const Kernel& baseline);

  // Draws the test data. Returns InvalidArgument if no data gives finite outputs, or if
  // `work_limit` is above 0 and the interpreter would have to evaluate more terms than that for one
  // data set. `real` takes the place of drawn data when kernels are timed, and may be null.
  static absl::StatusOr<std::unique_ptr<Evaluator>> Create(
      const Backend& backend, Workload workload, const Target& target, uint64_t seed,
      int64_t work_limit, std::shared_ptr<const RealData> real = nullptr);

  // Checks the kernel that the others are compared with. It must succeed before the calls below.
  absl::Status SetBaseline(const KernelPtr& kernel, const TrialOptions& options);

  // Returns an error once the baseline has been found wrong, which another kernel's trial can do.
  absl::Status BaselineStatus() const;

  // Checks the kernel that the others are timed against. If it is null or fails, there is none.
  absl::Status SetIncumbent(const KernelPtr& kernel, const TrialOptions& options);

  // Checks and times a kernel. One that `wins` has passed all checks and beaten any incumbent, and
  // is the incumbent from then on.
  absl::StatusOr<Timing> Try(const KernelPtr& kernel, Purpose purpose, const TrialOptions& options,
                             RetimingBudget& budget);

  void Rest();

 private:
  Evaluator(const Backend& backend, Workload workload, CacheMode cache);

  // Returns the recipes that DataSet::kRandom may be drawn by.
  std::vector<Recipe> RandomRecipes() const;
  // Makes a checker for each set of data. The timed one is drawn by the first usable recipe.
  absl::Status DrawData(const std::vector<Recipe>& recipes);
  // Finds data on which the user's kernel in the candidate's slot can serve as the reference.
  absl::Status DrawDataForReference(absl::Duration limit);

  OutputChecker& CheckerOf(DataSet set) { return *checkers_[static_cast<size_t>(set)]; }
  absl::Duration CallLimit(const TrialOptions& options) const;
  absl::Status Assign(Slot slot, const KernelPtr& kernel);
  // Calls a kernel on a checker's data.
  absl::StatusOr<Sample> Call(Slot slot, OutputChecker& checker, absl::Duration limit);
  absl::StatusOr<VariantChecker*> CheckerOf(const Rewrites& rewrites);
  // `kernel` must be the one in the slot.
  absl::StatusOr<Sample> CallAndCheck(Slot slot, const KernelPtr& kernel, OutputChecker& checker,
                                      absl::Duration limit);
  absl::StatusOr<Sample> CheckCandidate(const KernelPtr& kernel, absl::Duration limit);
  absl::StatusOr<Timing> TimeCandidate(const Sample& call, Purpose purpose,
                                       const TimingOptions& options);
  // Times a kernel at the other points of the range, and decides whether it wins over all. Unless
  // `everywhere` is set, one that cannot win is timed only in the buckets.
  absl::Status TimeAcrossRange(const KernelPtr& kernel, bool everywhere, Timing& timing);

  const Backend& backend_;
  Workload ranged_;
  Workload workload_;                    // This is `ranged_` at its main point.
  std::unique_ptr<RangeChecker> range_;  // It is null unless there are sizes.
  CacheMode cache_;
  Subnormals subnormals_ = Subnormals::kKept;
  RandomBits seeds_{0};
  int64_t work_limit_ = 0;
  std::shared_ptr<const RealData> real_;
  std::unique_ptr<Sandbox> sandbox_;
  // There is one for each DataSet, and then those of huge and tiny data, which use kExtreme too.
  std::vector<std::unique_ptr<OutputChecker>> checkers_;
  std::list<std::pair<Rewrites, VariantChecker>> variants_;  // The last to be used comes first.
  const OutputChecker* in_extreme_set_ = nullptr;  // That set now holds this checker's data.
  std::array<int64_t, 2> slot_bytes_ = {};
  KernelPtr baseline_;
  Sample baseline_call_ = {};
  KernelPtr incumbent_;
  double incumbent_seconds_ = 0;
};

// Returns the message that refuses `what`, which needs more memory than there is.
std::string TooLargeText(std::string_view what, int64_t needed_bytes, int64_t available_bytes);

}  // namespace hone
