#pragma once

#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "common/index/facts.h"
#include "common/value/value.h"
#include "common/workload/workload.h"

namespace hone {

// This limits Index::Size. An Index is a tree, so it can double with each stage that it passes
// through, as j does in `j // 5 + j % 5 * 6`. Past the limit, the inliner uses Value operations,
// which share their operands, and a placed stage is computed along its whole axis.
inline constexpr int64_t kMaxIndexSize = 96;

// Returns the first `count` axes as values. Axis n is variable n, simplified by `facts`.
std::vector<Value> AxisValues(const Facts& facts, int count);
Facts AxisFacts(std::span<const Axis> axes);

// Returns the reads of `tensor` in the stage's own body, from left to right, with equal reads
// grouped together.
std::vector<std::vector<Expr>> DistinctReads(const Stage& stage, TensorId tensor);

// Turns stages' bodies into values, expanding the stages that are inlined. Arithmetic on axes
// becomes Index and Condition wherever it can, and each read gets the guards that keep it in range.
class Inliner {
 public:
  // Asks for a read in the outermost body to be wrapped in a kMarked node with this `id`, and to be
  // held in `type`.
  struct Marking {
    int id;
    Type type;
  };

  // `facts` give the ranges of the variables that positions use.
  Inliner(const Workload& workload, const std::vector<bool>& inlined, Facts facts)
      : workload_(workload), inlined_(inlined), facts_(std::move(facts)) {}

  // Returns the body of `stage`, with `axes` substituted for its axes.
  Value Body(TensorId stage, std::span<const Value> axes,
             const std::map<const ExprNode*, Marking>& marks = {});

  // Returns a subexpression of a stage's body, with `axes` substituted for the stage's axes.
  Value Part(const Expr& part, std::span<const Value> axes,
             const std::map<const ExprNode*, Marking>& marks = {});

  // Makes later reads of `tensor` at exactly this position give `value` instead of a read.
  void Provide(TensorId tensor, std::span<const Value> position, Value value);

  // Returns whether inlining has grown past what is worth compiling. If so, the values that were
  // returned are meaningless.
  bool overflowed() const { return overflowed_; }

 private:
  struct Frame;
  Value Lower(const Expr& expr, Frame& frame);
  Value LowerRead(const Expr& read, Frame& frame);
  Value Element(TensorId tensor, const std::vector<Value>& position,
                const std::map<const ExprNode*, Marking>& marks = {});
  Value GuardedRead(TensorId tensor, std::vector<Value> position) const;
  Value Extreme(Op op, const Value& a, const Value& b) const;
  Value OnIndices(Op op, const Index& a, const Index& b) const;

  const Workload& workload_;
  const std::vector<bool>& inlined_;
  Facts facts_;
  // Identifies an element by its tensor and its indices. An index that is not an Index expression
  // is compared by the address of its node.
  using Place = std::pair<TensorId, std::vector<std::pair<Index, Value>>>;
  static Place PlaceOf(TensorId tensor, std::span<const Value> position);
  std::map<Place, Value> elements_;
  int depth_ = 0;
  int expansions_ = 0;
  bool overflowed_ = false;
};

}  // namespace hone
