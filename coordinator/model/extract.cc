#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <numeric>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/base/interruption.h"
#include "common/index/products.h"
#include "common/workload/nodes.h"
#include "common/workload/print.h"
#include "common/workload/sizes.h"
#include "coordinator/model/passes.h"

namespace hone::model {
namespace {

// Returns whether reading `axis` and the next as one axis would save the tensor's readers
// divisions.
bool GainsByMerging(const Graph& task, TensorId id, int axis) {
  const Index merged = Product(Index::Of(axis), task[id].Length(axis + 1)) + Index::Of(axis + 1);
  int gain = 0;
  for (const TensorId reader : task[id].readers) {
    for (const Read& read : task[reader].reads) {
      if (read.tensor() != id) continue;
      const std::optional<Index> index = read.At(merged);
      if (!index) return false;
      gain += rewrite::CountDivisions(*read.indices[axis]) +
              rewrite::CountDivisions(*read.indices[axis + 1]) - rewrite::CountDivisions(*index);
    }
  }
  return gain > 0;
}

// Merges the axes of the tensors that come before the task's reductions, where they are read as
// one.
void MergeAxes(Graph& task) {
  std::vector<bool> after_reduction(task.size());
  for (TensorId id = 0; id < task.size(); ++id) {
    after_reduction[id] =
        task[id].reduces() || std::ranges::any_of(task[id].reads, [&](const Read& read) {
          return after_reduction[read.tensor()] && !task[read.tensor()].constant;
        });
  }
  for (TensorId id = task.size(); id-- > 0 && CheckInterruption().ok();) {
    for (int axis = task[id].rank() - 1; axis-- > 0 && !after_reduction[id];) {
      if (GainsByMerging(task, id, axis)) task.MergeWithNext(id, axis);
    }
  }
}

int CountDivisionsBySizes(const Graph& task) {
  int count = 0;
  for (const TensorId id : task.Stages()) {
    for (const Read& read : task[id].reads) {
      for (const std::optional<Index>& index : read.indices) {
        count += !index ? 1 : index->HasSizes() ? rewrite::CountDivisions(*index) : 0;
      }
    }
  }
  return count;
}

// Merges each pair of neighbouring axes with these lengths, and returns whether that could be done.
bool MergeEverywhere(Graph& task, const Index& outer, const Index& inner) {
  const int before = CountDivisionsBySizes(task);
  for (TensorId id = task.size(); id-- > 0;) {
    for (int axis = task[id].rank() - 1; axis-- > 0;) {
      if (task[id].Length(axis) != outer || task[id].Length(axis + 1) != inner) continue;
      if (!task.MergeWithNext(id, axis--)) return false;
    }
  }
  return CountDivisionsBySizes(task) <= before;
}

// A schedule cannot fuse axes well if the inner one has a size. So where a whole task only ever
// goes through two such axes together, as most of a transformer's do through batch and length, they
// become one here.
void MergeSizedAxes(Graph& task) {
  std::set<std::pair<Index, Index>> tried;
  for (TensorId id = 0; id < task.size() && CheckInterruption().ok(); ++id) {
    for (int axis = task[id].rank() - 1; axis-- > 0;) {
      if (axis + 1 >= task[id].rank()) continue;
      const std::pair lengths(task[id].Length(axis), task[id].Length(axis + 1));
      if (!lengths.first.HasSizes() || !lengths.second.HasSizes() || !tried.insert(lengths).second)
        continue;
      Graph merged = task;
      if (MergeEverywhere(merged, lengths.first, lengths.second)) task = std::move(merged);
    }
  }
}

// Splits one axis of a stage, if that takes a division out of a reduction's inner loops or lets the
// stage be an epilogue. Returns whether it did.
bool SplitAxis(Graph& task, TensorId id) {
  const Node& node = task[id];
  for (const Read& read : node.reads) {
    const Node& source = task[read.tensor()];
    if (source.constant) continue;
    if (!node.reduces() && (!source.stage || source.elements() != node.elements())) continue;
    for (const std::optional<Index>& index : read.indices) {
      const auto split = rewrite::FindSplit(index.value_or(0), node.stage->axes,
                                            /*first=*/node.reduces() ? node.rank() : 0);
      if (split) return task.Split(id, *split);
    }
  }
  return false;
}

// Orders a stage's reduced axes so that the last runs along the memory of its first activation.
void OrderReducedAxes(Graph& task, TensorId id) {
  const Node& node = task[id];
  const auto read = std::ranges::find_if(
      node.reads, [&](const Read& operand) { return !task[operand.tensor()].constant; });
  const std::optional<Index> offset =
      read == node.reads.end() ? std::nullopt : read->Offset(task[read->tensor()].shape);
  if (!offset) return;
  std::vector<int> order(node.axis_count());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order.begin() + node.rank(), order.end(), std::greater(),
                           [&](Var axis) { return std::abs(offset->Stride(axis).value_or(0)); });
  task.Permute(id, order);
}

const char* KindOf(const Graph& task, TensorId id) {
  const Node& node = task[id];
  if (node.role == Role::kInput) return "X";
  if (node.constant) {
    const auto multiplies = [&](TensorId reader) { return task[reader].reduces(); };
    return std::ranges::any_of(node.readers, multiplies) && node.rank() > 0 ? "W" : "C";
  }
  if (!node.reduces()) return node.role == Role::kOutput ? "Y" : "T";
  if (node.sorts()) return "Order";
  if (node.stage->reduction == Op::kMul) return "Prod";
  if (node.stage->reduction != Op::kAdd) return node.stage->reduction == Op::kMax ? "Max" : "Min";
  return task.Reuses(id) && node.reads.size() > 1 ? "Dot" : "Sum";
}

// Names tensors and axes by their structure. A product is Dot[i, j] = sum[k](X * W) in every model,
// so that one schedule serves many layers.
Workload WithPlainNames(const Graph& task) {
  constexpr std::string_view kOwnAxes = "mnabcdefghij";
  constexpr std::string_view kReducedAxes = "rstuvwxyzpq";
  Workload workload;
  std::map<std::string, int> counts;
  for (TensorId id = 0; id < task.size(); ++id) {
    Tensor& tensor = workload.tensors.emplace_back(static_cast<const Tensor&>(task[id]));
    tensor.name = KindOf(task, id);
    if (const int count = ++counts[tensor.name]; count > 1) absl::StrAppend(&tensor.name, count);
    for (int axis = 0; tensor.stage && axis < task[id].axis_count(); ++axis) {
      const int reduced = axis - tensor.rank();
      tensor.stage->axes[axis].name = reduced < 0                         ? kOwnAxes.end()[reduced]
                                      : axis + 1 == task[id].axis_count() ? 'k'
                                                                          : kReducedAxes[reduced];
    }
    if (task[id].recurs()) tensor.stage->axes[tensor.stage->step->axis].name = "step";
  }
  return workload;
}

}  // namespace

