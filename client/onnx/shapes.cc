#include "client/onnx/shapes.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/onnx/refusal.h"
#include "common/workload/sizes.h"

namespace hone::importer {
namespace {

// An axis has one letter, so that a schedule can number the parts of a split loop.
constexpr char kOwnLetters[kMaxRank + 1] = "abcdefghijlm";
constexpr char kReducedLetters[kMaxRank + 1] = "kpqrstuvwxyz";

std::string Bracketed(const std::string& index) {
  return index.find(' ') == std::string::npos ? index : "(" + index + ")";
}

}  // namespace

Dim Elements(const Shape& shape) {
  // The bound leaves zeros out, so that no part of an empty shape overflows either.
  int64_t most = 1;
  Dim elements = 1;
  for (const Dim& extent : shape) {
    const Range range = extent.range();
    if (range.low < 0) {
      throw BadModel("the shape " + Show(shape) +
                     (extent.fixed()
                          ? " has a negative extent"
                          : " has a negative extent at the least sizes; narrow their ranges"));
    }
    if (range.high > kMaxElements / most) {
      throw BadModel("the shape " + Show(shape) + " is past the limit of 2^40 elements" +
                     (extent.fixed() ? "" : " with " + RangesText(extent.table()->sizes)));
    }
    most *= std::max<int64_t>(range.high, 1);
    elements *= extent;
  }
  return elements;
}

std::string Show(const Shape& shape) {
  constexpr size_t kMostShown = 16;
  const auto append = [](std::string* text, const Dim& extent) { *text += extent.text(); };
  return Cat("[", absl::StrJoin(Part(shape, 0, kMostShown), ", ", append),
             shape.size() > kMostShown ? ", ...]" : "]");
}

std::vector<int> AxisRun(int begin, int end) {
  std::vector<int> axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

int NormalAxis(int64_t axis, int rank) {
  Require(-rank <= axis && axis < rank, "axis $0 is out of range for rank $1", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> NormalAxes(const std::vector<int64_t>& axes, int rank) {
  Support(rank <= kMaxRank, "rank $0 is past the limit of $1", rank, kMaxRank);
  std::vector<int> normal;
  for (const int64_t axis : axes) {
    const int own = NormalAxis(axis, rank);
    Require(std::ranges::count(normal, own) == 0, "axis $0 is named twice", axis);
    normal.push_back(own);
  }
  return normal;
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() < b.size() ? b : a;
  const Shape& shorter = a.size() < b.size() ? a : b;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Dim& extent = result[result.size() - shorter.size() + i];
    if (extent == 1) extent = shorter[i];
    if (shorter[i] == 1) continue;
    if (!Agree(shorter[i], extent)) {
      throw BadModel("the shapes " + Show(a) + " and " + Show(b) + " do not broadcast");
    }
    if (!extent.fixed() && NeverAbove(shorter[i], extent)) extent = shorter[i];
  }
  return result;
}

Indices OwnAxes(size_t rank) {
  Support(rank <= kMaxRank, "rank $0 is past the limit of $1", rank, kMaxRank);
  Indices axes;
  for (size_t axis = 0; axis < rank; ++axis) axes.emplace_back(1, kOwnLetters[axis]);
  return axes;
}

Indices BroadcastIndices(const Shape& from, const Shape& to) {
  if (!std::ranges::equal(BroadcastShapes(from, to), to, Agree)) {
    throw BadModel("the shape " + Show(from) + " does not broadcast to " + Show(to));
  }
  const size_t skipped = to.size() - from.size();
  Indices at = Part(OwnAxes(to.size()), skipped);
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] == 1 && to[skipped + i] != 1) at[i].assign(1, '0');
    // A call in which two extents that must agree do not is refused, so no result depends on this.
    if (from[i] != 1 && !NeverAbove(to[skipped + i], from[i]))
      at[i] = Format("min($0, $1)", at[i], from[i] - 1);
  }
  return at;
}

std::string Times(const std::string& index, const Dim& factor) {
  if (factor == 0 || index == "0") return "0";
  return factor == 1 ? index : Cat(Bracketed(index), " * ", factor);
}

std::string Plus(const std::string& a, const std::string& b) {
  if (a == "0" || b == "0") return a == "0" ? b : a;
  return Cat(a, " + ", b);
}

std::string Plus(const std::string& index, const Dim& offset) {
  if (offset.range().high >= 0 || index == "0") return Plus(index, Cat(offset));
  return Cat(index, " - ", -offset);
}

std::string Quotient(const std::string& index, const Dim& divisor) {
  return divisor == 1 || index == "0" ? index : Cat(Bracketed(index), " // ", divisor);
}

std::string Remainder(const std::string& index, const Dim& divisor) {
  return divisor == 1 || index == "0" ? "0" : Cat(Bracketed(index), " % ", divisor);
}

std::string Flatten(const Indices& at, const Shape& shape) {
  std::string position = "0";
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    position = Plus(position, Times(at[axis], Elements(Part(shape, axis + 1))));
  }
  return position;
}

Indices Unflatten(const std::string& position, const Shape& shape) {
  Indices at;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::string steps = Quotient(position, Elements(Part(shape, axis + 1)));
    const bool outermost =
        shape[axis] != 1 && shape[axis] != 0 && Elements(Part(shape, 0, axis)) == 1;
    at.push_back(outermost ? steps : Remainder(steps, shape[axis]));
  }
  return at;
}

std::string Terms::Add(const Dim& extent) {
  if (extent == 1) return "0";
  Support(extents_.size() < kMaxRank, "it reduces more than $0 axes", kMaxRank);
  extents_.push_back(extent);
  return {kReducedLetters[extents_.size() - 1]};
}

std::string Terms::Declaration() const {
  std::string text;
  for (size_t i = 0; i < extents_.size(); ++i) {
    text += Cat(i == 0 ? "" : ", ", std::string(1, kReducedLetters[i]), ":", extents_[i]);
  }
  return text;
}

Reduction::Reduction(const Shape& source, const std::vector<int>& reduced_axes, bool keep_axes)
    : axes(reduced_axes) {
  const Indices own = OwnAxes(source.size());
  for (size_t axis = 0; axis < source.size(); ++axis) {
    const bool reduced = std::ranges::count(axes, axis) > 0;
    source_at.push_back(reduced ? terms.Add(source[axis]) : own[shape.size()]);
    if (reduced && !keep_axes) continue;
    shape.push_back(reduced ? Dim(1) : source[axis]);
    result_at.push_back(reduced ? "0" : own[axis]);
  }
}

}  // namespace hone::importer
