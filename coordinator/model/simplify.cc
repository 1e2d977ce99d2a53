// These passes take stages and axes away.

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>

#include "common/base/interruption.h"
#include "coordinator/model/passes.h"

namespace hone::model {
namespace {

// Each reshape of a reshape, or reflection of a reflection, can double the size of an index. A copy
// stays a stage of its own where inlining it would take an index past either of these limits.
constexpr int kMostDivisions = 8;
constexpr int kMostExtremes = 8;
// Dequantising reads the integers, a zero point and a scale.
constexpr size_t kMostDequantisingReads = 3;

// Returns how many `min` and `max` operations an index has.
int CountExtremes(const Index& index) {
  int count = 0;
  for (const auto& [atom, coefficient] : index.terms()) {
    if (atom.left) count += CountExtremes(*atom.left);
    if (atom.IsExtreme()) count += 1 + CountExtremes(*atom.right);
  }
  return count;
}

// Returns the one read of an intermediate that only moves elements, and null for any other tensor.
const Read* CopiedRead(const Node& node) {
  if (node.role != Role::kIntermediate || node.reduces() || node.reads.size() != 1) return nullptr;
  const Expr& read = node.reads[0].expr;
  const Expr& body = node.stage->body;
  const bool bare = body == read || (body->Is(Op::kCast) && body->operands[0] == read);
  return bare && read->type == node.type && node.reads[0].Position() ? node.reads.data() : nullptr;
}

// `outer` reads a copy, and `inner` is that copy's own read. Returns one read that does the work of
// both, or null if its index would be too large or could not be proved in range.
Expr ReadThrough(const Graph& graph, const Read& outer, const Read& inner) {
  std::vector<Index> position;
  for (const std::optional<Index>& index : inner.indices) {
    const std::optional<Index> value = index ? outer.At(*index) : std::nullopt;
    if (!value || rewrite::CountDivisions(*value) > kMostDivisions ||
        CountExtremes(*value) > kMostExtremes ||
        !outer.Proves(*value, graph[inner.tensor()].Length(static_cast<int>(position.size())))) {
      return nullptr;
    }
    position.push_back(*value);
  }
  return ReadAt(graph, inner.tensor(), position);
}

// Returns whether a copy takes one step out of a recurrence. If it stays a stage of its own, the
// other steps need not leave the recurrence's task.
bool TakesOneStep(const Graph& graph, const Read& read) {
  const Node& source = graph[read.tensor()];
  return source.recurs() && read.indices[source.stage->step->axis]->Vars().empty();
}

// Makes one stage read the sources of the copies that it reads.
void InlineCopiesInto(Graph& graph, TensorId reader) {
  std::set<TensorId> copies;
  const Expr body = rewrite::RewriteReads(*graph[reader].stage, [&](const Read& read) {
    const Read* const source = CopiedRead(graph[read.tensor()]);
    if (source == nullptr || (TakesOneStep(graph, *source) && !CopiedRead(graph[reader]))) {
      return read.expr;
    }
    const Expr through = ReadThrough(graph, read, *source);
    if (through) copies.insert(read.tensor());
    return through ? through : read.expr;
  });
  if (copies.empty()) return;
  graph.SetBody(reader, body);
  std::set<int>& views = graph[reader].views;
  for (const TensorId id : copies) {
    Node& copy = graph[id];
    if (copy.readers.contains(reader)) continue;
    // Taking a dead copy's set, in place of copying it, keeps a long chain of copies linear.
    if (copy.readers.empty() && views.size() < copy.views.size()) views.swap(copy.views);
    views.insert(copy.layers.begin(), copy.layers.end());
    views.insert(copy.views.begin(), copy.views.end());
  }
}

bool OnlyScales(const ExprNode& node) {
  if (node.kind != ExprNode::Kind::kOperation) return true;
  return (node.op == Op::kCast || node.op == Op::kSub || node.op == Op::kMul) &&
         std::ranges::all_of(node.operands, [](const Expr& part) { return OnlyScales(*part); });
}

// Returns whether a stage only turns the 8-bit integers of an activation into floats, by a few
// operations with constants.
bool Dequantises(const Graph& graph, const Node& node) {
  const auto varies = [&](const Read& read) { return !graph[read.tensor()].constant; };
  if (node.role != Role::kIntermediate || node.reduces() || node.type != Type::kF32 ||
      std::ranges::count_if(node.reads, varies) != 1 || !OnlyScales(*node.stage->body) ||
      node.reads.size() > kMostDequantisingReads) {
    return false;
  }
  const Node& source = graph[std::ranges::find_if(node.reads, varies)->tensor()];
  return SizeOf(source.type) == 1 && source.elements() == node.elements();
}

// Makes one stage compute the dequantised values that it reads.
void InlineDequantisingInto(Graph& graph, TensorId reader) {
  Stage stage = *graph[reader].stage;
  std::set<int> layers;
  stage.body = rewrite::RewriteReads(stage, [&](const Read& read) {
    const Node& source = graph[read.tensor()];
    const std::optional<std::vector<Index>> position = read.Position();
    if (!position || !Dequantises(graph, source) || source.place != graph[reader].place) {
      return read.expr;
    }
    layers.insert(source.layers.begin(), source.layers.end());
    graph[reader].views.insert(source.views.begin(), source.views.end());
    return rewrite::SubstituteAxes(source.stage->body, *position, stage.axes);
  });
  if (stage.body == graph[reader].stage->body || !graph.ProvesReads(stage)) return;
  graph.SetBody(reader, stage.body);
  graph[reader].layers.merge(layers);
}

}  // namespace

void DropUnitAxes(Graph& graph) {
  for (TensorId id = 0; id < graph.size() && CheckInterruption().ok(); ++id) {
    const Node& node = graph[id];
    if (node.role != Role::kOutput && node.readers.empty()) continue;
    std::vector<int> kept;
    const std::vector<Axis> axes = node.stage ? node.stage->axes : node.Axes();
    for (int axis = 0; axis < node.axis_count(); ++axis) {
      const bool needed = (node.recurs() && axis == node.stage->step->axis) ||
                          (node.sorts() && axis >= node.rank() - 1);
      if (needed || axes[axis].Length() != 1) kept.push_back(axis);
    }
    graph.Permute(id, kept);
  }
}

void InlineCopies(Graph& graph) {
  for (const TensorId id : graph.Stages()) {
    if (!CheckInterruption().ok()) return;
    if (!graph.IsDead(id)) InlineCopiesInto(graph, id);
  }
}

void KeepLastPositions(Graph& graph) {
  const std::vector<TensorId> stages = graph.Stages();
  for (const TensorId id : std::views::reverse(stages)) {
    if (!CheckInterruption().ok()) return;
    if (graph[id].role == Role::kOutput || graph[id].constant || graph.IsDead(id)) continue;
    for (int axis = graph[id].rank(); axis-- > 0;) {
      const Index last = graph[id].Length(axis) - 1;
      const auto reads_only_last = [&](TensorId reader) {
        return std::ranges::all_of(graph[reader].reads, [&](const Read& read) {
          return read.tensor() != id || read.indices[axis] == last;
        });
      };
      if (std::ranges::all_of(graph[id].readers, reads_only_last)) graph.KeepOnly(id, axis, last);
    }
  }
}

void InlineDequantising(Graph& graph) {
  // Readers come first, so that no stage is inlined after it has taken in another.
  const std::vector<TensorId> stages = graph.Stages();
  for (const TensorId id : std::views::reverse(stages)) {
    if (!CheckInterruption().ok()) return;
    if (!graph.IsDead(id) && !graph[id].reduces()) InlineDequantisingInto(graph, id);
  }
}

}  // namespace hone::model
