#include "builder_worker/cuda/instructions.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "builder_worker/cuda/operations.h"

namespace hone::cuda {
namespace {

constexpr int kSide = 8;
constexpr int kLanesInRow = 4;
constexpr int kWordBytes = 4;
constexpr size_t kMostSquaresInLoad = 4;

std::string PtxType(Type type) {
  std::string name = TypeText(type);
  if (name[0] == 'i') name[0] = 's';
  return name;
}

// Returns how many 32-bit words each lane holds of a factor with this many rows.
int Words(const Instruction& instruction, int rows) {
  return rows * instruction.depth * SizeOf(instruction.operands[0]) / (kWordBytes * kWarpSize);
}

// Loads one factor of a warp's tile, which it sees as a matrix of the factor's own axis by the
// depth.
class Factor {
 public:
  Factor(Value value, const tile::Accumulate& accumulate, int which, const Origin& origin,
         Body& body)
      : instruction_(*accumulate.instruction),
        own_(accumulate.shape.dimensions[which]),
        depth_(accumulate.shape.dimensions[2].var),
        rows_(which == 0 ? instruction_.rows : instruction_.columns),
        across_(kWidestAccessBytes / SizeOf(value->type)),
        // All lanes must run the instruction, so the mask zeroes the factors instead. It zeroes
        // both, because 0 * inf is NaN.
        value_(MakeOperation(Op::kSelect,
                             {MakeTest(accumulate.mask), value, MakeConstant(value->type, 0)})),
        origin_(origin),
        body_(body) {}

  // Returns the lane's words for one step of the depth, in the order that instructions take them.
  std::vector<std::string> Load(int64_t depth) {
    std::vector<Point> squares;
    for (int64_t top = 0; top < own_.extent; top += rows_) {
      for (int left = 0; left < instruction_.depth; left += across_) {
        for (int row = 0; row < rows_; row += kSide) {
          squares.push_back({{own_.var, top + row}, {depth_, depth + left}});
        }
      }
    }
    if (HasRowsAlong(depth_)) return Converted(LoadSquares(squares, /*transposed=*/false));
    if (across_ == kSide && HasRowsAlong(own_.var))
      return LoadSquares(squares, /*transposed=*/true);
    return LoadCells(squares);
  }

 private:
  // Returns the factor without a cast from one type of whole words to another, such as that from
  // f32 to tf32. Words can be loaded first and converted afterwards.
  const ValueNode& Stored() const {
    const bool converts_words = value_->Is(Op::kCast) && SizeOf(value_->type) == kWordBytes &&
                                SizeOf(value_->operands[0]->type) == kWordBytes;
    return converts_words ? *value_->operands[0] : *value_;
  }

  std::vector<std::string> Converted(std::vector<std::string> words) {
    const Type from = Stored().type;
    if (from == value_->type) return words;
    for (std::string& word : words) {
      const std::string stored = absl::StrCat("bit_cast<", TypeText(from), ">(", word, ")");
      word = body_.Named("u32",
                         absl::StrCat("bit_cast<u32>(", CastText(stored, from, value_->type), ")"));
    }
    return words;
  }

  // Returns whether the factor is stored in shared memory, with whole, aligned vectors along `var`.
  bool HasRowsAlong(Var var) const {
    const ValueNode& load = Stored();
    if (load.kind != ValueNode::Kind::kLoad || !body_.IsShared(load.id) ||
        !load.conditions.empty() || !load.operands.empty()) {
      return false;
    }
    const Index rest = load.index - Index::Of(var);
    return !rest.Uses(var) && rest.constant() % across_ == 0 && TermsAreMultiples(rest, across_);
  }

  // Loads squares with ldmatrix, in which each group of eight lanes gives the addresses of one
  // square's rows.
  std::vector<std::string> LoadSquares(std::span<const Point> squares, bool transposed) {
    std::vector<std::string> words;
    while (!squares.empty()) {
      const size_t count = std::bit_floor(std::min(squares.size(), kMostSquaresInLoad));
      Origin origin = origin_;
      origin[transposed ? depth_ : own_.var] = FloorMod(body_.thread(), kSide);
      for (int bit = 1; bit < count; bit *= 2) {
        const Index set = FloorMod(FloorDiv(body_.thread(), int64_t{kSide} * bit), 2);
        for (const auto& [var, at] : squares[bit]) {
          origin[var] = origin[var] + set * (at - squares[0].at(var));
        }
      }
      const Index offset = Elements(body_, origin, {}, {}).At(Stored().index, squares[0]);
      const std::string pointer = body_.Pointer(Stored().id, offset);
      const std::string name = body_.NewName();
      body_.Line(absl::StrFormat("u32 %1$s[%2$d]; load_matrices<%3$s>(%1$s, %4$s);", name, count,
                                 transposed ? "true" : "false", pointer));
      for (size_t i = 0; i < count; ++i) words.push_back(absl::StrCat(name, "[", i, "]"));
      squares = squares.subspan(count);
    }
    return words;
  }

