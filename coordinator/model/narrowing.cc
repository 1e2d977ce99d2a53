// This pass stores activations in bf16. The level of arithmetic allows only the factors of products
// to be rounded, so a reader gets a narrowed tensor only if all that it makes of it is such a
// factor. On the way it may pad, join or pool by a maximum, since those choose a value and change
// none. A residual connection is added and not multiplied, and so it stays f32.

#include <algorithm>
#include <ranges>
#include <set>

#include "common/base/interruption.h"
#include "common/rewrite/round_factors.h"
#include "common/target/bf16.h"
#include "common/workload/nodes.h"
#include "coordinator/model/passes.h"

namespace hone::model {
namespace {

// Adds the tensors that `expr` computes with. It leaves out those among whose values `expr` only
// chooses, because rounding those gives the same result as rounding `expr`.
void AddComputedWith(const Expr& expr, bool chosen, std::set<TensorId>& tensors) {
  if (!SummaryOf(expr).has_read) return;
  if (expr->kind == ExprNode::Kind::kRead && !chosen) tensors.insert(expr->id);
  for (size_t i = 0; i < expr->operands.size(); ++i) {
    const bool widens = expr->Is(Op::kCast) && expr->operands[0]->type == Type::kBF16;
    const bool chooses =
        widens || expr->Is(Op::kMin) || expr->Is(Op::kMax) || (expr->Is(Op::kSelect) && i > 0);
    AddComputedWith(expr->operands[i], chosen && chooses, tensors);
  }
}

// A task cannot tell that its float input was computed from integers alone, and would round it. So
// in such a task each product that must stay exact gets 0 added, which no rewrite takes for a
// product.
void KeepExact(Graph& graph, std::span<const TensorId> group) {
  const auto reads_floats = [&](TensorId id) {
    return graph[id].exact && std::ranges::any_of(graph[id].reads, [&](const Read& read) {
             const Node& source = graph[read.tensor()];
             return IsFloat(source.type) && !source.constant &&
                    std::ranges::count(group, read.tensor()) == 0;
           });
  };
  if (std::ranges::none_of(group, reads_floats)) return;
  for (const TensorId id : group) {
    if (!graph[id].exact || rewrite::FactorsOf(*graph[id].stage).empty()) continue;
    graph.SetBody(
        id, MakeOperation(Op::kAdd, {graph[id].stage->body, MakeConstant(Scalar{Type::kF32})}));
  }
}

// Returns whether a stage adds or multiplies its terms, where others choose one.
bool Accumulates(const Stage& stage) {
  return stage.reduction == Op::kAdd || stage.reduction == Op::kMul;
}

class Narrower {
 public:
  Narrower(Graph& graph, std::vector<std::vector<TensorId>>& groups, std::span<const Target> places)
      : graph_(graph),
        places_(places),
        stages_(graph.Stages()),
        group_of_(graph.size()),
        computes_with_(graph.size()) {
    for (std::vector<TensorId>& group : groups) {
      for (const TensorId id : group) group_of_[id] = &group;
    }
  }

  void Narrow() {
    for (const TensorId id : std::views::reverse(stages_)) FindComputedWith(id);
    for (const TensorId id : stages_) {
      if (!CheckInterruption().ok()) return;
      if (!IsActivation(id)) continue;
      const std::set<TensorId> whole = ReadersOfWhole(id);
      const bool leaves = std::ranges::any_of(graph_[id].readers, [&](TensorId reader) {
        return !whole.contains(reader) && group_of_[reader] != group_of_[id];
      });
      if (whole.empty() && (leaves || CopiesBf16(id))) {
        StoreAsBf16(id);
      } else if (leaves && graph_[id].bytes() <= HardwareOf(places_[graph_[id].place]).l2_bytes) {
        // A second copy costs little while it stays in the cache, and spares its readers a pass.
        const TensorId original = Detach(id);
        for (const TensorId reader : whole) Redirect(reader, id, original);
        StoreAsBf16(id);
      }
    }
  }

 private:
  bool Rounds(const Node& node) const {
    return node.place < std::ssize(places_) && MultipliesInBf16(places_[node.place]);
  }

  bool IsActivation(TensorId id) const {
    const Node& node = graph_[id];
    return Rounds(node) && node.role == Role::kIntermediate && node.type == Type::kF32 &&
           !node.constant && !node.exact && !node.recurs();
  }

  // Returns the readers that must have the tensor unrounded.
  std::set<TensorId> ReadersOfWhole(TensorId id) const {
    std::set<TensorId> readers = graph_[id].readers;
    std::erase_if(readers, [&](TensorId reader) { return !computes_with_[reader].contains(id); });
    return readers;
  }

  // It must have been called for the stage's readers already.
  void FindComputedWith(TensorId id) {
    const Node& node = graph_[id];
    const std::vector<Expr> factors =
        graph_.Reuses(id) ? rewrite::FactorsOf(*node.stage) : std::vector<Expr>();
    for (const Expr& factor : factors) AddComputedWith(factor, Rounds(node), computes_with_[id]);
    if (!factors.empty()) return;
    const bool chosen = IsActivation(id) && !Accumulates(*node.stage) && ReadersOfWhole(id).empty();
    AddComputedWith(node.stage->body, chosen, computes_with_[id]);
  }

  // Returns whether a stage, such as a padding, only chooses among values that are bf16 already.
  bool CopiesBf16(TensorId id) const {
    return !graph_[id].reduces() && std::ranges::all_of(graph_[id].reads, [&](const Read& read) {
      return graph_[read.tensor()].type == Type::kBF16 &&
             !computes_with_[id].contains(read.tensor());
    });
  }

  // Moves a stage's computation to a new stage of its group, of which it becomes a copy.
  TensorId Detach(TensorId id) {
    const TensorId original = graph_.Detach(id);
    group_of_[id]->push_back(original);
    group_of_.push_back(group_of_[id]);
    computes_with_.push_back(computes_with_[id]);
    return original;
  }

  void StoreAsBf16(TensorId id) {
    // A sum has the type of its terms, and those must not be rounded.
    if (Accumulates(*graph_[id].stage)) Detach(id);
    graph_[id].type = Type::kBF16;
    for (const TensorId reader : std::set(graph_[id].readers)) Redirect(reader, id, id);
  }

  // Makes `reader` read `to`, in the type that it has now, in place of `from`.
  void Redirect(TensorId reader, TensorId from, TensorId to) {
    graph_.SetBody(reader, rewrite::RewriteReads(*graph_[reader].stage, [&](const Read& read) {
                     if (read.tensor() != from) return read.expr;
                     return MakeCast(MakeRead(to, graph_[to].type, read.expr->operands),
                                     Type::kF32);
                   }));
  }

  Graph& graph_;
  std::span<const Target> places_;
  const std::vector<TensorId> stages_;
  std::vector<std::vector<TensorId>*> group_of_;
  // These are the tensors that each stage must have unrounded.
  std::vector<std::set<TensorId>> computes_with_;
};

}  // namespace

void NarrowActivations(Graph& graph, std::vector<std::vector<TensorId>>& groups,
                       std::span<const Target> places) {
  const auto rounds = [](const Target& place) {
    return MultipliesInBf16(place) || UsesTensorCoresOf(Math::kTf32, place);
  };
  if (std::ranges::none_of(places, rounds)) return;
  for (const std::vector<TensorId>& group : groups) KeepExact(graph, group);
  Narrower(graph, groups, places).Narrow();
}

}  // namespace hone::model
