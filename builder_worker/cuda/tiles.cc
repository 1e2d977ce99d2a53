#include "builder_worker/cuda/tiles.h"

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "builder_worker/cuda/instructions.h"
#include "builder_worker/cuda/operations.h"

namespace hone::cuda {
namespace {

// The points of a shape whose coordinates are multiples of `steps`, or all where those run out.
std::vector<Point> Corners(const tile::Shape& shape, std::span<const int> steps) {
  std::vector<Point> points(1);
  for (size_t i = 0; i < shape.dimensions.size(); ++i) {
    const tile::Dimension& dimension = shape.dimensions[i];
    std::vector<Point> longer;
    for (const Point& point : points) {
      for (int64_t at = 0; at < dimension.extent; at += i < steps.size() ? steps[i] : 1) {
        longer.emplace_back(point).emplace(dimension.var, at);
      }
    }
    points = std::move(longer);
  }
  return points;
}

// A fragment of the matrix that starts at `corner` and lies along two of the tile's variables.
std::vector<Point> Cells(const std::vector<Cell>& fragment, const Point& corner, Var rows,
                         Var columns) {
  std::vector<Point> points;
  for (const Cell& cell : fragment) {
    Point& point = points.emplace_back(corner);
    point[rows] = point[rows] + cell.row;
    point[columns] = point[columns] + cell.column;
  }
  return points;
}

}  // namespace

std::vector<Point> TileEmitter::OwnPoints(const tile::Shape& shape) const {
  const Instruction* instruction = grid_.instruction;
  if (!instruction) return Corners(shape, {});
  const std::vector<Cell> fragment = SpellingOf(*instruction).accumulators(grid_.lane);
  std::vector<Point> points;
  for (const Point& corner : Corners(shape, std::array{instruction->rows, instruction->columns})) {
    for (Point& point : Cells(fragment, corner, shape.dimensions[0].var, shape.dimensions[1].var)) {
      points.push_back(std::move(point));
    }
  }
  return points;
}

std::string& TileEmitter::Accumulator(const tile::Shape& shape, Point point) {
  for (const tile::Dimension& dimension : shape.dimensions) {
    if (dimension.reduces) point.erase(dimension.var);
  }
  return accumulators_[point];
}

void TileEmitter::Where(const std::string& test, const std::string& statement) {
  body_.Line(test == "true" ? statement : absl::StrCat("if (", test, ") ", statement));
}

void TileEmitter::Start(const tile::Reduce& reduce) {
  reduce_ = &reduce;
  accumulators_.clear();
  const std::string identity = ConstantText(*Identity(reduce.op, reduce.type));
  for (const Point& point : OwnPoints(reduce.shape)) {
    std::string& name = Accumulator(reduce.shape, point);
    if (name.empty()) name = body_.Variable(reduce.type, identity);
  }
}

void TileEmitter::Add(const tile::Accumulate& accumulate) {
  if (accumulate.instruction) return AddProducts(accumulate);
  for (const Point& point : OwnPoints(accumulate.shape)) {
    const std::string wanted = body_.Test(accumulate.mask, point);
    if (wanted == "false" || body_.Test(accumulate.support, point) == "false") continue;
    const std::array operands = {Accumulator(accumulate.shape, point),
                                 body_.Evaluate(accumulate.term, point)};
    Where(wanted, absl::StrCat(operands[0], " = ",
                               OperationText(reduce_->op, reduce_->type, operands), ";"));
  }
}

// All lanes take part, so the mask turns factors to zero instead: both, as 0 * inf is NaN. A
// factor's mask is taken at the start of the dimension that it lacks, where a tail is longest.
void TileEmitter::AddProducts(const tile::Accumulate& accumulate) {
  const Instruction& instruction = *accumulate.instruction;
  const Spelling& spelling = SpellingOf(instruction);
  const Var rows = accumulate.shape.dimensions[0].var;
  const Var columns = accumulate.shape.dimensions[1].var;
  const Var depth = accumulate.shape.dimensions[2].var;
  const std::array<Value, 2> factors = *MatchFactors(instruction, accumulate.term);
  const auto operand = [&](int which, Point corner) {
    const Value masked = MakeOperation(Op::kSelect, {MakeTest(accumulate.mask), factors[which],
                                                     MakeConstant(factors[which]->type, 0)});
    corner[which == 0 ? columns : rows] = 0;
    std::vector<std::string> names;
    for (const Point& point : Cells(spelling.factors[which](grid_.lane), corner,
                                    which == 0 ? rows : depth, which == 0 ? depth : columns)) {
      names.push_back(body_.Evaluate(masked, point));
    }
    return absl::StrCat("{", absl::StrJoin(names, ", "), "}");
  };
  const std::array steps = {instruction.rows, instruction.columns, instruction.depth};
  for (const Point& corner : Corners(accumulate.shape, steps)) {
    std::vector<std::string> arguments;
    for (const Point& point : Cells(spelling.accumulators(grid_.lane), corner, rows, columns)) {
      arguments.push_back(Accumulator(accumulate.shape, point));
    }
    for (const int which : {0, 1}) arguments.push_back(operand(which, corner));
    body_.Line(absl::StrCat(std::string(spelling.name), "(", absl::StrJoin(arguments, ", "), ");"));
  }
}

void TileEmitter::Store(const tile::Write& write) {
  for (const Point& point : OwnPoints(write.shape)) {
    const std::string wanted = body_.Test(write.mask, point);
    if (wanted == "false") continue;
    for (const auto& [address, value] : write.stores) {
      const std::string name = body_.Evaluate(value, point, Accumulator(write.shape, point));
      Where(wanted,
            absl::StrCat(body_.Element(address.buffer, body_.IndexText(address.offset, point)),
                         " = ", name, ";"));
    }
  }
}

}  // namespace hone::cuda
