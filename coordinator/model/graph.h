#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/workload/workload.h"
#include "coordinator/model/partition.h"
#include "coordinator/model/reads.h"

namespace hone::model {

struct Node : Tensor {
  std::set<int> layers;  // As in ModelCall, as are the next two.
  std::set<int> views;
  int place = 0;

  // The graph keeps the rest up to date.
  bool constant = false;  // A const, or an intermediate that is made of nothing else.
  std::vector<Read> reads;
  std::set<TensorId> readers;

  bool reduces() const { return stage && stage->reduction; }
  int axis_count() const { return stage ? static_cast<int>(stage->axes.size()) : rank(); }
  double points() const;  // Its elements, times the terms of each.
};

// A workload that is being rewritten. A stage may read one with a higher id. An intermediate that
// has lost its last reader is dead, and reads nothing.
class Graph {
 public:
  Graph(const Workload& workload, std::span<const StageLabel> labels = {});

  int size() const { return static_cast<int>(nodes_.size()); }
  // Valid until the next Detach.
  Node& operator[](TensorId id) { return nodes_[id]; }
  const Node& operator[](TensorId id) const { return nodes_[id]; }

  // The stages that are not dead, each after those that it reads and otherwise by id.
  std::vector<TensorId> Stages() const;
  // `roots` and what they read, depth first, each after what it reads. It looks behind a tensor
  // only if `enter` holds for it.
  std::vector<TensorId> PostOrder(std::span<const TensorId> roots,
                                  absl::FunctionRef<bool(TensorId)> enter) const;

  // Whether a stage is a reduction that uses what it reads several times, as products,
  // convolutions and overlapping windows do.
  bool Reuses(TensorId id) const;
  // Whether it is a sum over at least two reads, none of them of a constant.
  bool MultipliesActivations(TensorId id) const;
  // Whether the language will accept the reads of a stage that has been rewritten.
  bool ProvesReads(const Stage& stage) const;

  void SetBody(TensorId id, Expr body);

  // Moves a stage's computation to a new intermediate, which it returns and of which it becomes a
  // copy.
  TensorId Detach(TensorId id);

  // These three change a tensor's axes, and its readers with them. The last two keep its elements
  // where they lie, and do nothing if that would leave a read without a proof.
  // `order` lists the axes to keep, the reduced ones last. Any other has one element.
  void Permute(TensorId id, std::span<const int> order);
  bool Split(TensorId id, AxisSplit split);
  bool MergeWithNext(TensorId id, int axis);

 private:
  struct NewAxes {
    std::vector<Axis> axes;
    std::vector<Index> old_axes;  // In terms of the new ones.
    std::vector<Index> position;  // The new indices of an element, in terms of its old ones.
  };

  std::vector<Axis> AxesOf(TensorId id) const;
  bool Reindex(TensorId id, const NewAxes& change, bool needs_proof);
  void Link(TensorId id);
  void Unlink(TensorId id, const std::vector<Read>& reads);

  std::vector<Node> nodes_;
};

// A read of `id` at this position.
Expr ReadAt(const Graph& graph, TensorId id, std::span<const Index> position);

}  // namespace hone::model
