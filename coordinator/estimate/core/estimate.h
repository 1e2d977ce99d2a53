#pragma once

#include <vector>

namespace hone {

// The analytic model's prediction for a plan.
struct Estimate {
  // This is good for ordering the plans of one workload, but is only roughly a time.
  double seconds = 0;
  // These are the quantities behind the prediction, as inputs to a learned model. All plans for one
  // kind of device have the same number of them, with the same meanings, whatever their workloads.
  std::vector<float> features;
};

}  // namespace hone
