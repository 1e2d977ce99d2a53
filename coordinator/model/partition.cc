#include "coordinator/model/partition.h"

#include <map>

#include "common/base/interruption.h"
#include "coordinator/model/passes.h"

namespace hone {

std::vector<ModelCall> Partition(const Workload& model, std::span<const StageLabel> labels,
                                 std::span<const Target> places) {
  model::Graph graph(model, labels);
  model::DropUnitAxes(graph);
  model::InlineCopies(graph);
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
  for (TensorId id = 0; id < std::ssize(labels); ++id) {
    if (labels[id].kept) number(id);
  }
  std::vector<ModelCall> calls;
  for (const std::vector<TensorId>& group : groups) {
    if (!CheckInterruption().ok()) return {};
    for (int& tensor : calls.emplace_back(model::Extract(graph, group, model.sizes)).tensors) {
      tensor = number(tensor);
    }
  }
  return calls;
}

}  // namespace hone
