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

}  // namespace hone::model
