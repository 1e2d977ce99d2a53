#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runner_agent/backend.h"

namespace hone {

struct TimingOptions {
  int repeats = 0;         // The fewest samples of a candidate that is no clear loser.
  double min_seconds = 0;  // The least time to spend on them.
  absl::Duration call_limit;
  std::function<bool()> cancelled;  // Once it holds, timing ends with a Cancelled status.
};

struct Timing {
  std::vector<double> samples;  // The candidate's seconds per call.
  double ratio = 0;             // Its time over the reference's; 0 if it was timed alone.
  double reference_seconds = 0;
  bool wins = false;
};

// Times a sandbox's candidate and reference in alternation, for as long as it takes to tell which
// is faster. The two seconds are of recent single calls, and the candidate's may be its only
// sample.
absl::StatusOr<Timing> TimeAgainstReference(Sandbox& sandbox, const TimingOptions& options,
                                            double candidate_seconds, double reference_seconds,
                                            CacheMode cache);

// Times a sandbox's candidate in a tight loop, as a user's program would, for about `seconds`.
absl::StatusOr<std::vector<double>> TimeAlone(Sandbox& sandbox, const TimingOptions& options,
                                              double candidate_seconds, double seconds);

}  // namespace hone
