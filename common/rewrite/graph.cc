#include "common/rewrite/graph.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "common/index/products.h"
#include "common/rewrite/float_data.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "common/workload/sizes.h"
#include "common/workload/sparse.h"
#include "common/workload/to_index.h"

namespace hone::rewrite {
namespace {

constexpr int kMostAxes = 12;  // This is the language's limit.

// Returns how many of a reduction's axes need no search, because data gives their positions.
size_t CountSparseAxes(const Tensor& tensor) {
  const std::optional<Scatter> scatter = ScatterOf(tensor);
  return (scatter ? scatter->targets.size() : 0) + (DataBoundsOf(tensor) ? 1 : 0);
}

// Goes depth first from `roots`. `unit_of` gives the tensors that are listed together with one,
// after all that they read.
std::vector<TensorId> WalkUnits(const Graph& graph, std::span<const TensorId> roots,
                                absl::FunctionRef<bool(TensorId)> enter,
                                absl::FunctionRef<std::vector<TensorId>(TensorId)> unit_of) {
  struct Visit {
    std::vector<TensorId> unit;
    std::vector<TensorId> sources;  // The next one to follow is the last.
  };
  std::vector<TensorId> order;
  absl::flat_hash_set<TensorId> seen;
  std::vector<Visit> path = {{.sources = {roots.rbegin(), roots.rend()}}};
  while (!path.empty()) {
    if (path.back().sources.empty()) {
      order.insert(order.end(), path.back().unit.begin(), path.back().unit.end());
      path.pop_back();
      continue;
    }
    const TensorId id = path.back().sources.back();
    path.back().sources.pop_back();
    if (!seen.insert(id).second) continue;
    if (!enter(id)) {
      order.push_back(id);
      continue;
    }
    Visit& visit = path.emplace_back(Visit{unit_of(id)});
    for (const TensorId member : visit.unit) {
      seen.insert(member);
      for (const Read& read : graph[member].reads) visit.sources.push_back(read.tensor());
    }
    std::ranges::reverse(visit.sources);
  }
  return order;
}

std::vector<TensorId> Alone(TensorId id) { return {id}; }

}  // namespace

double Node::points() const { return CountTerms(*this); }

Graph::Graph(const Workload& workload, std::span<const StageLabel> labels) {
  const std::vector<bool> reads_floats = ReadsFloatData(workload);
  const std::vector<int> phases = PhasesOf(workload);
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    Node& node = nodes_.emplace_back(Node{workload.tensors[id]});
    node.constant = node.role == Role::kConst;
    node.exact = !reads_floats[id];
    node.phase = phases[id];
    node.is_state = false;
    const bool decides = std::ranges::count(workload.sizes, id, &Size::decided_by) > 0;
    if (decides || (!labels.empty() && labels[id].kept)) node.role = Role::kOutput;
    if (node.stage) {
      node.stage->body =
          SubstituteAxes(node.stage->body, AxisIndices(node.axis_count()), node.stage->axes);
    }
    if (labels.empty()) continue;
    node.place = labels[id].place;
    if (labels[id].layer >= 0) node.layers = {labels[id].layer};
  }
  // As outputs, these two are stored, and keep their layout.
  for (const Append& append : workload.appends) {
    nodes_[append.rows].role = nodes_[append.whole].role = Role::kOutput;
    nodes_[append.whole].appends = true;
  }
  for (TensorId id = 0; id < size(); ++id) {
    const std::optional<Recurrence> recurrence = RecurrenceOf(workload, id);
    if (recurrence && recurrence->first == id) SettleRecurrence(*recurrence);
    if (nodes_[id].stage) Link(id);
  }
  for (TensorId id = size(); id-- > 0;) {
    for (const TensorId dead : UnusedWith(id)) Unlink(dead, std::exchange(nodes_[dead].reads, {}));
  }
}

