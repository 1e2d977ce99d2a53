#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/index/index.h"

namespace hone {

// The integers from `low` to `high`, ends included.
struct Range {
  // Bounds saturate at plus and minus this value, which stands for "unbounded".
  static constexpr int64_t kUnbounded = int64_t{1} << 62;

  int64_t low = -kUnbounded;
  int64_t high = kUnbounded;

  int64_t size() const { return high - low + 1; }
  friend bool operator==(const Range&, const Range&) = default;
};

// What is known about variables at one point of a program: their ranges, and conditions that hold.
// Answers are sound and quick, but may be weaker than the truth. Facts are cheap to copy.
class Facts {
 public:
  // Replaces the range of `var`. A variable that was never given one is unbounded.
  void SetRange(Var var, Range range);

  // Records that `condition` holds. A condition on one variable narrows that variable's range. Any
  // other tightens the range of each index that contains a multiple of its terms: after 6*a + b <=
  // 55, the index 12*a + 2*b + c is at most 110 + c. Several conditions on different terms of one
  // index combine.
  void Assume(const Condition& condition);

  Range RangeOf(const Index& index) const;

  // Returns true if the condition always holds, false if it never does, and nullopt if neither can
  // be proved.
  std::optional<bool> Decide(const Condition& condition) const;

  // Returns a simpler index that has the same value wherever the facts hold. Variables with one
  // value become constants, and atoms that the ranges decide disappear: for 0 <= b < 8,
  // `(8*a + b) // 8` is a, `(8*a + b) // 32` is `a // 4`, and `(8*a + b) % 32` is `8*(a % 4) + b`.
  Index Simplify(const Index& index) const;

  // Eliminates the `inner` variables from `condition`: returns what the other variables must
  // satisfy for some values of the inner ones to meet it. With b inner and 0 <= b < 8,
  // `8*a + b < 20` becomes `8*a < 20`. Returns nullopt if the condition is not linear in the inner
  // variables.
  std::optional<Condition> Relaxed(const Condition& condition, std::span<const Var> inner) const;

 private:
  std::vector<Range> ranges_;
  // Each of these indices is known to be at least 0. They come from the assumed conditions.
  std::vector<std::shared_ptr<const Index>> slacks_;
};

}  // namespace hone
