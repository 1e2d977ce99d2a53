#include "common/rewrite/softmax_product.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "common/rewrite/reads.h"
#include "common/workload/nodes.h"

namespace hone::rewrite {
namespace {

// A match writes out at most this many stages, and none that has grown past this many nodes.
constexpr int kMostOpenedStages = 256;
constexpr int64_t kLargestScore = 1000;

bool IsRead(const Expr& expr) { return expr->kind == ExprNode::Kind::kRead; }
bool IsNumber(const Expr& expr, double number) { return IsConstant(*expr) && expr->real == number; }
bool IsAlike(const Expr& a, const Expr& b) { return StructureOf(*a) == StructureOf(*b); }

Expr MinusInfinity(Type type) {
  return MakeConstant(FromReal(-std::numeric_limits<double>::infinity(), type));
}

// Returns the expression without the casts at its top that change no value.
Expr Unwidened(Expr expr) {
  while (expr->Is(Op::kCast) && IsFloat(expr->operands[0]->type) &&
         Holds(expr->type, expr->operands[0]->type)) {
    expr = expr->operands[0];
  }
  return expr;
}

class SoftmaxMatcher {
 public:
  SoftmaxMatcher(const Workload& workload, const Tensor& sum)
      : workload_(workload), axes_(sum.stage->axes), keys_(sum.rank()) {}

  absl::StatusOr<SoftmaxProduct> Match(const Expr& body) {
    const Expr term = Open(SubstituteAxes(body, AxisIndices(keys_ + 1), axes_));
    for (int side = 0; side < 2 && term->Is(Op::kMul); ++side) {
      std::optional<SoftmaxWeight> weight = MatchWeight(term->operands[side]);
      if (weight) return Complete({*std::move(weight), term->operands[1 - side]});
    }
    return absl::InvalidArgumentError(
        "its terms are not values times exp(score - peak), where peak is a max of the scores");
  }

 private:
  absl::StatusOr<SoftmaxProduct> Complete(SoftmaxProduct found) {
    const Expr& peak = found.weight.peak;
    double rows = 1;
    for (Var axis = 0; axis < keys_; ++axis) {
      if (!UsesAxis(*peak, axis)) continue;
      rows_.push_back(axis);
      rows *= static_cast<double>(axes_[axis].extent);
    }
    found.rows = rows_;
    found.score = Unwidened(Expand(TermOf(peak, Op::kMax)));
    for (Var axis = 0; axis < keys_; ++axis) {
      if (UsesAxis(*found.score, axis) && !UsesAxis(*peak, axis)) rows = 0;
    }
    if (rows != static_cast<double>(workload_.tensors[peak->id].elements()) ||
        !FitsScore(found.weight, found.score)) {
      return absl::InvalidArgumentError(
          "its weights do not take from each score the greatest of the same row");
    }
    if (!FindTotal(found)) {
      return absl::InvalidArgumentError("its weights are not divided by their own sum");
    }
    bool once = true;
    Rebuild(found.score, [&](const Expr& node) {
      if (!IsRead(node) || !SpansScores(node) || !IsReduction(node->id)) return node;
      const auto known = std::ranges::find(found.products, node->id, &ExprNode::id);
      if (known == found.products.end()) {
        found.products.push_back(node);
      } else {
        once &= IsAlike(*known, node);
      }
      return node;
    });
    if (!once) return absl::InvalidArgumentError("a score reads one product at several places");
    return found;
  }

  // Without a division, any stage may be the total, and none need be.
  bool FindTotal(SoftmaxProduct& found) {
    const SoftmaxWeight& weight = found.weight;
    const auto sums_weights = [&](const Expr& total) {
      const Expr term = TermOf(total, Op::kAdd);
      std::optional<SoftmaxWeight> own = term ? MatchWeight(term) : std::nullopt;
      if (!own || own->total || !IsAlike(own->exp, weight.exp) || !FitsScore(*own, found.score)) {
        return false;
      }
      found.total = total;
      found.total_term = std::move(own);
      return true;
    };
    if (weight.total) return sums_weights(weight.total);
    const Tensor& peak = workload_.tensors[weight.peak->id];
    for (TensorId id = weight.peak->id + 1; id < std::ssize(workload_.tensors); ++id) {
      const Tensor& tensor = workload_.tensors[id];
      opened_ = 0;
      if (tensor.shape == peak.shape && tensor.lengths == peak.lengths &&
          sums_weights(MakeRead(id, tensor.type, weight.peak->operands))) {
        break;
      }
    }
    return true;
  }

