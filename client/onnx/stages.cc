#include "client/onnx/stages.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/onnx/refusal.h"

namespace hone::importer {
namespace {

struct Piece {
  Dim begin;
  std::string read;
};

// Returns the text that reads the piece which `index` falls in. The choices form a balanced tree,
// since the language limits nesting.
std::string ChoosePiece(std::span<const Piece> pieces, const std::string& index) {
  if (pieces.size() == 1) return pieces[0].read;
  const size_t half = pieces.size() / 2;
  return Format("($0 if $1 < $2 else $3)", ChoosePiece(pieces.first(half), index), index,
                pieces[half].begin, ChoosePiece(pieces.subspan(half), index));
}

}  // namespace

const Value& JoinInSteps(Sequence parts, absl::FunctionRef<const Value&(const Sequence&)> join) {
  constexpr size_t kMostAtOnce = 64;
  while (parts.size() > kMostAtOnce) {
    Sequence joined;
    for (size_t first = 0; first < parts.size(); first += kMostAtOnce) {
      joined.push_back(&join(Part(parts, first, first + kMostAtOnce)));
    }
    parts = std::move(joined);
  }
  return join(parts);
}

const Value& Converted(WorkloadWriter& writer, const Value& x, Type type) {
  return x.type == type || x.stored == type ? x : writer.Compute(x.shape, Cast(type, x()));
}

// Runs of axes with equal numbers of elements are matched, so that an index is made only from the
// axes that bear on it.
const Value& Reshaped(WorkloadWriter& writer, const Value& x, const Shape& shape) {
  Require(Agree(Elements(shape), x.elements()), "the shape $0 cannot become $1", Show(x.shape),
          Show(shape));
  if (shape == x.shape) return x;
  if (x.uniform) return writer.Uniform(shape, *x.uniform);
  const Indices own = OwnAxes(shape.size());
  Indices at;
  size_t begin = 0;
  for (size_t axis = 1; axis <= x.shape.size(); ++axis) {
    const Shape run = Part(x.shape, at.size(), axis);
    size_t end = begin;
    while (end < shape.size() && Elements(Part(shape, begin, end)) != Elements(run)) ++end;
    if (axis < x.shape.size() && Elements(Part(shape, begin, end)) != Elements(run)) continue;
    at = Joined(at, Unflatten(Flatten(Part(own, begin, end), Part(shape, begin, end)), run));
    begin = end;
  }
  return writer.Compute(shape, x(at));
}

const Value& Transposed(WorkloadWriter& writer, const Value& x, const std::vector<int>& order) {
  Require(order.size() == x.shape.size(), "it orders $0 axes of $1", order.size(), x.rank());
  const Indices own = OwnAxes(order.size());
  Shape shape;
  Indices at(order.size());
  for (const int axis : order) {
    at[axis] = own[shape.size()];
    shape.push_back(x.shape[axis]);
  }
  return writer.Compute(shape, x(at));
}

const Value& Concatenated(WorkloadWriter& writer, const Sequence& parts, int axis) {
  if (parts.size() > 1 && writer.Grows(*parts[0], axis)) {
    const Value& rows = Concatenated(writer, Part(parts, 1), axis);
    if (rows.elements() != 0) return writer.Extend(*parts[0], rows);
  }
  Shape whole = parts[0]->shape;
  whole[axis] = 0;
  for (const Value* part : parts) {
    Shape others = part->shape;
    if (others.size() == whole.size()) others[axis] = whole[axis];
    Require(std::ranges::equal(others, whole, Agree),
            "the shapes $0 and $1 do not join along axis $2", Show(parts[0]->shape),
            Show(part->shape), axis);
    for (size_t i = 0; i < whole.size(); ++i) {
      if (NeverAbove(others[i], whole[i])) whole[i] = others[i];
    }
    whole[axis] += part->shape[axis];
    Elements(whole);
  }
  const Indices own = OwnAxes(whole.size());
  return JoinInSteps(parts, [&](const Sequence& some) -> const Value& {
    Shape shape = whole;
    shape[axis] = 0;
    std::vector<Piece> pieces;
    for (const Value* part : some) {
      Shape piece = whole;
      piece[axis] = part->shape[axis];
      Indices at = BroadcastIndices(part->shape, piece);
      at[axis] = Plus(own[axis], -shape[axis]);
      if (part->shape[axis] != 0) pieces.push_back({shape[axis], (*part)(at)});
      shape[axis] += part->shape[axis];
    }
    return pieces.empty() ? *some[0] : writer.Compute(shape, ChoosePiece(pieces, own[axis]));
  });
}

const Value& Stacked(WorkloadWriter& writer, Sequence parts, int new_axis) {
  for (const Value*& part : parts) {
    const Shape& shape = part->shape;
    part = &Reshaped(writer, *part,
                     Joined(Joined(Part(shape, 0, new_axis), {1}), Part(shape, new_axis)));
  }
  return Concatenated(writer, parts, new_axis);
}

Sequence SplitAlong(WorkloadWriter& writer, const Value& x, int axis, const Shape& sizes) {
  const auto fits = [&](const Dim& size) { return size >= 0 && size <= x.shape[axis]; };
  Require(std::ranges::all_of(sizes, fits) &&
              Agree(std::accumulate(sizes.begin(), sizes.end(), Dim(0)), x.shape[axis]),
          "the sizes $0 do not split an axis of $1", Show(sizes), x.shape[axis]);
  Sequence parts;
  Dim begin = 0;
  for (const Dim& size : sizes) {
    Shape shape = x.shape;
    shape[axis] = size;
    Indices at = OwnAxes(shape.size());
    at[axis] = size != 0 ? Plus(at[axis], begin) : "0";
    parts.push_back(&writer.Compute(shape, x(at)));
    begin += size;
  }
  return parts;
}

const Value& OneOf(WorkloadWriter& writer, const Value& condition, const Value& chosen,
                   const Value& other) {
  Support(chosen.rank() == other.rank(), "data decides whether its result's shape is $0 or $1",
          Show(chosen.shape), Show(other.shape));
  const auto either = [&](const std::string& a, const std::string& b) {
    return Format("($0) if $1 != 0 else ($2)", a, Along(condition, -1, {}), b);
  };
  Shape shape = chosen.shape;
  for (int axis = 0; axis < chosen.rank(); ++axis) {
    const Dim& a = chosen.shape[axis];
    const Dim& b = other.shape[axis];
    if (a != b) shape[axis] = writer.Decide("count", either(a.text(), b.text()), Greatest(a, b));
  }
  std::vector<Placement> places;
  for (const Dim& extent : shape) places.push_back({extent});
  return writer.Compute(
      shape, either(Padded(writer, chosen, places, "0")(), Padded(writer, other, places, "0")()));
}

const Value& Padded(WorkloadWriter& writer, const Value& x, const std::vector<Placement>& places,
                    const std::string& fill) {
  Shape shape = x.shape;
  Indices at = OwnAxes(shape.size());
  std::vector<std::string> guards;
  size_t axis = shape.size() - places.size();
  for (const Placement& place : places) {
    const Dim end = place.offset + (x.shape[axis] - 1) * place.step + 1;
    if (!NeverAbove(place.offset, 0)) guards.push_back(Cat(place.offset, " <= ", at[axis]));
    if (!NeverAbove(place.extent, end)) guards.push_back(Cat(at[axis], " < ", end));
    at[axis] = Plus(at[axis], -place.offset);
    if (place.step > 1) guards.push_back(Remainder(at[axis], place.step) + " == 0");
    at[axis] = Quotient(at[axis], place.step);
    shape[axis++] = place.extent;
  }
  if (guards.empty()) return writer.Compute(shape, x(at));
  return writer.Compute(shape, Cat(x(at), " if ", absl::StrJoin(guards, " and "), " else ", fill));
}

const Value& Softmax(WorkloadWriter& writer, const Value& x, const std::vector<int>& axes) {
  const Reduction row(x.shape, axes);
  const Value& peak = writer.Reduce(Op::kMax, row.shape, row.terms, x(row.source_at));
  const Value& exp = writer.Compute(x.shape, Format("exp($0 - $1)", x(), peak(row.result_at)));
  const Value& total = writer.Reduce(Op::kAdd, row.shape, row.terms, exp(row.source_at));
  return writer.Compute(x.shape, exp() + " / " + total(row.result_at));
}

const Value& PlaceOfExtreme(WorkloadWriter& writer, const Value& x, Op extreme, int axis,
                            bool keep_axis, bool last) {
  const Reduction row(x.shape, {axis}, keep_axis);
  const Value& peak = writer.Reduce(extreme, row.shape, row.terms, x(row.source_at));
  // A NaN is the extreme wherever there is one, as in NumPy.
  return writer.Reduce(last ? Op::kMax : Op::kMin, row.shape, row.terms,
                       Format("i64($0) if $1 == $2 or $1 != $1 else $3", row.source_at[axis],
                              x(row.source_at), peak(), last ? Dim(0) : x.shape[axis]));
}

std::string WrappedIndex(WorkloadWriter& writer, const Value& indices, const Indices& at,
                         const Dim& extent, std::optional<int64_t> coordinate) {
  writer.CheckIndices(indices, -extent, extent, coordinate);
  if (indices.elements() == 0) return "0";
  constexpr int64_t kMostSearched = 4096;
  const int64_t step = coordinate ? int64_t{indices.shape.back()} : 1;
  const int64_t distinct =
      indices.uniform || !indices.known() ? 1 : int64_t{indices.elements()} / step;
  bool negative = !indices.known() || distinct > kMostSearched;
  for (int64_t i = 0; i < distinct && !negative; ++i) {
    negative = indices.Element(i * step + coordinate.value_or(0)).integer < 0;
  }
  const std::string index =
      negative ? Format("($0 + $1 if $0 < 0 else $0)", indices(at), extent) : indices(at);
  // The language clamps only an index that reads a tensor.
  const bool is_read = index.find('[') != std::string::npos;
  return is_read || (indices.known() && extent.fixed())
             ? index
             : Format("min(max($0, 0), $1)", index, extent - 1);
}

Indices Coordinates(WorkloadWriter& writer, const Value& indices, const Indices& at, const Value& x,
                    int64_t first) {
  const int64_t depth = indices.shape.back();
  Require(depth <= x.rank() - first, "its indices have too many coordinates");
  Indices coordinates;
  for (int64_t i = 0; i < depth; ++i) {
    coordinates.push_back(
        WrappedIndex(writer, indices, Joined(at, {Cat(i)}), x.shape[first + i], i));
  }
  return coordinates;
}

const Value& Product::Sum(WorkloadWriter& writer) const {
  return writer.Reduce(Op::kAdd, shape, terms, (*left)(left_at) + " * " + (*right)(right_at));
}

Product MatrixProduct(const Value& left, const Value& right) {
  const bool rows = left.rank() > 1;
  const bool columns = right.rank() > 1;
  Require(left.rank() > 0 && right.rank() > 0 &&
              Agree(left.shape.back(), right.shape[columns ? right.rank() - 2 : 0]),
          "the shapes $0 and $1 do not multiply", Show(left.shape), Show(right.shape));
  const Shape left_batch = Part(left.shape, 0, rows ? left.rank() - 2 : 0);
  const Shape right_batch = Part(right.shape, 0, columns ? right.rank() - 2 : 0);
  const Shape batch = BroadcastShapes(left_batch, right_batch);
  Product product = {.left = &left,
                     .right = &right,
                     .shape = batch,
                     .left_at = BroadcastIndices(left_batch, batch),
                     .right_at = BroadcastIndices(right_batch, batch)};
  const auto add_axis = [&](const Dim& extent) {
    product.shape.push_back(extent);
    return OwnAxes(product.shape.size()).back();
  };
  const std::string term =
      product.terms.Add(Least(left.shape.back(), right.shape[columns ? right.rank() - 2 : 0]));
  if (rows) product.left_at.push_back(add_axis(left.shape[left.rank() - 2]));
  product.left_at.push_back(term);
  product.right_at.push_back(term);
  if (columns) product.right_at.push_back(add_axis(right.shape.back()));
  return product;
}

std::string PackedField(const Value& bytes, Indices at, int64_t bits) {
  if (bits == 8) return Cast(Type::kI32, bytes(at));
  const std::string field = std::exchange(at.back(), Quotient(at.back(), 8 / bits));
  return Format("($0 >> $1 * $2 & $3)", Cast(Type::kI32, bytes(at)), Remainder(field, 8 / bits),
                bits, (1 << bits) - 1);
}

std::string Along(const Value& vector, int axis, const Shape& stage) {
  if (vector.elements() == 1) return vector(Indices(vector.rank(), "0"));
  Require(axis >= 0 && axis < std::ssize(stage) && vector.shape == Shape{stage[axis]},
          "the shape $0 does not fit axis $1 of $2", Show(vector.shape), axis, Show(stage));
  return vector({OwnAxes(stage.size())[axis]});
}

}  // namespace hone::importer
