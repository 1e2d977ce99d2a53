#include "coordinator/space/inlining.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "common/plan/core/group.h"
#include "common/plan/core/inverse.h"
#include "common/rewrite/reads.h"
#include "common/value/inliner.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "common/workload/sparse.h"
#include "coordinator/estimate/core/operation_cost.h"
#include "coordinator/space/core/group_traits.h"
#include "coordinator/space/core/partial_sums.h"
#include "coordinator/space/core/transform.h"

namespace hone::space {
namespace {

// Recomputing up to this many operations costs about as much as storing and loading the result.
constexpr double kCheap = 4;
// A stage whose elements are each read more often than this is worth trying stored, however cheap
// it is.
constexpr double kFewReads = 3;
// A GPU does this many operations in the time that storing and loading a result takes.
constexpr double kCheapOnGpu = 40;
constexpr int64_t kShortestRun = 4;
constexpr int kMaxDepth = 16;
constexpr double kMaxExpansions = 48;
// A stage whose indices have grown larger than this is stored, so that its readers start afresh.
constexpr int64_t kMaxInlinedIndexSize = 32;

// Returns a stage's body, with the `inlined` stages substituted into it.
Value BodyOf(const Workload& workload, TensorId id, const std::vector<bool>& inlined) {
  const std::vector<Axis>& axes = workload.tensors[id].stage->axes;
  const Facts facts = AxisFacts(axes);
  return Inliner(workload, inlined, facts)
      .Body(id, AxisValues(facts, static_cast<int>(axes.size())));
}

int64_t LargestIndex(const Value& value) {
  int64_t size = 0;
  Visit({&value, 1}, [&](const ValueNode& node) { size = std::max(size, node.index.Size()); });
  return size;
}

// Returns the cost of one element of a stage, without the stages that it reads. Arithmetic on axes
// is free, and so is a guard that always holds. An operation that is the same all along a row is
// done once for the row.
double OwnCost(const Workload& workload, TensorId id) {
  const Tensor& tensor = workload.tensors[id];
  const Value body = BodyOf(workload, id, std::vector<bool>(workload.tensors.size()));
  const Var column = tensor.rank() - 1;
  const auto row_length = static_cast<double>(column < 0 ? 1 : tensor.shape[column]);
  absl::flat_hash_set<const ValueNode*> varying;
  double cost = 0;
  Visit({&body, 1}, [&](const ValueNode& node) {
    const auto tests = [&](const Condition& condition) { return condition.slack.Uses(column); };
    const auto varies = [&](const Value& operand) { return varying.contains(operand.get()); };
    if (node.index.Uses(column) || std::ranges::any_of(node.conditions, tests) ||
        std::ranges::any_of(node.operands, varies)) {
      varying.insert(&node);
    }
    if (node.kind == ValueNode::Kind::kOperation && node.type != Type::kBool) {
      cost += OperationCost(node.op, node.type) / (varying.contains(&node) ? 1 : row_length);
    }
  });
  return cost;
}

// Returns whether the reader folds runs of `source` that fill a vector into runs that do not, as
// the last levels of a tree of products do. A run is the axes from the last one that shrinks on.
bool FoldsVectors(const Tensor& reader, const Tensor& source, double reads) {
  constexpr double kShortestVector = 8;
  const double shrinkage =
      static_cast<double>(source.elements()) / static_cast<double>(reader.elements());
  if (reader.stage->reduction || shrinkage > reads) return false;
  double run = 1;
  for (int back = 1; back <= source.rank(); ++back) {
    run *= static_cast<double>(source.shape.end()[-back]);
    if (back > reader.rank() || reader.shape.end()[-back] != source.shape.end()[-back]) break;
  }
  return run >= kShortestVector && run / shrinkage < kShortestVector;
}

// Returns whether a stage moves another axis of what it reads to the end.
bool Transposes(const Tensor& tensor) {
  const Expr& body = tensor.stage->body;
  const ExprNode& read = body->Is(Op::kCast) ? *body->operands[0] : *body;
  if (read.kind != ExprNode::Kind::kRead || read.operands.empty()) return false;
  const ExprNode& last = *read.operands.back();
  return last.kind == ExprNode::Kind::kAxis && last.id != tensor.rank() - 1;
}

// Returns whether a stage keeps a product's results only where a condition on indices holds. As an
// epilogue, it lets the product skip the others.
bool MasksProduct(const Workload& workload, const Tensor& tensor) {
  const ExprNode& body = *tensor.stage->body;
  if (!body.Is(Op::kSelect) || SummaryOf(body.operands[0]).has_read ||
      SummaryOf(body.operands[2]).has_read) {
    return false;
  }
  return std::ranges::any_of(SourcesOf(*tensor.stage), [&](TensorId id) {
    const Tensor& source = workload.tensors[id];
    return source.stage && source.stage->reduction && source.shape == tensor.shape &&
           source.stage->body->Is(Op::kMul);
  });
}

// Returns whether a read takes whole rows, which data chooses.
bool GathersRows(const std::vector<Expr>& alike) {
  const auto by_data = [](const Expr& index) { return SummaryOf(index).has_read; };
  const std::vector<Expr>& indices = alike[0]->operands;
  return std::ranges::any_of(indices, by_data) && !by_data(indices.back());
}

// Returns which constants lead to a sum in two stages. That packs its weights, and whatever
// rearranges them is done during the copy, so that they are kept only once.
std::vector<bool> FeedPartialSums(const Workload& workload, const std::vector<bool>& constant) {
  std::vector<bool> feeds(workload.tensors.size());
  for (const PartialSums& sums : FindPartialSums(workload)) {
    feeds[sums.parts] = feeds[sums.total] = true;
  }
  for (size_t id = feeds.size(); id-- > 0;) {
    const std::optional<Stage>& stage = workload.tensors[id].stage;
    if (!feeds[id] || !stage) continue;
    for (const TensorId source : SourcesOf(*stage)) {
      if (constant[source]) feeds[source] = true;
    }
  }
  return feeds;
}

// A recurrence of which only the last step is read can run inside the loops of a later stage. The
// stages that read that step keep loops of their own, which can hold the elements as the members
// do. So do their readers, whose loops then suit the way in which the results are stored.
bool FollowsLastStep(const Workload& workload, TensorId id) {
  return std::ranges::any_of(SourcesOf(*workload.tensors[id].stage),
                             [&](TensorId source) { return ReadsLastStep(workload, source); });
}

void Inline(const Workload& workload, bool reread, Device device, Schedule& schedule) {
  const size_t count = workload.tensors.size();
  std::vector<std::map<TensorId, double>> reads(count);
  std::vector<double> times_read(count);
  std::vector<bool> only_transforms_read(count, true);
  std::vector<bool> folded(count);
  std::vector<bool> gathered(count);
  for (size_t id = 0; id < count; ++id) {
    const std::optional<Stage>& stage = workload.tensors[id].stage;
    for (const TensorId source : stage ? SourcesOf(*stage) : std::vector<TensorId>()) {
      if (!IsTransform(*stage)) only_transforms_read[source] = false;
      const std::vector<std::vector<Expr>> distinct = DistinctReads(*stage, source);
      if (std::ranges::any_of(distinct, GathersRows)) gathered[source] = true;
      reads[id][source] = static_cast<double>(distinct.size());
      times_read[source] += reads[id][source] * CountTerms(workload.tensors[id]) /
                            static_cast<double>(workload.tensors[source].elements());
      if (FoldsVectors(workload.tensors[id], workload.tensors[source], reads[id][source])) {
        folded[source] = true;
      }
    }
  }
  // The operations, stages and depth of nesting that an inlined stage brings into each of its
  // reads.
  struct Expansion {
    double cost = 0;
    double stages = 0;
    int depth = 0;
  };
  std::vector<Expansion> expansions(count);
  std::vector<bool> inlined = InlinedStages(workload, schedule);
  const std::vector<bool> constant = ConstantTensors(workload);
  const std::vector<bool> fed_back = FedBackTensors(workload);
  const std::vector<bool> packed = FeedPartialSums(workload, constant);
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    const Tensor& tensor = workload.tensors[id];
    if (tensor.role != Role::kIntermediate || tensor.stage->reduction || fed_back[id]) continue;
    // What is broadcast from a last step, such as a row's total, is best read where it is needed.
    const bool ends_steps = ReadsLastStep(workload, id);
    if (ends_steps ? times_read[id] <= 1 : FollowsLastStep(workload, id)) continue;
    // Inlined, such a stage would make each of its several reads one element at a time.
    const auto several = [](const auto& entry) { return entry.second > 1; };
    if (device == Device::kCpu && folded[id] && std::ranges::any_of(reads[id], several)) continue;
    if (device == Device::kCpu && !reread && MasksProduct(workload, tensor)) continue;
    // Only when it is stored are the rows that are gathered from a transpose contiguous.
    if (gathered[id] && Transposes(tensor) && times_read[id] >= 1 && !reread) continue;
    Expansion own{OwnCost(workload, id), 1, 1};
    for (const auto& [source, times] : reads[id]) {
      own = {own.cost + times * expansions[source].cost,
             own.stages + times * expansions[source].stages,
             std::max(own.depth, expansions[source].depth + 1)};
    }
    // A constant stage costs a call nothing once it is stored, though the data that it is made from
    // may be smaller to read. So one choice stores it, and the other inlines it.
    const bool few_reads = times_read[id] <= kFewReads && !constant[id];
    // A constant that is only narrowed is converted as it is packed, so that one copy is kept.
    const bool narrows =
        constant[id] && own.cost <= 2 && std::ranges::any_of(reads[id], [&](const auto& read) {
          return SizeOf(tensor.type) < SizeOf(workload.tensors[read.first].type);
        });
    const bool pays = own.cost == 0 || narrows || packed[id] ||
                      (ends_steps && own.cost <= kCheap) ||
                      (times_read[id] <= 1 && (reread || !constant[id])) ||
                      (own.cost <= kCheap && (reread || few_reads)) ||
                      (device == Device::kCuda && own.cost <= kCheapOnGpu && few_reads);
    if (IsTransform(*tensor.stage)) {
      // The passes of a transform share one register tile. A constant one is computed while it is
      // packed, so that it is not kept twice.
      if (!only_transforms_read[id] && !constant[id]) continue;
    } else if (!pays || own.depth > kMaxDepth || own.stages > kMaxExpansions ||
               (only_transforms_read[id] && !constant[id] && times_read[id] > 0 && !reread) ||
               (own.depth > 1 &&
                LargestIndex(BodyOf(workload, id, inlined)) > kMaxInlinedIndexSize)) {
      continue;
    }
    if (schedule.stages.try_emplace(id, std::vector<Step>{{.verb = Verb::kInline}}).second) {
      expansions[id] = own;
      inlined[id] = true;
    }
  }
}

// Returns whether a CPU would store an epilogue's elements one by one, because no axis of its
// source that is long enough for a vector or a transpose gives neighbours in memory.
bool Scatters(const Inverse& inverse, const Tensor& source, const Tensor& reader) {
  Index offset;
  for (int axis = 0; axis < reader.rank(); ++axis) {
    offset = offset * reader.shape[axis] + inverse.position[axis];
  }
  for (Var axis = 0; axis < source.rank(); ++axis) {
    // An axis that the reader splits has no constant stride, so only its first steps are looked at.
    const auto at = [&](int64_t step) {
      return offset.Evaluate([&](Var var) { return var == axis ? step : 0; });
    };
    if (source.shape[axis] >= kShortestRun && at(kShortestRun - 1) - at(0) == kShortestRun - 1) {
      return false;
    }
  }
  return true;
}

// Makes each stage that can be one an epilogue of the last reduction, transform or member of a
// recurrence that it reads.
void AddEpilogues(const Workload& workload, Device device, Schedule& schedule) {
  const absl::StatusOr<std::vector<Group>> groups = FormGroups(workload, schedule);
  if (!groups.ok()) return;
  std::vector<const Group*> by_stage;
  std::vector<bool> takes_epilogues(workload.tensors.size());
  TensorId last_reduction = -1;
  for (const Group& group : *groups) {
    const Stage& stage = *workload.tensors[group.leader()].stage;
    const bool takes = (group.term || stage.step || IsTransform(stage) ||
                        FollowsLastStep(workload, group.leader())) &&
                       !stage.sorts();
    for (const Member& member : group.members) takes_epilogues[member.tensor] = takes && !group.at;
    if (group.term) last_reduction = std::max(last_reduction, group.leader());
    by_stage.push_back(&group);
  }
  std::ranges::sort(by_stage, {}, &Group::leader);
  std::map<TensorId, std::vector<Step>> wanted;
  for (const Group* group : by_stage) {
    const TensorId id = group->leader();
    const std::optional<StepAxis>& step = workload.tensors[id].stage->step;
    const bool leads = takes_epilogues[id] && !step && !FollowsLastStep(workload, id);
    if (group->term || leads || ReadsLastStep(workload, id) || schedule.stages.contains(id))
      continue;
    TensorId last = -1;
    Visit(group->Values(), [&](const ValueNode& node) {
      if (node.kind != ValueNode::Kind::kRead || !takes_epilogues[node.id]) return;
      const Tensor& source = workload.tensors[node.id];
      if (step && (node.id >= id || !group->recurrence->Contains(node.id) ||
                   node.operands[source.stage->step->axis]->index != Index::Of(step->axis))) {
        return;
      }
      const std::optional<Inverse> inverse = Invert(node, source, workload.tensors[id]);
      if (!inverse) return;
      // An epilogue that merges axes keeps a reduction out of the loops of a later one.
      const auto divides = [](const Value& index) {
        return rewrite::CountDivisions(index->index) > 0;
      };
      if (source.stage->reduction && std::ranges::any_of(node.operands, divides) &&
          (id < last_reduction ||
           (device == Device::kCpu && Scatters(*inverse, source, workload.tensors[id])))) {
        return;
      }
      last = std::max(last, node.id);
    });
    if (last < 0) continue;
    wanted[id] = {{.verb = Verb::kEpilogue, .stage = last}};
    takes_epilogues[id] = true;
  }
  Schedule all = schedule;
  all.stages.insert(wanted.begin(), wanted.end());
  if (FormGroups(workload, all).ok()) {
    schedule = std::move(all);
    return;
  }
  for (const auto& entry : wanted) {
    schedule.stages.insert(entry);
    if (!FormGroups(workload, schedule).ok()) schedule.stages.erase(entry.first);
  }
}

// With few elements, testing each term against each of them costs little, and fills vectors. The
// other stages of that form are scattered.
void AddScatters(const Workload& workload, Schedule& schedule) {
  constexpr double kMostTested = 16;
  const std::vector<bool> needed = NeededTensors(workload);
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    const Tensor& tensor = workload.tensors[id];
    const std::optional<Scatter> scatter = ScatterOf(tensor);
    if (!scatter || tensor.stage->step || !needed[id] || schedule.stages.contains(id)) continue;
    double tested = 1;
    for (const Scatter::Target& target : scatter->targets) {
      tested *= static_cast<double>(tensor.shape[target.axis]);
    }
    if (tested <= kMostTested) continue;
    schedule.stages[id] = {{.verb = Verb::kScatter}};
    if (!FormGroups(workload, schedule).ok()) schedule.stages.erase(id);
  }
}

}  // namespace

std::vector<Schedule> InliningChoices(const Workload& workload, const Schedule& given,
                                      Device device) {
  std::vector<Schedule> choices;
  for (const bool reread : {false, true}) {
    Schedule schedule = given;
    Inline(workload, reread, device, schedule);
    if (!FormGroups(workload, schedule).ok()) schedule = given;
    if (reread && InlinedStages(workload, schedule) == InlinedStages(workload, choices[0])) break;
    AddEpilogues(workload, device, schedule);
    AddScatters(workload, schedule);
    choices.push_back(std::move(schedule));
  }
  return choices;
}

std::vector<bool> InlinedStages(const Workload& workload, const Schedule& schedule) {
  std::vector<bool> inlined(workload.tensors.size());
  for (const auto& [id, steps] : schedule.stages) {
    inlined[id] = std::ranges::count(steps, Verb::kInline, &Step::verb) > 0;
  }
  return inlined;
}

}  // namespace hone::space
