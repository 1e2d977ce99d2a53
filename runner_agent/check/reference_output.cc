#include "runner_agent/check/reference_output.h"

#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "common/workload/user_kernel.h"

namespace hone {

// Beside a formula, the tolerance only has to allow for a few roundings that the formula does not
// say, as of a fused multiply-add. Without one, it also has to allow for long sums in any order.
double UserTolerance(const Workload& workload, const Tensor& output) {
  if (!workload.user_kernel) return 0;
  if (workload.user_kernel->tolerance) return *workload.user_kernel->tolerance;
  const bool has_formula = !output.lacks_formula();
  switch (output.type) {
    case Type::kF16:
      return has_formula ? 2e-3 : 4e-3;
    case Type::kBF16:
      return has_formula ? 2e-2 : 4e-2;
    case Type::kF32:
      return has_formula ? 2e-6 : 1e-4;
    case Type::kF64:
      return has_formula ? 4e-15 : 1e-10;
    default:
      return 0;
  }
}

ReferenceOutput::ReferenceOutput(const Tensor& tensor, const void* data, double tolerance) {
  const int64_t elements = tensor.elements();
  int64_t finite = 0;
  double largest = 0;
  for (int64_t i = 0; i < elements; ++i) {
    const double value = tensor.type == Type::kF32 ? static_cast<const float*>(data)[i]
                                                   : LoadScalar(data, tensor.type, i).AsDouble();
    if (!std::isfinite(value)) continue;
    ++finite;
    // Kernels often mark "none" with their type's largest number, which would excuse any error.
    if (!IsFloat(tensor.type) || std::abs(value) < FormatOf(tensor.type).largest) {
      largest = std::max(largest, std::abs(value));
    }
  }
  finite_share_ = static_cast<double>(finite) / static_cast<double>(elements);
  allowed_ = IsFloat(tensor.type) ? tolerance * largest : 0;
  values_ = BaselineOutput::Of(tensor, data, {.absolute = allowed_, .scale = largest + 1e-300},
                               /*most_bytes_to_copy=*/std::numeric_limits<int64_t>::max());
}

std::optional<int64_t> ReferenceOutput::WorstElement(const void* data) const {
  const std::vector<Mismatch> mismatches = values_->Compare(data);
  return mismatches.empty() ? std::nullopt : std::optional(mismatches.front().first);
}

std::string ReferenceOutput::TextAt(int64_t element) const {
  const std::string value = values_->At(element).value_or(Scalar{}).ToString();
  return allowed_ > 0 ? absl::StrFormat("%s, within %.3g", value, allowed_) : value;
}

}  // namespace hone