// The members run in one place, and are all constant or none is. If none is fed back, as when there
// is one step, they become ordinary stages.
void Graph::SettleRecurrence(const Recurrence& recurrence) {
  bool fed_back = false;
  bool constant = true;
  for (TensorId id = recurrence.first; id < recurrence.end; ++id) {
    constant &= nodes_[id].role == Role::kIntermediate && !UsesSizes(*nodes_[id].stage);
    for (const TensorId source : SourcesOf(*nodes_[id].stage)) {
      fed_back |= source >= id;
      constant &= recurrence.Contains(source) || nodes_[source].constant;
    }
  }
  for (TensorId id = recurrence.first; id < recurrence.end; ++id) {
    if (!fed_back) nodes_[id].stage->step.reset();
    if (fed_back) nodes_[id].place = nodes_[recurrence.first].place;
    nodes_[id].constant = constant;
  }
}

bool Graph::IsDead(TensorId id) const {
  return nodes_[id].role == Role::kIntermediate && nodes_[id].readers.empty();
}

std::vector<TensorId> Graph::Members(TensorId id) const {
  if (!nodes_[id].recurs()) return {id};
  const auto belongs = [&](TensorId other) {
    return other < size() && nodes_[other].recurs() &&
           nodes_[other].stage->step->recurrence == nodes_[id].stage->step->recurrence;
  };
  TensorId first = id;
  while (first > 0 && belongs(first - 1)) --first;
  std::vector<TensorId> members;
  for (TensorId member = first; belongs(member); ++member) {
    if (!IsDead(member)) members.push_back(member);
  }
  return members;
}

// Returns what nothing needs any more, out of a tensor and the other members of its recurrence.
std::vector<TensorId> Graph::UnusedWith(TensorId id) const {
  std::vector<TensorId> unused = IsDead(id) ? Alone(id) : std::vector<TensorId>();
  if (!nodes_[id].recurs()) return unused;
  const std::vector<TensorId> members = Members(id);
  std::vector<TensorId> used;
  for (const TensorId member : members) {
    const Node& node = nodes_[member];
    if (node.role == Role::kOutput || !std::ranges::includes(members, node.readers)) {
      used.push_back(member);
    }
  }
  const auto within = [&](TensorId other) { return std::ranges::binary_search(members, other); };
  used = WalkUnits(*this, used, within, Alone);
  std::ranges::sort(used);
  std::ranges::set_difference(members, used, std::back_inserter(unused));
  return unused;
}

std::vector<TensorId> Graph::Stages() const {
  std::vector<TensorId> live;
  for (TensorId id = 0; id < size(); ++id) {
    if (!IsDead(id)) live.push_back(id);
  }
  std::vector<TensorId> order = PostOrder(live, [](TensorId) { return true; });
  std::erase_if(order, [&](TensorId id) { return !nodes_[id].stage; });
  return order;
}

std::vector<TensorId> Graph::PostOrder(std::span<const TensorId> roots,
                                       absl::FunctionRef<bool(TensorId)> enter) const {
  std::vector<TensorId> reached = WalkUnits(*this, roots, enter, Alone);
  if (std::ranges::none_of(reached, [&](TensorId id) { return nodes_[id].recurs(); })) {
    return reached;
  }
  std::ranges::sort(reached);
  return WalkUnits(*this, roots, enter, [&](TensorId id) {
    std::vector<TensorId> members = Members(id);
    std::erase_if(members, [&](TensorId m) { return !std::ranges::binary_search(reached, m); });
    return members;
  });
}

bool Graph::Reuses(TensorId id) const {
  const Node& node = nodes_[id];
  return std::ranges::any_of(node.reads, [&](const Read& read) {
    bool summed = false;
    bool shared = static_cast<double>(nodes_[read.tensor()].elements()) < node.points();
    for (Var axis = 0; axis < node.axis_count(); ++axis) {
      summed |= axis >= node.rank() && read.Uses(axis);
      shared |= axis < node.rank() && !read.Uses(axis);
    }
    return summed && shared;
  });
}

bool Graph::MultipliesActivations(TensorId id) const {
  const Node& node = nodes_[id];
  const auto constant = [&](const Read& read) { return nodes_[read.tensor()].constant; };
  return node.stage->reduction == Op::kAdd && node.reads.size() >= 2 &&
         std::ranges::none_of(node.reads, constant) && Reuses(id) && !ScatterOf(node);
}

bool Graph::ProvesReads(const Stage& stage) const {
  for (const Read& read : ReadsOf(stage)) {
    for (int axis = 0; axis < std::ssize(read.indices); ++axis) {
      const Summary& summary = SummaryOf(read.expr->operands[axis]);
      if (summary.has_read || summary.has_float) continue;  // It is clamped.
      const std::optional<Index>& index = read.indices[axis];
      if (!index || !read.Proves(*index, nodes_[read.tensor()].Length(axis))) return false;
    }
  }
  return true;
}

