#include "runner_agent/check/variant_checker.h"

#include "common/base/status.h"

namespace hone {

absl::Status VariantChecker::Check(const OutputChecker& original, const KernelPtr& kernel) {
  Baseline& baseline = baselines_[&original];
  if (baseline.checker == nullptr) {
    std::unique_ptr<OutputChecker> checker = original.ForVariant(variant_);
    HONE_RETURN_IF_ERROR(checker->AdoptBaseline());
    if (original.set() == DataSet::kRandom) HONE_RETURN_IF_ERROR(checker->CheckEquals(original));
    baseline = {kernel, std::move(checker)};
    return absl::OkStatus();
  }
  absl::Status status = baseline.checker->Check();
  if (baseline.checker->baseline_status().ok()) return status;
  wrong_baselines_.emplace_back(baseline.kernel, baseline.checker->baseline_status());
  baseline = {};
  return status.ok() ? Check(original, kernel) : status;
}

absl::Status VariantChecker::LaterVerdict(const Kernel& kernel) const {
  for (const auto& [wrong, status] : wrong_baselines_) {
    if (*wrong == kernel) return status;
  }
  return absl::OkStatus();
}

}  // namespace hone
