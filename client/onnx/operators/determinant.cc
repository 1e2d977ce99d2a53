// This operator is the determinant. Gaussian elimination is written out a step at a time, until the
// matrix that is left is small enough for a formula.

#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

constexpr int64_t kLargestExpanded = 4;
constexpr int64_t kLargestEliminated = 64;

// Returns the text of the determinant of these columns of the last rows, expanded along its first
// row. It is in f64, since its terms may nearly cancel.
std::string Expansion(const Value& matrices, const Numbers& columns) {
  if (columns.empty()) return "f64(1)";
  const int64_t row = int64_t{matrices.shape.back()} - std::ssize(columns);
  std::string text;
  for (int i = 0; i < std::ssize(columns); ++i) {
    const Indices at = Joined(OwnAxes(matrices.rank() - 2), {Cat(row), Cat(columns[i])});
    text += Format("$0f64($1) * $2", i % 2 == 0 ? " + " : " - ", matrices(at),
                   Expansion(matrices, Joined(Part(columns, 0, i), Part(columns, i + 1))));
  }
  return "(" + text + ")";
}

void Det(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value* matrices = &node.In(0, 2);
  const int batch = matrices->rank() - 2;
  const Shape shape = Part(matrices->shape, 0, batch);
  int64_t size = matrices->shape.back();
  Require(matrices->shape[batch] == size, "its matrices $0 are not square", Show(matrices->shape));
  Support(size <= kLargestEliminated, "its matrices have $0 rows, and hone takes up to $1", size,
          kLargestEliminated);
  const Indices own = OwnAxes(batch + 2);
  const Indices which = Part(own, 0, batch);
  const auto entry = [&](const std::string& row, const std::string& column) {
    return (*matrices)(Joined(which, {row, column}));
  };

  // Each step swaps the row with the largest first entry to the top, and then drops that row and
  // the first column.
  const Value* pivots = &writer.Uniform(shape, FromReal(1, Type::kF64));
  for (; size > kLargestExpanded; --size) {
    const Value& sizes =
        writer.Compute(Joined(shape, {size}), "abs(" + entry(own[batch], "0") + ")");
    const std::string top = PlaceOfExtreme(writer, sizes, Op::kMax, batch, false, false)(which);
    const Value& pivot_row = writer.Compute(Joined(shape, {size}), entry(top, own[batch]));
    const std::string pivot = pivot_row(Joined(which, {"0"}));
    pivots =
        &writer.Compute(shape, Format("$0 * f64($1 if $2 == 0 else -$1)", (*pivots)(), pivot, top));
    const std::string row = Plus(own[batch], 1);
    const auto swapped = [&](const std::string& column) {
      return Format("($0 if $1 == $2 else $3)", entry("0", column), row, top, entry(row, column));
    };
    const Value& multiples = writer.Compute(
        Joined(shape, {size - 1}), Format("$0 / $1 if $1 != 0 else 0", swapped("0"), pivot));
    const std::string column = Plus(own[batch + 1], 1);
    matrices = &writer.Compute(
        Joined(shape, {size - 1, size - 1}),
        Format("$0 - $1 * $2", swapped(column), multiples(), pivot_row(Joined(which, {column}))));
  }
  const std::vector<int> columns = AxisRun(0, static_cast<int>(size));
  const std::string rest = Expansion(*matrices, {columns.begin(), columns.end()});
  node.Set(writer.Compute(shape, Cast(matrices->type, (*pivots)() + " * " + rest)));
}

}  // namespace

OperatorTable DeterminantOperators() { return {{"Det", Det}}; }

}  // namespace hone::importer
