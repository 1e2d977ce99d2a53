#pragma once

#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "common/index/facts.h"
#include "common/plan/core/value.h"
#include "common/workload/workload.h"

namespace hone {

// An Index is a tree, so it can double with each stage that it passes through, as j does in
// j // 5 + j % 5 * 6. Past this size, the inliner leaves the arithmetic to values, which share
// their operands, and a placed stage is computed along its whole axis.
inline constexpr int64_t kMaxIndexSize = 96;

// Axes as values, each the variable with its own number.
std::vector<Value> AxisValues(const Facts& facts, int count);
Facts AxisFacts(std::span<const Axis> axes);

// The reads of a tensor in a stage's own body, from the left, with equal ones grouped.
std::vector<std::vector<Expr>> DistinctReads(const Stage& stage, TensorId tensor);

// Turns stages' bodies into values, expanding the stages that are inlined. Arithmetic on axes
// becomes Index and Condition wherever it can, and each read gets the guards that keep it in range.
class Inliner {
 public:
  // How a read in the outermost body is to be marked, and the type that it is held in.
  struct Marking {
    int id;
    Type type;
  };

  // `facts` give the ranges of the variables that positions use.
  Inliner(const Workload& workload, const std::vector<bool>& inlined, Facts facts)
      : workload_(workload), inlined_(inlined), facts_(std::move(facts)) {}

  // The body of `stage` where its axes have the given values.
  Value Body(TensorId stage, std::span<const Value> axes,
             const std::map<const ExprNode*, Marking>& marks = {});

  // A part of a body, likewise.
  Value Part(const Expr& part, std::span<const Value> axes);

  // Makes later reads of `tensor` at just this position give `value`.
  void Provide(TensorId tensor, std::span<const Value> position, Value value);

  // Whether inlining has grown past what is worth compiling. If so, results are of no use.
  bool overflowed() const { return overflowed_; }

 private:
  struct Frame;
  Value Lower(const Expr& expr, Frame& frame);
  Value LowerRead(const Expr& read, Frame& frame);
  Value Element(TensorId tensor, const std::vector<Value>& position);
  Value GuardedRead(TensorId tensor, std::vector<Value> position) const;
  Value OnIndices(Op op, const Index& a, const Index& b) const;

  const Workload& workload_;
  const std::vector<bool>& inlined_;
  Facts facts_;
  // An element, by its tensor and its indices. One that is no Index counts by its identity.
  using Place = std::pair<TensorId, std::vector<std::pair<Index, Value>>>;
  static Place PlaceOf(TensorId tensor, std::span<const Value> position);
  std::map<Place, Value> elements_;
  int depth_ = 0;
  int expansions_ = 0;
  bool overflowed_ = false;
};

}  // namespace hone