void Graph::SetBody(TensorId id, Expr body) {
  nodes_[id].stage->body = std::move(body);
  std::vector<Read> former = std::move(nodes_[id].reads);
  Link(id);
  std::set<TensorId> kept;
  for (const Read& read : nodes_[id].reads) kept.insert(read.tensor());
  std::erase_if(former, [&](const Read& read) { return kept.contains(read.tensor()); });
  Unlink(id, former);
}

TensorId Graph::Detach(TensorId id) {
  const TensorId moved = size();
  Node copy = nodes_[id];
  copy.role = Role::kIntermediate;
  copy.readers.clear();
  nodes_.push_back(std::move(copy));
  Link(moved);
  Node& node = nodes_[id];
  node.stage->axes.resize(node.rank());
  node.stage->reduction.reset();
  SetBody(id, MakeCast(ReadAt(*this, moved, AxisIndices(node.rank())), ComputeType(node.type)));
  return moved;
}

TensorId Graph::CopyFor(TensorId reader, TensorId source) {
  const TensorId id = size();
  Node copy = nodes_[source];
  copy.role = Role::kIntermediate;
  copy.layers = nodes_[reader].layers;
  copy.views.clear();
  copy.range.reset();
  copy.appends = false;
  copy.place = nodes_[reader].place;
  copy.readers.clear();
  copy.stage = Stage{
      .axes = copy.Axes(),
      .body = MakeCast(ReadAt(*this, source, AxisIndices(copy.rank())), ComputeType(copy.type))};
  nodes_.push_back(std::move(copy));
  Link(id);
  SetBody(reader, RewriteReads(*nodes_[reader].stage, [&](const Read& read) {
            if (read.tensor() != source) return read.expr;
            return MakeRead(id, read.expr->type, read.expr->operands);
          }));
  return id;
}

void Graph::Permute(TensorId id, std::span<const int> order) {
  const std::vector<Axis> axes = AxesOf(id);
  if (order.size() == axes.size() && std::ranges::is_sorted(order)) return;
  NewAxes change{.old_axes = std::vector<Index>(axes.size())};
  for (const int axis : order) {
    change.old_axes[axis] = Index::Of(static_cast<Var>(change.axes.size()));
    change.axes.push_back(axes[axis]);
    if (axis < nodes_[id].rank()) change.position.push_back(Index::Of(axis));
  }
  Reindex(id, change, /*needs_proof=*/false);
}

bool Graph::Split(TensorId id, AxisSplit split) {
  const auto [axis, inner] = split;
  const int count = nodes_[id].axis_count();
  if (count >= kMostAxes || nodes_[id].recurs() || nodes_[id].sorts()) return false;
  NewAxes change{AxesOf(id), AxisIndices(count + 1), AxisIndices(nodes_[id].rank())};
  change.axes[axis].extent /= inner;
  change.axes.insert(change.axes.begin() + axis + 1, Axis{.extent = inner});
  change.old_axes[axis] = Index::Of(axis) * inner + Index::Of(axis + 1);
  change.old_axes.erase(change.old_axes.begin() + axis + 1);
  if (axis < nodes_[id].rank()) {
    change.position[axis] = FloorDiv(Index::Of(axis), inner);
    change.position.insert(change.position.begin() + axis + 1, FloorMod(Index::Of(axis), inner));
  }
  return Reindex(id, change, /*needs_proof=*/true);
}

bool Graph::MergeWithNext(TensorId id, int axis) {
  if (nodes_[id].recurs() || nodes_[id].sorts()) return false;
  const Index inner = nodes_[id].Length(axis + 1);
  NewAxes change{AxesOf(id), AxisIndices(nodes_[id].axis_count() - 1),
                 AxisIndices(nodes_[id].rank())};
  change.axes[axis] = Axis::Of(change.axes[axis].name, Product(nodes_[id].Length(axis), inner));
  change.axes.erase(change.axes.begin() + axis + 1);
  change.old_axes[axis] = Quotient(Index::Of(axis), inner);
  change.old_axes.insert(change.old_axes.begin() + axis + 1, Remainder(Index::Of(axis), inner));
  change.position[axis] = Product(Index::Of(axis), inner) + Index::Of(axis + 1);
  change.position.erase(change.position.begin() + axis + 1);
  return Reindex(id, change, /*needs_proof=*/true);
}

