#include "common/rewrite/round_factors.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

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

// Adds the stages that hold a product's rounded factors. They take the ids from the graph's size
// on.
class FactorRounder {
 public:
  FactorRounder(const Graph& graph, TensorId product) : graph_(graph), product_(graph[product]) {}

  // Returns `factor` in terms of rounded stages, or null if rounding it would not pay.
  Expr Round(const Expr& factor) {
    if (IsConstant(*factor)) return MakeCast(MakeCast(factor, Type::kBF16), Type::kF32);
    if (factor->Is(Op::kSelect) && SummaryOf(factor->operands[0]).has_guard) {
      const Expr yes = Round(factor->operands[1]);
      const Expr no = yes ? Round(factor->operands[2]) : nullptr;
      return no ? MakeOperation(Op::kSelect, {factor->operands[0], yes, no}) : nullptr;
    }
    const Expr& inner = factor->Is(Op::kCast) ? factor->operands[0] : factor;
    if (inner->type == Type::kBF16) return factor;
    const Expr read = inner->kind == ExprNode::Kind::kRead && inner->type != Type::kF64
                          ? RoundTensor(*inner)
                          : RoundExpression(factor);
    return read ? MakeCast(read, Type::kF32) : nullptr;
  }

  std::vector<Tensor>& added() { return added_; }

 private:
  Expr RoundTensor(const ExprNode& read) {
    const Node& source = graph_[read.id];
    if (!Pays(source.constant, source.elements())) return nullptr;
    const auto [entry, is_new] = rounded_.try_emplace(read.id);
    if (is_new) {
      Stage stage;
      std::vector<Index> position;
      for (int axis = 0; axis < source.rank(); ++axis) {
        const std::string name(1, static_cast<char>('j' + 1 - std::min(source.rank(), 10) + axis));
        stage.axes.push_back({name, source.shape[axis]});
        position.push_back(Index::Of(axis));
      }
      stage.body = MakeCast(ReadAt(graph_, read.id, position), Type::kF32);
      entry->second = Add(source.name, std::move(stage));
    }
    return MakeRead(entry->second, Type::kBF16, read.operands);
  }

  // The new stage has those of the product's axes that the factor uses.
  Expr RoundExpression(const Expr& factor) {
    Stage stage;
    std::vector<Index> values;
    std::vector<Expr> position;
    double elements = 1;
    for (Var axis = 0; axis < product_.axis_count(); ++axis) {
      values.emplace_back();
      if (!UsesAxis(*factor, axis)) continue;
      values.back() = Index::Of(static_cast<Var>(stage.axes.size()));
      stage.axes.push_back(product_.stage->axes[axis]);
      position.push_back(MakeAxis(axis));
      elements *= static_cast<double>(stage.axes.back().extent);
    }
    if (position.size() > kMostAxes || elements > kMostElements) return nullptr;
    stage.body = SubstituteAxes(factor, values, stage.axes);
    const bool constant = std::ranges::all_of(
        ReadsOf(stage), [&](const Read& read) { return graph_[read.tensor()].constant; });
    if (!Pays(constant, static_cast<int64_t>(elements)) || !graph_.ProvesReads(stage))
      return nullptr;
    return MakeRead(Add(product_.name + "_factor", std::move(stage)), Type::kBF16,
                    std::move(position));
  }

  // A constant is rounded once for all calls. Anything else must be used more than once.
  bool Pays(bool constant, int64_t elements) const {
    return constant || static_cast<double>(elements) < product_.points();
  }

  TensorId Add(const std::string& stem, Stage stage) {
    Tensor tensor{.name = stem + "_bf16", .role = Role::kIntermediate, .type = Type::kBF16};
    while (IsTaken(tensor.name)) tensor.name += '_';
    for (const Axis& axis : stage.axes) tensor.shape.push_back(axis.extent);
    tensor.stage = std::move(stage);
    added_.push_back(std::move(tensor));
    return graph_.size() + static_cast<TensorId>(added_.size()) - 1;
  }

  bool IsTaken(const std::string& name) const {
    for (TensorId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].name == name) return true;
    }
    return std::ranges::count(added_, name, &Tensor::name) > 0;
  }

  static constexpr size_t kMostAxes = 12;
  static constexpr double kMostElements = 0x1p40;

  const Graph& graph_;
  const Node& product_;
  std::map<TensorId, TensorId> rounded_;
  std::vector<Tensor> added_;
};

}  // namespace

std::vector<bool> FromIntegersAlone(const Graph& graph) {
  std::vector<bool> exact(graph.size());
  for (TensorId id = 0; id < graph.size(); ++id) exact[id] = !IsFloat(graph[id].type);
  for (const TensorId id : graph.Stages()) {
    exact[id] = std::ranges::all_of(graph[id].reads,
                                    [&](const Read& read) { return exact[read.tensor()]; });
  }
  return exact;
}

std::vector<Expr> FactorsOf(const Graph& graph, TensorId id) {
  const Node& node = graph[id];
  if (!node.reduces() || node.stage->reduction != Op::kAdd ||
      node.stage->body->type != Type::kF32 || node.constant || !graph.Reuses(id)) {
    return {};
  }
  return FactorsOfTerm(node.stage->body);
}

std::optional<Workload> RoundFactors(const Workload& workload, TensorId stage) {
  const Graph graph(workload);
  std::vector<Expr> factors = FactorsOf(graph, stage);
  if (factors.empty() || FromIntegersAlone(graph)[stage]) return std::nullopt;
  FactorRounder rounder(graph, stage);
  for (Expr& factor : factors) {
    factor = rounder.Round(factor);
    if (!factor) return std::nullopt;
    factor = MakeCast(MakeCast(factor, Type::kBF16), Type::kF32);
  }
  const auto added = static_cast<TensorId>(rounder.added().size());
  if (added == 0) return std::nullopt;

  Workload variant = workload;
  variant.tensors[stage].stage->body = MakeOperation(Op::kMul, std::move(factors));
  for (Tensor& tensor : std::span(variant.tensors).subspan(stage)) {
    tensor.stage->body = RewriteReads(*tensor.stage, [&](const Read& read) {
      const TensorId id = read.tensor();
      const TensorId moved = id >= graph.size() ? id - graph.size() + stage
                             : id >= stage      ? id + added
                                                : id;
      return MakeRead(moved, read.expr->type, read.expr->operands);
    });
  }
  variant.tensors.insert(variant.tensors.begin() + stage, rounder.added().begin(),
                         rounder.added().end());
  return variant;
}

}  // namespace hone::rewrite
