#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runner_agent/check/baseline_output.h"

namespace hone {

// Returns how far an element of a user's own kernel may be off, as a share of the output's largest
// value. For an output with a formula, that is beyond the interpreter's bounds.
double UserTolerance(const Workload& workload, const Tensor& output);

// Holds the right values of an output that has no formula. They are what the user's kernel gave at
// its knobs' initial values.
class ReferenceOutput {
 public:
  ReferenceOutput(const Tensor& tensor, const void* data, double tolerance);

  double finite_share() const { return finite_share_; }

  // Returns the element of `data` that is furthest off, if any is beyond the tolerance.
  std::optional<int64_t> WorstElement(const void* data) const;
  // Returns text such as "1.5, within 0.001".
  std::string TextAt(int64_t element) const;

 private:
  double finite_share_ = 1;
  double allowed_ = 0;
  std::unique_ptr<BaselineOutput> values_;
};

}  // namespace hone
