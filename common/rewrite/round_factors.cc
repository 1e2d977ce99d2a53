#include "common/rewrite/round_factors.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/rewrite/float_data.h"
#include "common/rewrite/graph.h"
#include "common/rewrite/splice.h"
#include "common/target/bf16.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"

namespace hone::rewrite {
namespace {

bool IsPositiveZero(const ExprNode& node) {
  return IsConstant(node) && node.real == 0 && !std::signbit(node.real);
}

// Returns the two factors of a product, or of a choice between a product and zero.
std::vector<Expr> FactorsOfTerm(const Expr& term) {
  if (term->Is(Op::kMul)) return term->operands;
  if (!term->Is(Op::kSelect)) return {};
  for (const int chosen : {1, 2}) {
    if (!IsPositiveZero(*term->operands[3 - chosen])) continue;
    std::vector<Expr> factors = FactorsOfTerm(term->operands[chosen]);
    for (Expr& factor : factors) {
      std::vector<Expr> operands = term->operands;
      operands[chosen] = factor;
      factor = MakeOperation(Op::kSelect, std::move(operands));
    }
    return factors;
  }
  return {};
}

class FactorRounder {
 public:
  FactorRounder(const Workload& workload, TensorId product)
      : workload_(workload),
        product_(*workload.tensors[product].stage),
        constant_(ConstantTensors(workload)),
        splice_(workload, product) {}

  absl::StatusOr<Workload> Rewrite(std::vector<Expr> factors) && {
    for (Expr& factor : factors) {
      HONE_ASSIGN_OR_RETURN(factor, Round(factor));
      // These casts change no value. They show that a choice among bf16 values is one too.
      factor = MakeCast(MakeCast(factor, Type::kBF16), Type::kF32);
    }
    if (!added_) return absl::InvalidArgumentError("its factors are bf16 already");
    return std::move(splice_).Finish(
        {product_.axes, Op::kAdd, MakeOperation(Op::kMul, std::move(factors))});
  }

 private:
  // Returns the factor in terms of stages of bf16. Guards stay where they are.
  absl::StatusOr<Expr> Round(const Expr& factor) {
    if (IsConstant(*factor)) {
      if (RoundFloat(factor->real, Type::kBF16) == factor->real) return factor;
      return absl::InvalidArgumentError("a factor is a number that bf16 does not hold");
    }
    if (factor->Is(Op::kSelect) && SummaryOf(factor->operands[0]).has_guard) {
      HONE_ASSIGN_OR_RETURN(const Expr yes, Round(factor->operands[1]));
      HONE_ASSIGN_OR_RETURN(const Expr no, Round(factor->operands[2]));
      return MakeOperation(Op::kSelect, {factor->operands[0], yes, no});
    }
    const Expr& inner = factor->Is(Op::kCast) ? factor->operands[0] : factor;
    if (inner->type == Type::kBF16) return factor;
    HONE_ASSIGN_OR_RETURN(const Expr read, inner->kind == ExprNode::Kind::kRead
                                               ? RoundTensor(*inner)
                                               : RoundExpression(factor));
    return MakeCast(read, Type::kF32);
  }

  absl::StatusOr<Expr> RoundTensor(const ExprNode& read) {
    if (!rounded_.contains(read.id)) {
      const Tensor& source = workload_.tensors[read.id];
      Stage copy{source.Axes()};
      std::vector<Expr> position;
      for (int axis = 0; axis < source.rank(); ++axis) {
        copy.axes[axis].name = static_cast<char>('a' + axis);
        position.push_back(MakeAxis(axis));
      }
      copy.body = MakeCast(MakeRead(read.id, source.type, std::move(position)), Type::kF32);
      HONE_ASSIGN_OR_RETURN(rounded_[read.id], Add(source.name, std::move(copy)));
    }
    return MakeRead(rounded_[read.id], Type::kBF16, read.operands);
  }

  // The new stage has those of the product's axes that the factor uses.
  absl::StatusOr<Expr> RoundExpression(const Expr& factor) {
    Stage stage;
    std::vector<Index> values(product_.axes.size());
    std::vector<Expr> position;
    for (Var axis = 0; axis < std::ssize(values); ++axis) {
      if (!UsesAxis(*factor, axis)) continue;
      values[axis] = Index::Of(static_cast<Var>(stage.axes.size()));
      stage.axes.push_back(product_.axes[axis]);
      position.push_back(MakeAxis(axis));
    }
    stage.body = SubstituteAxes(factor, values, stage.axes);
    if (!Graph(workload_).ProvesReads(stage)) {
      return absl::InvalidArgumentError("a factor cannot be computed apart from its guard");
    }
    HONE_ASSIGN_OR_RETURN(const TensorId id, Add("factor", std::move(stage)));
    return MakeRead(id, Type::kBF16, std::move(position));
  }