  // Returns whether the weight's score is the maximum's term wherever its guards hold, and they
  // fail only where that term is -inf.
  bool FitsScore(const SoftmaxWeight& weight, const Expr& term) {
    const Expr score = Unwidened(Expand(weight.score));
    Expr mask;
    bool needs_mask = !IsAlike(score, term);
    if (term->Is(Op::kSelect) && IsAlike(term->operands[2], MinusInfinity(term->type))) {
      mask = term->operands[0];
    }
    if (needs_mask && !(mask && IsAlike(Unwidened(term->operands[1]), score))) return false;
    for (const Expr& written : weight.guards) {
      const Expr guard = Expand(written);
      if (mask && IsAlike(guard, mask)) {
        needs_mask = false;
      } else if (!TestsForSeen(guard, term)) {
        return false;
      }
    }
    return !needs_mask;
  }

  // Returns whether `guard` says that the score is not -inf.
  static bool TestsForSeen(const Expr& guard, const Expr& score) {
    const Expr& test = guard->Is(Op::kNot) ? guard->operands[0] : guard;
    return test->Is(guard->Is(Op::kNot) ? Op::kEqual : Op::kNotEqual) &&
           IsAlike(test->operands[1], MinusInfinity(test->operands[1]->type)) &&
           IsAlike(Unwidened(test->operands[0]), score);
  }

  std::optional<SoftmaxWeight> MatchWeight(Expr expr) {
    SoftmaxWeight weight;
    for (; !(expr = Open(expr))->Is(Op::kExp);) {
      if (expr->Is(Op::kCast) && IsFloat(expr->operands[0]->type)) {
        weight.exp_casts.insert(weight.exp_casts.begin(), expr->type);
        expr = expr->operands[0];
      } else if (expr->Is(Op::kDiv) && !weight.total) {
        weight.total = OpenedRead(expr->operands[1]);
        if (!weight.total) return std::nullopt;
        weight.quotient_casts = std::exchange(weight.exp_casts, {});
        expr = expr->operands[0];
      } else if (expr->Is(Op::kSelect) &&
                 (IsNumber(expr->operands[1], 0) || IsNumber(expr->operands[2], 0))) {
        const bool holds = IsNumber(expr->operands[2], 0);
        weight.guards.push_back(holds ? expr->operands[0]
                                      : MakeOperation(Op::kNot, {expr->operands[0]}));
        weight.zero_if_unseen |= !weight.total;
        expr = expr->operands[holds ? 1 : 2];
      } else {
        return std::nullopt;
      }
    }
    weight.exp = expr;
    for (expr = expr->operands[0]; !(expr = Open(expr))->Is(Op::kSub);) {
      if (expr->Is(Op::kMul) && IsConstant(*expr->operands[0])) {
        expr = MakeOperation(Op::kMul, {expr->operands[1], expr->operands[0]});
      }
      const bool scales = (expr->Is(Op::kMul) || expr->Is(Op::kDiv)) &&
                          IsConstant(*expr->operands[1]) && expr->operands[1]->real > 0 &&
                          std::isfinite(expr->operands[1]->real);
      if (!scales && !(expr->Is(Op::kCast) && IsFloat(expr->operands[0]->type)))
        return std::nullopt;
      weight.scalings.insert(weight.scalings.begin(), expr);
      expr = expr->operands[0];
    }
    weight.score = expr->operands[0];
    weight.peak = OpenedRead(expr->operands[1]);
    if (!weight.peak || !IsFloat(expr->type) || expr->type != weight.exp->type ||
        !TermOf(weight.peak, Op::kMax)) {
      return std::nullopt;
    }
    return weight;
  }