bool Graph::KeepOnly(TensorId id, int axis, const Index& at) {
  if (nodes_[id].recurs() || nodes_[id].sorts()) return false;
  NewAxes change{AxesOf(id), AxisIndices(nodes_[id].axis_count() - 1),
                 AxisIndices(nodes_[id].rank())};
  change.axes.erase(change.axes.begin() + axis);
  change.old_axes.insert(change.old_axes.begin() + axis, at);
  change.position.erase(change.position.begin() + axis);
  return Reindex(id, change, /*needs_proof=*/true);
}

std::vector<Axis> Graph::AxesOf(TensorId id) const {
  return nodes_[id].stage ? nodes_[id].stage->axes : nodes_[id].Axes();
}

bool Graph::Reindex(TensorId id, const NewAxes& change, bool needs_proof) {
  Node& node = nodes_[id];
  bool proved = true;
  const auto follow = [&](const Read& read) -> Expr {
    if (read.tensor() != id) return read.expr;
    std::vector<Expr> indices;
    for (const Index& index : change.position) {
      if (CountDivisions(index) == 0 && index.terms().size() == 1) {
        indices.push_back(read.expr->operands[index.terms()[0].atom.var]);
        continue;
      }
      const std::optional<Index> value = read.At(index);
      proved = proved && value && read.Proves(*value, change.axes[indices.size()].Length());
      indices.push_back(ToExpr(value.value_or(0)));
    }
    return MakeRead(id, node.type, std::move(indices));
  };
  std::map<TensorId, Expr> bodies;
  for (const TensorId reader : node.readers) {
    bodies[reader] = RewriteReads(*nodes_[reader].stage, follow);
  }
  if (!proved) return false;

  Tensor changed = node;
  changed.SetShape(std::span(change.axes).first(change.position.size()));
  if (std::optional<Stage>& stage = changed.stage) {
    if (const auto own = bodies.extract(id)) stage->body = own.mapped();  // It reads itself.
    stage->axes = change.axes;
    stage->body = SubstituteAxes(stage->body, change.old_axes, change.axes);
    if (change.axes.size() == change.position.size()) stage->reduction.reset();
    if (stage->step) stage->step->axis = change.old_axes[stage->step->axis].Vars()[0];
    if (needs_proof && (!ProvesReads(*stage) || CountSparseAxes(changed) < CountSparseAxes(node))) {
      return false;
    }
  }
  static_cast<Tensor&>(node) = std::move(changed);
  if (node.stage) SetBody(id, node.stage->body);
  for (auto& [reader, body] : bodies) {
    if (!IsDead(reader)) SetBody(reader, std::move(body));
  }
  return true;
}

void Graph::Link(TensorId id) {
  Node& node = nodes_[id];
  node.reads = ReadsOf(*node.stage);
  bool constant = node.role == Role::kIntermediate && !UsesSizes(*node.stage);
  for (const Read& read : node.reads) {
    nodes_[read.tensor()].readers.insert(id);
    constant &= nodes_[read.tensor()].constant;
  }
  if (!node.recurs()) node.constant = constant;
}

void Graph::Unlink(TensorId id, const std::vector<Read>& reads) {
  std::vector<std::pair<TensorId, std::vector<Read>>> gone = {{id, reads}};
  while (!gone.empty()) {
    const auto [reader, former] = std::move(gone.back());
    gone.pop_back();
    for (const Read& read : former) {
      if (nodes_[read.tensor()].readers.erase(reader) == 0) continue;
      for (const TensorId dead : UnusedWith(read.tensor())) {
        gone.emplace_back(dead, std::exchange(nodes_[dead].reads, {}));
      }
    }
  }
}

Expr ReadAt(const Graph& graph, TensorId id, std::span<const Index> position) {
  std::vector<Expr> indices;
  for (const Index& index : position) indices.push_back(ToExpr(index));
  return MakeRead(id, graph[id].type, std::move(indices));
}

}  // namespace hone::rewrite
