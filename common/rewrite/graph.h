#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/rewrite/reads.h"
#include "common/rewrite/stage_label.h"
#include "common/workload/recurrence.h"
#include "common/workload/workload.h"

namespace hone::rewrite {

struct Node : Tensor {
  std::set<int> layers;  // `layers`, `views` and `place` mean what they do in ModelCall.
  std::set<int> views;
  int place = 0;
  int phase = 0;       // PhasesOf gives this.
  bool exact = false;  // It is computed from integers alone.
  // It is a state with its new rows, and so is there as soon as they are. No kernel computes it.
  bool appends = false;

  // The graph keeps the rest up to date.
  bool constant = false;  // It is a const, or an intermediate that is made only of consts.
  std::vector<Read> reads;
  std::set<TensorId> readers;

  bool reduces() const { return stage && stage->reduction; }
  bool recurs() const { return stage && stage->step; }
  bool sorts() const { return stage && stage->sorts(); }
  int axis_count() const { return stage ? static_cast<int>(stage->axes.size()) : rank(); }
  double points() const;  // Returns how many times its body is evaluated.
};

// Holds a workload while it is rewritten. A stage may read one with a higher id. An intermediate
// that has lost its last reader is dead, and reads nothing. So are the members of a recurrence that
// only read each other.
class Graph {
 public:
  Graph(const Workload& workload, std::span<const StageLabel> labels = {});

  int size() const { return static_cast<int>(nodes_.size()); }
  // The reference is valid until the next Detach or CopyFor.
  Node& operator[](TensorId id) { return nodes_[id]; }
  const Node& operator[](TensorId id) const { return nodes_[id]; }

  bool IsDead(TensorId id) const;
  // Returns the members of a stage's recurrence that are not dead, in order. A tensor outside any
  // recurrence is returned alone.
  std::vector<TensorId> Members(TensorId id) const;

  // Returns the stages that are not dead. Each comes after those that it reads, and otherwise they
  // are in the order of their ids. Here and in PostOrder, a recurrence counts as one stage, so its
  // members stay together and in order.
  std::vector<TensorId> Stages() const;
  // Returns `roots` and all that they read, depth first, each after what it reads. It follows a
  // tensor's reads only if `enter` holds for that tensor.
  std::vector<TensorId> PostOrder(std::span<const TensorId> roots,
                                  absl::FunctionRef<bool(TensorId)> enter) const;

  // Returns whether a stage is a reduction that uses what it reads several times, as products,
  // convolutions and overlapping windows do.
  bool Reuses(TensorId id) const;
  // Returns whether a stage is a sum over at least two reads, none of them of a constant, and is
  // no scatter.
  bool MultipliesActivations(TensorId id) const;
  // Returns whether the language will accept the reads of a stage that has been rewritten.
  bool ProvesReads(const Stage& stage) const;

  void SetBody(TensorId id, Expr body);

  // Moves a stage's computation to a new intermediate, and returns that. The stage becomes a copy
  // of it. It must not be a member of a recurrence.
  TensorId Detach(TensorId id);
  // Makes `reader` read a new copy of `source` in its place, and returns the copy.
  TensorId CopyFor(TensorId reader, TensorId source);

  // These three change a tensor's axes, and rewrite its readers to match. Permute's `order` lists
  // the axes to keep, the reduced ones last, and any other axis must have one element. It must
  // keep the steps of a recurrence, and the last two axes of a sort in their places. The other two
  // leave the elements where they lie. They return false and do nothing for a member of a
  // recurrence or a sort, if a sparse reduction would lose its form, or if a read could not be
  // proved in range.
  void Permute(TensorId id, std::span<const int> order);
  bool Split(TensorId id, AxisSplit split);
  bool MergeWithNext(TensorId id, int axis);
  // Drops one of a stage's own axes, so that the stage is computed only at the position `at` of
  // that axis. All its readers must read it there. It fails as the two above do.
  bool KeepOnly(TensorId id, int axis, const Index& at);

 private:
  struct NewAxes {
    std::vector<Axis> axes;
    std::vector<Index> old_axes;  // Each is written in terms of the new axes.
    std::vector<Index> position;  // These are an element's new indices, in terms of its old ones.
  };

  std::vector<Axis> AxesOf(TensorId id) const;
  bool Reindex(TensorId id, const NewAxes& change, bool needs_proof);
  void SettleRecurrence(const Recurrence& recurrence);
  std::vector<TensorId> UnusedWith(TensorId id) const;
  void Link(TensorId id);
  void Unlink(TensorId id, const std::vector<Read>& reads);

  std::vector<Node> nodes_;
};

// Returns a read of `id` at this position.
Expr ReadAt(const Graph& graph, TensorId id, std::span<const Index> position);

}  // namespace hone::rewrite
