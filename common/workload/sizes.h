#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/index/facts.h"
#include "common/kernel/abi.h"
#include "common/kernel/formula.h"
#include "common/workload/workload.h"

// These functions take a workload with sizes to the points of its range.

namespace hone {

inline constexpr int64_t kLargestSize = (int64_t{1} << 31) - 1;
inline constexpr size_t kMostTypicalValues = 8;

// A point has a value for each of a workload's sizes.
using SizePoint = std::vector<int64_t>;

// Returns the value of an index that uses no variable.
int64_t ValueAt(const Index& index, std::span<const int64_t> point);

// Returns the same index in the form that a library evaluates at each call.
std::vector<FormulaStep> FormulaOf(const Index& index);

// Returns the workload at one point. It has no sizes, and an extent may be 0.
Workload AtPoint(const Workload& workload, std::span<const int64_t> point);

// Returns the workload over a part of one size's range.
Workload Narrowed(Workload workload, int size, Range range);

SizePoint LeastPoint(const Workload& workload);
SizePoint GreatestPoint(const Workload& workload);

// The low end of a range may be cut into buckets, each with a schedule of its own. They are for
// products, whose best tiles depend on their sizes, where there is no const to pack twice.
struct Cuts {
  int size = 0;
  std::vector<int64_t> ends;  // These are the last values of the buckets, in ascending order.
};
Cuts CutsOf(const Workload& workload);
// Returns the typical point that is in the bucket, or else one in its middle.
SizePoint BucketPoint(const Workload& workload, size_t bucket);

// A kernel's speed is the weighted geometric mean of its speeds at these points. The first is the
// main point, at which every trial is timed. Typical values count most, and the others keep a
// kernel from being slow at the ends of the range. A point at which an axis is empty is left out.
struct TimedPoint {
  SizePoint point;
  double weight;
  bool in_bucket = false;  // Every trial is timed at such a point too.
};
std::vector<TimedPoint> TimedPoints(const Workload& workload);
SizePoint MainPoint(const Workload& workload);

// Returns whether an axis's extent or the body depends on a size.
bool UsesSizes(const Stage& stage);

// Returns the positions of the sizes that the tensors depend on, in order.
std::vector<int> UsedSizes(const Workload& workload);

// These return text such as "2*L + 1", "[B, L, 64]", "B=2 L=77" and "B=1..8 L=1..512".
std::string LengthText(const Index& length, std::span<const Size> sizes);
std::string ShapeText(const Tensor& tensor, std::span<const Size> sizes,
                      const char* separator = ", ");
std::string PointText(std::span<const int64_t> point, std::span<const Size> sizes);
std::string RangesText(std::span<const Size> sizes);

// Returns the statement that declares a size as one that the caller gives.
std::string DeclareSize(const Size& size);
// Returns the statement that declares a size as the value of the scalar stage called `count`.
std::string DeclareDecidedSize(const Size& size, const std::string& count);

}  // namespace hone
