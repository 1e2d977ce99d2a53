#pragma once

#include <vector>

namespace hone {

// What the analytic model expects of a plan.
struct Estimate {
  double seconds = 0;  // Good for ordering plans of one workload; only roughly a time.
  // The quantities behind it, for a learned model. Every plan for one device has the same number,
  // with the same meanings, whatever its workload.
  std::vector<float> features;
};

}  // namespace hone