ModelCall Extract(const Graph& graph, std::span<const TensorId> group,
                  const std::vector<Size>& sizes) {
  const std::set<TensorId> members(group.begin(), group.end());
  const auto computed = [&](TensorId id) {
    return members.contains(id) || (graph[id].constant && graph[id].stage);
  };
  std::vector<TensorId> outputs;
  for (const TensorId id : members) {
    if (graph[id].role == Role::kOutput || !std::ranges::includes(members, graph[id].readers)) {
      outputs.push_back(id);
    }
  }
  std::vector<TensorId> order = graph.PostOrder(outputs, computed);
  std::ranges::stable_sort(order, {},
                           [&](TensorId id) { return computed(id) ? 2 : int{graph[id].constant}; });

  ModelCall call{.place = graph[group[0]].place};
  Workload part;
  std::map<TensorId, TensorId> positions;
  for (const TensorId id : order) positions.emplace(id, static_cast<TensorId>(positions.size()));
  for (const TensorId id : order) {
    Tensor& tensor = part.tensors.emplace_back(static_cast<const Tensor&>(graph[id]));
    if (computed(id)) {
      tensor.role = std::ranges::count(outputs, id) > 0 ? Role::kOutput : Role::kIntermediate;
      tensor.stage->body = rewrite::RewriteReads(*tensor.stage, [&](const Read& read) {
        return MakeRead(positions.at(read.tensor()), read.expr->type, read.expr->operands);
      });
      std::set<int>& layers = graph[id].constant ? call.views : call.layers;
      layers.insert(graph[id].layers.begin(), graph[id].layers.end());
      call.views.insert(graph[id].views.begin(), graph[id].views.end());
    } else {
      tensor.role = graph[id].constant ? Role::kConst : Role::kInput;
      if (graph[id].sorts()) {
        tensor.range = {0, static_cast<double>(tensor.stage->axes.back().extent - 1)};
      }
      // A state was last read a whole run ago.
      tensor.is_cold |= graph[id].appends;
      tensor.stage.reset();
    }
    if (tensor.role != Role::kIntermediate) call.tensors.push_back(id);
  }

  Graph task(part);
  MergeSizedAxes(task);
  MergeAxes(task);
  for (const TensorId id : task.Stages()) {
    while (SplitAxis(task, id)) continue;
    if (task[id].reduces()) OrderReducedAxes(task, id);
  }
  Workload named = WithPlainNames(task);
  named.sizes = sizes;
  call.sizes = UsedSizes(named);
  call.source = PrintWorkload(named);
  return call;
}

}  // namespace hone::model