  // Returns the term of the stage that is read, if that reduces one axis like the keys by `op`.
  Expr TermOf(const Expr& read, Op op) const {
    const Tensor& tensor = workload_.tensors[read->id];
    if (!IsReduction(read->id) || tensor.stage->reduction != op || !IsFloat(tensor.type) ||
        std::ssize(tensor.stage->axes) != tensor.rank() + 1 || UsesAxis(*read, keys_) ||
        tensor.stage->axes.back().Length() != axes_.back().Length()) {
      return nullptr;
    }
    std::optional<std::vector<Index>> position = PositionOf(read, axes_);
    if (!position) return nullptr;
    position->push_back(Index::Of(keys_));
    const Expr term = SubstituteAxes(tensor.stage->body, *position, axes_);
    // A maximum that is rounded is no longer one of the scores.
    return op == Op::kMax && !Holds(tensor.type, Unwidened(term)->type) ? nullptr : term;
  }

  bool IsReduction(TensorId id) const {
    const std::optional<Stage>& stage = workload_.tensors[id].stage;
    return stage && stage->reduction && !stage->step && !stage->sorts();
  }

  bool SpansScores(const Expr& read) const {
    return UsesAxis(*read, keys_) && PositionOf(read, axes_) &&
           std::ranges::all_of(rows_, [&](Var axis) { return UsesAxis(*read, axis); });
  }

  // Returns the definition of the element that `expr` reads, if that is of an elementwise stage.
  // Otherwise it returns `expr`.
  Expr OpenOnce(const Expr& expr) {
    if (!IsRead(expr)) return expr;
    const Tensor& tensor = workload_.tensors[expr->id];
    if (!tensor.stage || tensor.stage->reduction || tensor.stage->step) return expr;
    const std::optional<std::vector<Index>> position = PositionOf(expr, axes_);
    if (!position || ++opened_ > kMostOpenedStages) return expr;
    return MakeCast(SubstituteAxes(tensor.stage->body, *position, axes_), tensor.type);
  }

  Expr Open(Expr expr) {
    for (Expr before; std::exchange(before, expr) != expr;) expr = OpenOnce(expr);
    return expr;
  }

  // Returns the read that `expr` copies or widens, or null.
  Expr OpenedRead(Expr expr) {
    for (Expr before; std::exchange(before, expr) != expr;) expr = Unwidened(OpenOnce(expr));
    return IsRead(expr) ? expr : nullptr;
  }

  // Writes out the elementwise stages that have an element for each row and key.
  Expr Expand(const Expr& expr) {
    return Rebuild(expr, [&](const Expr& node) {
      if (!IsRead(node) || !SpansScores(node)) return node;
      const Expr opened = OpenOnce(node);
      const Expr expanded = opened == node ? node : Expand(opened);
      return SummaryOf(expanded).nodes <= kLargestScore ? expanded : node;
    });
  }

  const Workload& workload_;
  const std::vector<Axis>& axes_;
  const Var keys_;
  std::vector<Var> rows_;
  int opened_ = 0;
};

}  // namespace

Expr SoftmaxWeight::Scaled(Expr difference, bool rounded) const {
  for (const Expr& scaling : scalings) {
    if (!scaling->Is(Op::kCast)) {
      const Expr factor = MakeCast(scaling->operands[1], difference->type);
      difference = MakeOperation(scaling->op, {difference, factor});
    } else if (rounded) {
      difference = MakeCast(difference, scaling->type);
    }
  }
  return difference;
}

std::optional<std::vector<Index>> PositionOf(const Expr& read, std::span<const Axis> axes) {
  return ReadsOf({.axes = {axes.begin(), axes.end()}, .body = read}).back().Position();
}

absl::StatusOr<SoftmaxProduct> FindSoftmaxProduct(const Workload& workload, TensorId stage) {
  const Tensor& sum = workload.tensors[stage];
  if (sum.stage->reduction != Op::kAdd || !IsFloat(sum.type) ||
      std::ssize(sum.stage->axes) != sum.rank() + 1) {
    return absl::InvalidArgumentError("it is not a sum of floats along one axis");
  }
  return SoftmaxMatcher(workload, sum).Match(sum.stage->body);
}

}  // namespace hone::rewrite
