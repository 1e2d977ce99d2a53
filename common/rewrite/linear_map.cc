#include "common/rewrite/linear_map.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <vector>

#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone::rewrite {
namespace {

// Writes sums of multiples of the inputs, and makes each distinct operation only once.
class SumWriter {
 public:
  explicit SumWriter(std::span<const Expr> inputs) : inputs_(inputs) {}

  // Two rows that differ only in some signs are the sum and the difference of the same two parts.
  Expr RowOf(const Matrix& matrix, const std::vector<double>& row) {
    const auto mirrors = [&](const std::vector<double>& other) {
      return other != row && std::ranges::equal(other, row, [](double a, double b) {
               return std::abs(a) == std::abs(b);
             });
    };
    const auto mirror = std::ranges::find_if(matrix, mirrors);
    std::vector<double> parts[2] = {row, row};
    for (size_t i = 0; i < row.size(); ++i) {
      parts[mirror != matrix.end() && (*mirror)[i] != row[i] ? 0 : 1][i] = 0;
    }
    const Signed sum = Plus(Sum(parts[0]), Sum(parts[1]));
    return sum.negated ? Make(Op::kNegate, {sum.value}) : sum.value;
  }

 private:
  // A value whose sign is kept apart, so that x and -x share their work. A null value is zero.
  struct Signed {
    Expr value;
    bool negated = false;
  };

  Expr Make(Op op, std::vector<Expr> operands) {
    Expr& made = made_[{op, operands}];
    if (!made) made = MakeOperation(op, std::move(operands));
    return made;
  }

  Signed Plus(const Signed& a, const Signed& b) {
    if (!a.value || !b.value) return a.value ? a : b;
    if (a.negated == b.negated) return {Make(Op::kAdd, {a.value, b.value}), a.negated};
    return {a.negated ? Make(Op::kSub, {b.value, a.value}) : Make(Op::kSub, {a.value, b.value})};
  }

  // Inputs whose coefficients have the same size are added first, and then multiplied once. The
  // coefficients are negated if need be to make the last one positive.
  Signed Sum(const std::vector<double>& coefficients) {
    const auto last = std::find_if(coefficients.rbegin(), coefficients.rend(),
                                   [](double coefficient) { return coefficient != 0; });
    if (last == coefficients.rend()) return {};
    std::map<double, Signed> by_size;
    for (size_t i = 0; i < coefficients.size(); ++i) {
      if (coefficients[i] == 0) continue;
      Signed& group = by_size[std::abs(coefficients[i])];
      group = Plus(group, {inputs_[i], coefficients[i] * *last < 0});
    }
    Signed sum;
    for (auto& [size, group] : by_size) {
      Expr& factor = constants_[size];
      if (!factor) factor = MakeConstant(FromReal(size, group.value->type));
      if (size != 1) group.value = Make(Op::kMul, {group.value, factor});
      sum = Plus(sum, group);
    }
    return {sum.value, sum.negated != (*last < 0)};
  }

  std::span<const Expr> inputs_;
  std::map<std::tuple<Op, std::vector<Expr>>, Expr> made_;
  std::map<double, Expr> constants_;
};

}  // namespace

Expr ApplyMatrix(const Matrix& matrix, Var axis, std::span<const Expr> inputs) {
  SumWriter writer(inputs);
  std::vector<Expr> rows;
  for (const std::vector<double>& row : matrix) rows.push_back(writer.RowOf(matrix, row));
  return Cases(axis, rows);
}

Expr Cases(Var axis, std::span<const Expr> cases) {
  Expr chosen = cases.back();
  for (int64_t value = std::ssize(cases) - 1; value-- > 0;) {
    const Expr test = MakeOperation(Op::kLessEqual, {MakeAxis(axis), ToExpr(value)});
    chosen = MakeOperation(Op::kSelect, {test, cases[value], chosen});
  }
  return chosen;
}

}  // namespace hone::rewrite
