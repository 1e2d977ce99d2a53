#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/onnx/dim.h"

// These functions work on shapes, and on the text of the indices that stages are written with.

namespace hone::importer {

using Shape = std::vector<Dim>;
using Numbers = std::vector<int64_t>;
using Indices = std::vector<std::string>;

inline constexpr int kMaxRank = 12;
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

// Returns the number of elements. Refuses a negative extent, and more than kMaxElements.
Dim Elements(const Shape& shape);

inline Shape ShapeOf(const Numbers& numbers) { return {numbers.begin(), numbers.end()}; }

std::string Show(const Shape& shape);  // Returns text such as "[2, 3]".

// Returns the items from `begin` up to but not including `end`.
template <typename T>
std::vector<T> Part(const std::vector<T>& items, size_t begin, size_t end = SIZE_MAX) {
  if (end > items.size()) end = items.size();
  return {items.begin() + (begin < end ? begin : end), items.begin() + end};
}

template <typename T>
std::vector<T> Joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Returns the axes from `begin` up to but not including `end`.
std::vector<int> AxisRun(int begin, int end);

// ONNX counts a negative axis from the end. These count it from the start, and refuse an axis that
// is out of range or repeated.
int NormalAxis(int64_t axis, int rank);
std::vector<int> NormalAxes(const std::vector<int64_t>& axes, int rank);

// Returns the shape that NumPy's broadcasting gives both. Extents that depend on sizes must Agree.
Shape BroadcastShapes(const Shape& a, const Shape& b);

// Returns the names of a stage's own axes.
Indices OwnAxes(size_t rank);

// Returns where a stage of shape `to` reads a tensor of shape `from`, which must broadcast to it.
Indices BroadcastIndices(const Shape& from, const Shape& to);

// These write arithmetic on indices, and leave out zeros and ones. An operand is an axis, a number,
// or a result of these functions.
std::string Times(const std::string& index, const Dim& factor);
std::string Plus(const std::string& a, const std::string& b);
std::string Plus(const std::string& index, const Dim& offset);
std::string Quotient(const std::string& index, const Dim& divisor);
std::string Remainder(const std::string& index, const Dim& divisor);

// These convert between indices in `shape` and a row-major position.
std::string Flatten(const Indices& at, const Shape& shape);
Indices Unflatten(const std::string& position, const Shape& shape);

// Collects the reduced axes of a stage.
class Terms {
 public:
  // Adds an axis and returns its name. An axis of extent 1 is left out, and gives "0".
  std::string Add(const Dim& extent);

  Dim count() const { return Elements(extents_); }
  std::string Declaration() const;  // Returns text such as "k:3, p:64".

 private:
  Shape extents_;
};

// Works out the shapes and indices for reducing a tensor over some of its axes.
struct Reduction {
  Reduction(const Shape& source, const std::vector<int>& reduced_axes, bool keep_axes = false);

  std::vector<int> axes;
  Shape shape;  // This is the result's shape.
  Terms terms;
  Indices source_at;  // The reducing stage reads the source here.
  Indices result_at;  // A stage of the source's shape reads the result here.
};

}  // namespace hone::importer
