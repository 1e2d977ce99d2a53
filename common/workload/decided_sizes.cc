#include "common/workload/decided_sizes.h"

#include <algorithm>

#include "common/workload/dependence.h"
#include "common/workload/recurrence.h"
#include "common/workload/sizes.h"

namespace hone {

std::span<const Size> GivenSizes(std::span<const Size> sizes) {
  const auto is_decided = [](const Size& size) { return size.decided_by.has_value(); };
  return {sizes.begin(), std::ranges::find_if(sizes, is_decided)};
}

bool HasDecidedSizes(const Workload& workload) {
  return GivenSizes(workload.sizes).size() < workload.sizes.size();
}

std::vector<int> DecidedSizesIn(const Index& length, std::span<const Size> sizes) {
  std::vector<int> decided;
  length.SubstituteSizes([&](int size) {
    if (sizes[size].decided_by) decided.push_back(size);
    return std::nullopt;
  });
  return decided;
}

bool HasDecidedShape(const Tensor& tensor, std::span<const Size> sizes) {
  return std::ranges::any_of(
      tensor.lengths, [&](const Index& length) { return !DecidedSizesIn(length, sizes).empty(); });
}

Tensor WithRoom(Tensor tensor, std::span<const Size> sizes) {
  std::vector<Axis> axes = tensor.Axes();
  for (Axis& axis : axes) {
    if (!DecidedSizesIn(axis.Length(), sizes).empty()) axis.length.reset();
  }
  tensor.SetShape(axes);
  return tensor;
}

std::vector<int> PhasesOf(const Workload& workload) {
  std::vector<int> phases(workload.tensors.size());
  if (!HasDecidedSizes(workload)) return phases;
  for (TensorId first = 0, end = 0; first < std::ssize(phases); first = end) {
    const std::optional<Recurrence> recurrence = RecurrenceOf(workload, first);
    end = recurrence ? recurrence->end : first + 1;
    int phase = 0;
    for (TensorId id = first; id < end && workload.tensors[id].stage; ++id) {
      const Tensor& tensor = workload.tensors[id];
      for (const TensorId source : SourcesOf(*tensor.stage))
        phase = std::max(phase, phases[source]);
      for (const int size : UsedSizes({.tensors = {tensor}})) {
        const std::optional<TensorId> count = workload.sizes[size].decided_by;
        if (count) phase = std::max(phase, phases[*count] + 1);
      }
    }
    std::fill(phases.begin() + first, phases.begin() + end, phase);
  }
  return phases;
}

}  // namespace hone
