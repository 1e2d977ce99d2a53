#include "coordinator/model/partition.h"

#include <map>

#include "common/base/interruption.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/sizes.h"
#include "coordinator/model/passes.h"

namespace hone {

std::vector<ModelCall> Partition(const Workload& model, std::span<const StageLabel> labels,
                                 std::span<const Target> places) {
  model::Graph graph(model, labels);
  model::DropUnitAxes(graph);
  model::InlineCopies(graph);
  // A model of fixed shapes keeps the tasks under which its records are stored.
  if (!model.sizes.empty()) model::KeepLastPositions(graph);
  model::InlineDequantising(graph);
  // This comes before grouping, since it may add a copy after a product.
  model::ChooseLayouts(graph);
  std::vector<std::vector<TensorId>> groups = model::GroupStages(graph);
  model::NarrowActivations(graph, groups, places);

  std::map<TensorId, int> numbers;
  const auto number = [&](TensorId id) {
    return numbers.try_emplace(id, static_cast<int>(numbers.size())).first->second;
  };
  for (TensorId id = 0; id < std::ssize(model.tensors); ++id) {
    if (model.tensors[id].role != Role::kIntermediate) number(id);
  }
  for (TensorId id = 0; id < std::ssize(model.tensors); ++id) {
    if (graph[id].role == Role::kOutput) number(id);
  }
  std::vector<Size> sizes = model.sizes;
  // The library gives a task all its sizes.
  const SizePoint usual = HasDecidedSizes(model) ? MainPoint(model) : SizePoint();
  for (size_t i = GivenSizes(model.sizes).size(); i < sizes.size(); ++i) {
    sizes[i].decided_by.reset();
    if (sizes[i].typical.empty()) sizes[i].typical = {usual[i]};
  }
  std::vector<ModelCall> calls;
  for (const std::vector<TensorId>& group : groups) {
    if (!CheckInterruption().ok()) return {};
    for (int& tensor : calls.emplace_back(model::Extract(graph, group, sizes)).tensors) {
      tensor = number(tensor);
    }
  }
  return calls;
}

}  // namespace hone
