// The passes that take stages and axes away.

#include <algorithm>
#include <optional>
#include <utility>

#include "common/workload/nodes.h"
#include "coordinator/model/passes.h"

namespace hone::model {
namespace {

// Reshapes of reshapes may grow an index without end. Past this, the copy is made.
constexpr int kMostDivisions = 8;

// The one read of a stage that does nothing to the values; null for any other stage.
const Read* CopiedRead(const Node& node) {
  if (node.reduces() || node.reads.size() != 1) return nullptr;
  const Expr& read = node.reads[0].expr;
  const Expr& body = node.stage->body;
  const bool bare = body == read || (body->Is(Op::kCast) && body->operands[0] == read);
  return bare && read->type == node.type && node.reads[0].Position() ? node.reads.data() : nullptr;
}

// What `outer` reads when the tensor that it names is `inner`; null if that is not to be had.
Expr ReadThrough(const Graph& graph, const Read& outer, const Read& inner) {
  std::vector<Index> position;
  for (const std::optional<Index>& index : inner.indices) {
    const std::optional<Index> value = index ? outer.At(*index) : std::nullopt;
    if (!value || CountDivisions(*value) > kMostDivisions ||
        !outer.Proves(*value, graph[inner.tensor()].shape[position.size()])) {
      return nullptr;
    }
    position.push_back(*value);
  }
  return ReadAt(graph, inner.tensor(), position);
}

void InlineCopy(Graph& graph, TensorId id) {
  const Node copy = graph[id];
  const Read* const source = CopiedRead(copy);
  if (source == nullptr || copy.role != Role::kIntermediate) return;
  for (const TensorId reader : copy.readers) {
    if (!graph[id].readers.contains(reader)) continue;
    graph.SetBody(reader, RewriteReads(*graph[reader].stage, [&](const Read& read) {
                    const Expr through =
                        read.tensor() == id ? ReadThrough(graph, read, *source) : nullptr;
                    return through ? through : read.expr;
                  }));
    if (graph[id].readers.contains(reader)) continue;
    graph[reader].views.insert(copy.layers.begin(), copy.layers.end());
    graph[reader].views.insert(copy.views.begin(), copy.views.end());
  }
}

// An operand that is `rest op factor`. Both are in the product's axes.
struct Factoring {
  Expr rest;
  Op op;
  Expr factor;
};

std::optional<Factoring> Factor(const Graph& graph, const Node& product, const Read& read) {
  const Node& operand = graph[read.tensor()];
  const std::optional<std::vector<Index>> position = read.Position();
  if (operand.role != Role::kIntermediate || operand.reduces() || operand.readers.size() != 1 ||
      operand.place != product.place || !position) {
    return std::nullopt;
  }
  Stage expanded = *product.stage;
  expanded.body = SubstituteAxes(operand.stage->body, *position, expanded.axes);
  const ExprNode& body = *expanded.body;
  if (!(body.Is(Op::kMul) || body.Is(Op::kDiv)) || !graph.ProvesReads(expanded)) return {};
  for (int side = 0; side < (body.Is(Op::kMul) ? 2 : 1); ++side) {
    Factoring found{body.operands[side], body.op, body.operands[1 - side]};
    bool same_for_all_terms = true;
    for (Var axis = product.rank(); axis < product.axis_count(); ++axis) {
      same_for_all_terms &= !UsesAxis(*found.factor, axis);
    }
    if (same_for_all_terms && found.rest->kind == ExprNode::Kind::kRead) return found;
  }
  return std::nullopt;
}

// Returns where the product is now, if it has lost a factor.
std::optional<TensorId> HoistFactor(Graph& graph, TensorId id) {
  const Node product = graph[id];
  const ExprNode& term = *product.stage->body;
  if (!term.Is(Op::kMul) || !IsFloat(product.type) || product.type != term.type ||
      !graph.MultipliesActivations(id) || product.reads[0].tensor() == product.reads[1].tensor()) {
    return std::nullopt;
  }
  for (const Read& read : product.reads) {
    std::vector<Expr> operands = term.operands;
    const auto operand = std::ranges::find(operands, read.expr);
    const auto found = operand == operands.end() ? std::nullopt : Factor(graph, product, read);
    if (!found) continue;
    *operand = found->rest;
    const TensorId sum = graph.Detach(id);
    graph[id].layers = graph[read.tensor()].layers;
    graph[id].views = graph[read.tensor()].views;
    graph.SetBody(id, MakeOperation(found->op, {graph[id].stage->body, found->factor}));
    graph.SetBody(sum, MakeOperation(Op::kMul, std::move(operands)));
    return sum;
  }
  return std::nullopt;
}

}  // namespace

void DropUnitAxes(Graph& graph) {
  for (TensorId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.role != Role::kOutput && node.readers.empty()) continue;
    std::vector<int> kept;
    for (int axis = 0; axis < node.axis_count(); ++axis) {
      if ((node.stage ? node.stage->axes[axis].extent : node.shape[axis]) > 1) kept.push_back(axis);
    }
    graph.Permute(id, kept);
  }
}

void InlineCopies(Graph& graph) {
  for (const TensorId id : graph.Stages()) InlineCopy(graph, id);
}

void HoistFactors(Graph& graph) {
  for (const TensorId id : graph.Stages()) {
    std::optional<TensorId> product = id;
    while (product && graph[*product].reduces()) product = HoistFactor(graph, *product);
  }
}

}  // namespace hone::model
