#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "runner_agent/check/output_checker.h"

namespace hone {

// Checks the kernels of a variant whose rounding differs from the workload's. They are held to the
// variant's own bounds, which are as tight as any workload's, on the workload's test data.
//
// The first kernel that passes on a set of data is the baseline of the others. It is checked at a
// sample of points, and wherever it is furthest from the workload's own baseline. On random data,
// the variant itself must also equal the workload at all those points, when both are in f64.
class VariantChecker {
 public:
  explicit VariantChecker(Workload variant) : variant_(std::move(variant)) {}

  // Checks the outputs of the sandbox's last call, which was of `kernel` on the data of `original`.
  absl::Status Check(const OutputChecker& original, const KernelPtr& kernel);

  // Returns an error if `kernel` passed, and a later kernel has shown that it is wrong.
  absl::Status LaterVerdict(const Kernel& kernel) const;

 private:
  struct Baseline {
    KernelPtr kernel;
    std::unique_ptr<OutputChecker> checker;
  };

  Workload variant_;
  std::map<const OutputChecker*, Baseline> baselines_;
  std::vector<std::pair<KernelPtr, absl::Status>> wrong_baselines_;
};

}  // namespace hone
