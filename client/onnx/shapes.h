#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Shapes, and the text of the indices that stages are written with.

namespace hone::importer {

using Shape = std::vector<int64_t>;
using Indices = std::vector<std::string>;

inline constexpr int kMaxRank = 12;
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

// Refuses a negative extent, and more than kMaxElements.
int64_t Elements(const Shape& shape);

std::string Show(const Shape& shape);  // "[2, 3]"

// The items from `begin` up to `end`, or to the last.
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

// The axes from `begin` up to `end`.
std::vector<int> AxisRun(int begin, int end);

// ONNX counts a negative axis from the end. These refuse one that is out of range or repeated.
int NormalAxis(int64_t axis, int rank);
std::vector<int> NormalAxes(const std::vector<int64_t>& axes, int rank);

// The shape that NumPy's broadcasting gives both.
Shape BroadcastShapes(const Shape& a, const Shape& b);

// The names of a stage's own axes.
Indices OwnAxes(size_t rank);

// Where a stage of shape `to` reads a tensor of shape `from`, which must broadcast to it.
Indices BroadcastIndices(const Shape& from, const Shape& to);

// Arithmetic on indices that leaves out zeros and ones. Operands are axes, numbers, or results of
// these functions.
std::string Times(const std::string& index, int64_t factor);
std::string Plus(const std::string& a, const std::string& b);
std::string Plus(const std::string& index, int64_t offset);
std::string Quotient(const std::string& index, int64_t divisor);
std::string Remainder(const std::string& index, int64_t divisor);

// The row-major position of `at` in `shape`, and the reverse.
std::string Flatten(const Indices& at, const Shape& shape);
Indices Unflatten(const std::string& position, const Shape& shape);

// The reduced axes of a stage.
class Terms {
 public:
  // The index that runs over a new axis; one of extent 1 is left out, and gives "0".
  std::string Add(int64_t extent);

  int64_t count() const { return Elements(extents_); }
  std::string Declaration() const;  // "p:3, q:64", or nothing.

 private:
  Shape extents_;
};

// A reduction of a tensor over some of its axes.
struct Reduction {
  Reduction(const Shape& source, const std::vector<int>& reduced_axes, bool keep_axes = false);

  std::vector<int> axes;
  Shape shape;  // Of the result.
  Terms terms;
  Indices source_at;  // Where the reducing stage reads the source.
  Indices result_at;  // Where a stage of the source's shape reads the result.
};

}  // namespace hone::importer