  std::vector<std::string> LoadCells(std::span<const Point> squares) {
    const int in_word = across_ / kLanesInRow;
    Origin origin = origin_;
    origin[own_.var] = FloorDiv(body_.lane(), kLanesInRow);
    origin[depth_] = FloorMod(body_.lane(), kLanesInRow) * in_word;
    std::vector<Point> cells;
    for (const Point& square : squares) {
      for (int i = 0; i < in_word; ++i) cells.emplace_back(square)[depth_] += i;
    }
    Elements elements(body_, origin, {&value_, 1}, cells);
    std::vector<std::string> words;
    for (size_t first = 0; first < cells.size(); first += in_word) {
      const std::string vector = elements.Vector(*value_, std::span(cells).subspan(first, in_word));
      words.push_back(body_.Named("u32", absl::StrCat("bit_cast<u32>(", vector, ")")));
    }
    return words;
  }

  const Instruction& instruction_;
  const tile::Dimension& own_;
  Var depth_;
  int rows_;    // One instruction covers this many elements of the factor's own axis.
  int across_;  // A row of a square has this many elements.
  Value value_;
  const Origin& origin_;
  Body& body_;
};

}  // namespace

std::string Definition(const Instruction& instruction) {
  std::vector<std::string> parameters;
  // The first list has the assembly's outputs, and the second its inputs.
  std::array<std::vector<std::string>, 2> constraints;
  // Declares `count` registers as parameters, and returns the PTX operand that lists them.
  const auto add = [&](char name, int count) {
    const bool result = name == 'c';
    const char* kind = !result ? "r" : IsFloat(instruction.accumulator) ? "+f" : "+r";
    std::vector<std::string> registers;
    for (int i = 0; i < count; ++i) {
      registers.push_back(absl::StrCat("%", parameters.size()));
      parameters.push_back(absl::StrFormat(
          "%s %c%d", result ? TypeText(instruction.accumulator) + "&" : "u32", name, i));
      constraints[result ? 0 : 1].push_back(absl::StrFormat("\"%s\"(%c%d)", kind, name, i));
    }
    return absl::StrCat("{", absl::StrJoin(registers, ", "), "}");
  };
  const std::string c = add('c', instruction.rows * instruction.columns / kWarpSize);
  const std::string a = add('a', Words(instruction, instruction.rows));
  const std::string b = add('b', Words(instruction, instruction.columns));
  return absl::StrFormat(
      "HONE_INLINE void %1$s(%2$s) {\n"
      "  asm volatile(\"mma.sync.aligned.m%3$dn%4$dk%5$d.row.col.%6$s.%7$s.%8$s.%6$s \"\n"
      "               \"%9$s, %10$s, %11$s, %9$s;\"\n"
      "               : %12$s\n"
      "               : %13$s);\n}\n",
      std::string(instruction.name), absl::StrJoin(parameters, ", "), instruction.rows,
      instruction.columns, instruction.depth, PtxType(instruction.accumulator),
      PtxType(instruction.operands[0]), PtxType(instruction.operands[1]), c, a, b,
      absl::StrJoin(constraints[0], ", "), absl::StrJoin(constraints[1], ", "));
}

std::vector<Point> ResultPoints(const tile::Shape& shape, const Index& lane, Origin& origin) {
  const tile::Dimension& rows = shape.dimensions[0];
  const tile::Dimension& columns = shape.dimensions[1];
  origin[rows.var] = FloorDiv(lane, kLanesInRow);
  origin[columns.var] = FloorMod(lane, kLanesInRow) * 2;
  std::vector<Point> points;
  for (int64_t top = 0; top < rows.extent; top += kSide) {
    for (int64_t left = 0; left < columns.extent; left += kSide) {
      for (const int half : {0, 1}) points.push_back({{rows.var, top}, {columns.var, left + half}});
    }
  }
  return points;
}

std::vector<std::string> LoadFactors(const tile::Accumulate& accumulate, int64_t depth,
                                     const Origin& origin, Body& body) {
  const std::array<Value, 2> values = *MatchFactors(*accumulate.instruction, accumulate.term);
  std::vector<std::string> words = Factor(values[0], accumulate, 0, origin, body).Load(depth);
  std::ranges::move(Factor(values[1], accumulate, 1, origin, body).Load(depth),
                    std::back_inserter(words));
  return words;
}

void AddProducts(const tile::Accumulate& accumulate, std::span<const std::string> words,
                 const std::function<std::string(const Point&)>& accumulator, Body& body) {
  const Instruction& instruction = *accumulate.instruction;
  const tile::Dimension& rows = accumulate.shape.dimensions[0];
  const tile::Dimension& columns = accumulate.shape.dimensions[1];
  // The words are those of the rows, followed by those of the columns.
  const auto append = [&](int64_t start, int size, std::vector<std::string>& arguments) {
    std::copy_n(words.begin() + Words(instruction, static_cast<int>(start)),
                Words(instruction, size), std::back_inserter(arguments));
  };
  for (int64_t top = 0; top < rows.extent; top += instruction.rows) {
    for (int64_t column = 0; column < columns.extent; column += instruction.columns) {
      std::vector<std::string> arguments;
      for (int64_t row = top; row < top + instruction.rows; row += kSide) {
        for (const int half : {0, 1}) {
          arguments.push_back(accumulator({{rows.var, row}, {columns.var, column + half}}));
        }
      }
      append(top, instruction.rows, arguments);
      append(rows.extent + column, instruction.columns, arguments);
      body.Line(
          absl::StrCat(std::string(instruction.name), "(", absl::StrJoin(arguments, ", "), ");"));
    }
  }
}

}  // namespace hone::cuda
