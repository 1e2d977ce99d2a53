// This pass stores activations in bf16. The level of arithmetic allows only the factors of products
// to be rounded, so a tensor is narrowed only if all that it ever becomes is such a factor. On the
// way it may be padded, joined or pooled by a maximum, since those choose a value and change none.
// A residual connection is added and not multiplied, and so it stays f32.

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

// Returns, by TensorId, whether a tensor is an f32 activation that may be rounded.
std::vector<bool> FindRoundable(const Graph& graph, std::span<const Target> places) {
  const std::vector<TensorId> stages = graph.Stages();
  std::vector<bool> roundable(graph.size());
  std::set<TensorId> needed_whole;
  for (const TensorId id : std::views::reverse(stages)) {
    const Node& node = graph[id];
    const bool rounds = node.place < std::ssize(places) && UsesBf16Instructions(places[node.place]);
    roundable[id] = rounds && node.role == Role::kIntermediate && node.type == Type::kF32 &&
                    !node.constant && !node.exact && !needed_whole.contains(id);
    const std::vector<Expr> factors =
        graph.Reuses(id) ? rewrite::FactorsOf(*node.stage) : std::vector<Expr>();
    for (const Expr& factor : factors) AddComputedWith(factor, rounds, needed_whole);
    if (factors.empty()) {
      AddComputedWith(node.stage->body, roundable[id] && node.stage->reduction != Op::kAdd,
                      needed_whole);
    }
  }
  return roundable;
}

void StoreAsBf16(Graph& graph, TensorId id) {
  graph[id].type = Type::kBF16;
  for (const TensorId reader : std::set(graph[id].readers)) {
    graph.SetBody(reader, rewrite::RewriteReads(*graph[reader].stage, [&](const Read& read) {
                    if (read.tensor() != id) return read.expr;
                    return MakeCast(MakeRead(id, Type::kBF16, read.expr->operands), Type::kF32);
                  }));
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

}  // namespace

void NarrowActivations(Graph& graph, std::span<const std::vector<TensorId>> groups,
                       std::span<const Target> places) {
  if (std::ranges::none_of(places, UsesBf16Instructions)) return;
  const std::vector<bool> roundable = FindRoundable(graph, places);
  std::vector<const std::vector<TensorId>*> group_of(graph.size());
  for (const std::vector<TensorId>& group : groups) {
    for (const TensorId id : group) group_of[id] = &group;
  }
  for (const std::vector<TensorId>& group : groups) KeepExact(graph, group);
  for (const TensorId id : graph.Stages()) {
    if (!CheckInterruption().ok()) return;
    const Node& node = graph[id];
    if (!roundable[id]) continue;
    const bool leaves = std::ranges::any_of(
        node.readers, [&](TensorId reader) { return group_of[reader] != group_of[id]; });
    // A stage within a group, such as a padding, is narrowed if its values are bf16 already.
    std::set<TensorId> computed_with;
    AddComputedWith(node.stage->body, /*chosen=*/!node.reduces(), computed_with);
    const bool copies =
        !node.reads.empty() && std::ranges::all_of(node.reads, [&](const Read& read) {
          return graph[read.tensor()].type == Type::kBF16 && !computed_with.contains(read.tensor());
        });
    if (leaves || copies) StoreAsBf16(graph, id);
  }
}

}  // namespace hone::model