  // A constant is rounded once for all calls. Anything else pays only if it is used again.
  absl::StatusOr<TensorId> Add(const std::string& name, Stage stage) {
    constexpr double kMostElements = 0x1p40;  // This is the language's limit.
    const double elements = PointsOf(stage.axes);
    const bool constant =
        std::ranges::all_of(SourcesOf(stage), [&](TensorId id) { return constant_[id]; });
    if (elements > kMostElements || (!constant && elements >= PointsOf(product_.axes))) {
      return absl::InvalidArgumentError("it uses each value of a factor only once");
    }
    added_ = true;
    const auto rank = static_cast<int>(stage.axes.size());
    return splice_.Add(name, std::move(stage.axes), rank, MakeCast(stage.body, Type::kBF16));
  }

  const Workload& workload_;
  const Stage& product_;
  const std::vector<bool> constant_;
  Splice splice_;
  std::map<TensorId, TensorId> rounded_;
  bool added_ = false;
};

// Returns the factors of a stage's products, if they may be rounded.
absl::StatusOr<std::vector<Expr>> FactorsToRound(const Workload& workload, TensorId stage,
                                                 std::span<const int64_t> numbers) {
  if (!numbers.empty()) return absl::InvalidArgumentError("it takes no numbers");
  std::vector<Expr> factors = FactorsOf(*workload.tensors[stage].stage);
  if (factors.empty()) return absl::InvalidArgumentError("it is not a sum of f32 products");
  if (!ReadsFloatData(workload)[stage]) {
    return absl::InvalidArgumentError("it is computed from integers alone, and must stay exact");
  }
  return factors;
}

// Returns whether tensor cores could gain on a stage. A factor must be used again along an axis
// of the result, and the two must not both have 16 bits already.
bool SuitsTensorCores(const Tensor& tensor) {
  const std::vector<Expr> factors = FactorsOf(*tensor.stage);
  const auto has_own_axis = [&](int own) {
    for (Var axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.shape[axis] > 1 && UsesAxis(*factors[own], axis) &&
          !UsesAxis(*factors[1 - own], axis)) {
        return true;
      }
    }
    return false;
  };
  const auto narrow = [](const Expr& factor) {
    return factor->Is(Op::kCast) && SizeOf(factor->operands[0]->type) == 2;
  };
  return !factors.empty() && (has_own_axis(0) || has_own_axis(1)) &&
         !std::ranges::all_of(factors, narrow);
}

}  // namespace

std::vector<Expr> FactorsOf(const Stage& stage) {
  if (stage.reduction != Op::kAdd || stage.body->type != Type::kF32) return {};
  return FactorsOfTerm(stage.body);
}

absl::StatusOr<Workload> RoundFactors(const Workload& workload, TensorId stage,
                                      std::span<const int64_t> numbers) {
  HONE_ASSIGN_OR_RETURN(std::vector<Expr> factors, FactorsToRound(workload, stage, numbers));
  return FactorRounder(workload, stage).Rewrite(std::move(factors));
}

std::vector<std::vector<int64_t>> OfferRoundFactors(const Workload& workload, TensorId stage,
                                                    const Target& target) {
  const bool gains = target.device == Device::kCpu || SuitsTensorCores(workload.tensors[stage]);
  if (!MultipliesInBf16(target) || !gains || !RoundFactors(workload, stage, {}).ok()) return {};
  return {std::vector<int64_t>()};
}

absl::StatusOr<Workload> RoundToTf32(const Workload& workload, TensorId stage,
                                     std::span<const int64_t> numbers) {
  HONE_ASSIGN_OR_RETURN(std::vector<Expr> factors, FactorsToRound(workload, stage, numbers));
  for (Expr& factor : factors) factor = MakeCast(MakeCast(factor, Type::kTF32), Type::kF32);
  return Splice(workload, stage)
      .Finish({workload.tensors[stage].stage->axes, Op::kAdd,
               MakeOperation(Op::kMul, std::move(factors))});
}

std::vector<std::vector<int64_t>> OfferRoundToTf32(const Workload& workload, TensorId stage,
                                                   const Target& target) {
  if (!UsesTensorCoresOf(Math::kTf32, target) || !SuitsTensorCores(workload.tensors[stage]) ||
      !FactorsToRound(workload, stage, {}).ok()) {
    return {};
  }
  return {std::vector<int64_t>()};
}

}  // namespace hone::rewrite
