#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runner_agent/device/backend.h"

namespace hone {

// Bounds the time that is spent on repeating disturbed timings, so that tuning makes progress under
// a load that never ends. Repeats may take half a second in a row, and a fifth of the time overall.
class RetimingBudget {
 public:
  bool Allows(absl::Time now) const { return paid_off_at_ < now + absl::Seconds(2); }
  void Spend(absl::Time start, absl::Time end) {
    paid_off_at_ = std::max(paid_off_at_, start) + 5 * (end - start);
  }

 private:
  absl::Time paid_off_at_;
};

struct TimingOptions {
  int repeats = 0;         // A candidate that is not clearly slower gets this many samples,
  double min_seconds = 0;  // and they take at least this long.
  absl::Duration call_limit;
  std::function<bool()> cancelled;   // Once this holds, timing ends with a Cancelled status.
  RetimingBudget* budget = nullptr;  // Without one, no timing is repeated.
};

struct Timing {
  std::vector<double> samples;  // These are the candidate's seconds per call.
  double ratio = 0;  // This is its time over the reference's, or 0 if it was timed alone.
  double reference_seconds = 0;
  bool wins = false;
  bool disturbed = false;
  // If it was timed across a range, this has a time for each TimedPoint, or 0 for one left out.
  std::vector<double> at_points;
};

// Each function below repeats a disturbed timing while the budget allows. If every attempt is
// disturbed, it returns the one that lost least, marked as `disturbed`.

// Times a sandbox's candidate and reference in alternation, for as long as it takes to tell which
// is faster. `candidate_call` and `reference_seconds` are of recent single calls, and the first may
// become the candidate's only sample.
absl::StatusOr<Timing> TimeAgainstReference(Sandbox& sandbox, const TimingOptions& options,
                                            const Sample& candidate_call, double reference_seconds,
                                            CacheMode cache);

// Does the same with no early decision, for a ratio that is accurate whichever kernel is faster.
absl::StatusOr<Timing> CompareWithReference(Sandbox& sandbox, const TimingOptions& options,
                                            const Sample& candidate_call, double reference_seconds,
                                            CacheMode cache);

// Times a sandbox's candidate in a tight loop, as a user's program would, for about `seconds`.
absl::StatusOr<Timing> TimeAlone(Sandbox& sandbox, const TimingOptions& options,
                                 double candidate_seconds, double seconds);

}  // namespace hone
