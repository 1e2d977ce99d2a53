// This file chooses the sketch rules and tile fusions for a CPU, and shares loops among threads.

#include <algorithm>

#include "common/base/arithmetic.h"
#include "coordinator/space/cpu/sketches.h"

namespace hone::space {
namespace {

// Rows shorter than this many register tiles lose enough to their tails to try fusing them.
constexpr int64_t kShortRow = 32;

bool WorthThreads(double work) { return work >= 1 << 16; }

// Returns whether the group reads at an index that comes from data and changes along `axis`. A
// vector along that axis would be loaded a lane at a time.
bool GathersAlong(const GroupTraits& traits, int axis) {
  bool gathers = false;
  Visit(traits.group.Values(), [&](const ValueNode& node) {
    if (node.kind != ValueNode::Kind::kRead) return;
    for (const Value& index : node.operands) {
      gathers |=
          index->kind != ValueNode::Kind::kIndex && std::ranges::count(VarsOf(index), axis) > 0;
    }
  });
  return gathers;
}

std::vector<SketchRule> DenseRules(const Sketch& sketch, const Target& target) {
  const GroupTraits& traits = sketch.traits();
  if (!traits.case_axes.empty()) return {SketchTransform};
  if (sketch.reduced().empty()) return {SketchElementwise};
  const auto all_operands = [&](auto holds) { return std::ranges::all_of(traits.operands, holds); };
  const auto streams = [&](int axis) {
    return all_operands([&](const Operand& o) { return o.strides[axis] == 1 || !o.Varies(axis); });
  };
  const std::vector<int>& reduced = sketch.reduced();
  const auto contiguous = std::find_if(reduced.rbegin(), reduced.rend(), streams);
  const int along = contiguous == reduced.rend() ? reduced.back() : *contiguous;
  const SketchRule dot = [along](Sketch& s) { SketchDot(s, along); };
  if (sketch.spatial().empty()) return {dot};

  // The columns may be the last axis, or an axis of an operand that can be packed to suit: a
  // constant, or any operand if the last axis is too short to fill a vector.
  const int last = sketch.spatial().back();
  const bool narrow = sketch.Extent(last) < sketch.lanes();
  std::vector<int> columns = {last};
  for (const Operand& operand : traits.operands) {
    if (operand.Varies(last) || !(operand.constant || narrow) || columns.size() > 1) continue;
    for (const int axis : sketch.spatial()) {
      if (GathersAlong(traits, axis) && !GathersAlong(traits, last)) continue;
      if (operand.Varies(axis) && sketch.Extent(axis) >= sketch.lanes() / 2) columns = {last, axis};
    }
  }
  if (narrow || traits.Guarded(last)) std::ranges::reverse(columns);

  std::vector<SketchRule> rules;
  const Instruction* instruction = BestInstruction(traits, target);
  for (const int column : columns) {
    rules.emplace_back([=](Sketch& s) { SketchTiled(s, {column, false, instruction}); });
    std::vector<int> rows = sketch.spatial();
    std::erase(rows, column);
    if (rows.size() > 1 && sketch.Extent(rows.back()) < kShortRow && !sketch.role().in_fusion) {
      rules.emplace_back([=](Sketch& s) { SketchTiled(s, {column, true, instruction}); });
    }
  }
  if (contiguous == reduced.rend()) return rules;
  // Packing pays for an operand that is constant or used again.
  const bool packs_pay = all_operands([&](const Operand& o) {
    return o.constant || !std::ranges::all_of(sketch.spatial(), [&](int a) { return o.Varies(a); });
  });
  const bool tiled_first = !narrow && (streams(last) || packs_pay);
  rules.insert(tiled_first ? rules.end() : rules.begin(), dot);
  return rules;
}

std::vector<SketchRule> CpuSketchRules(const Sketch& sketch, const Target& target) {
  const GroupTraits& traits = sketch.traits();
  if (sketch.role().nested) {
    if (!sketch.role().in_fusion) return {SketchNestedTotal};
    return {[instruction = BestInstruction(traits, target)](Sketch& s) {
      SketchNestedParts(s, instruction);
    }};
  }
  if (traits.leader.stage->sorts()) return {SketchSort};
  if (traits.group.scatter) return {SketchScatter};
  if (traits.IsIrregular()) return {SketchBounded};
  // The estimate knows too little of memory to tell that the other rules are slower here.
  if (std::optional<SketchRule> rule = ColdStreamRule(sketch)) return {*std::move(rule)};
  std::vector<SketchRule> rules = DenseRules(sketch, target);
  if (traits.group.bounded && !sketch.role().in_fusion) rules.emplace_back(SketchBounded);
  return rules;
}

std::vector<std::vector<TileFusion>> CpuTileFusions(std::span<const GroupTraits> groups,
                                                    const std::vector<bool>& free,
                                                    const Target& target) {
  // Partial sums are many times larger than their total, so they are never stored.
  const std::vector<TileFusion> nested = FindNestedSums(groups, free);
  std::vector<bool> others = free;
  for (const TileFusion& sums : nested) others[sums.consumer] = others[sums.producers[0]] = false;
  std::vector<std::vector<TileFusion>> choices = {
      FindTileFusions(groups, others, Cut::kCoarse, target.threads),
      FindTileFusions(groups, others, Cut::kFine, target.threads),
      {}};
  if (std::vector<TileFusion> stepped = FindStepFusions(groups, others); !stepped.empty()) {
    std::ranges::move(FindTileFusions(groups, others, Cut::kFine, target.threads),
                      std::back_inserter(stepped));
    choices.insert(choices.begin(), std::move(stepped));
  }
  for (auto& fusions : choices) fusions.insert(fusions.end(), nested.begin(), nested.end());
  return choices;
}

void ArrangeOnCpu(const TileFusion& fusion, std::span<const GroupTraits> groups,
                  const Target& target, const KnobScope& knob, std::span<FusionRole> roles) {
  if (fusion.nested) return ArrangeNestedSums(fusion, groups, target, knob, roles);
  const GroupTraits& consumer = groups[fusion.consumer];
  const int64_t extent = consumer.Extent(fusion.block_axis);
  std::vector<int64_t> sizes = GeometricSteps(extent);
  for (const int64_t parts : {1, 2, 4}) sizes.push_back(CeilDiv(extent, parts * target.threads));
  // The rows of a block share whatever a step of a recurrence packs.
  const int64_t usual_rows = fusion.has_recurrences                     ? 96
                             : fusion.block_axis == consumer.rank() - 1 ? 64
                                                                        : 12;
  FusionRole& role = roles[fusion.consumer];
  role = {.in_fusion = true,
          .outer_axes = fusion.outer_axes,
          .block_axis = fusion.block_axis,
          .block = knob("ROWS", std::min(usual_rows, extent / target.threads), sizes)};
  const Loops loops = FusionLoops(consumer, role);
  if (loops.size() > 1) role.shared_site = {loops.end()[-2]};
  double work = consumer.work;
  for (const int producer : fusion.producers) {
    work += groups[producer].work;
    roles[producer] = {.in_fusion = true, .shared_site = role.shared_site};
    knob.builder.AddStep(groups[producer].group.leader(),
                         {.verb = Verb::kAt, .loops = {loops.back()}});
  }
  if (target.threads > 1 && consumer.group.chains.empty())
    AddParallel(knob, loops, Equals(knob("PAR", WorthThreads(work), {0, 1}), 1));
}

}  // namespace

const DeviceSpace kCpuSpace = {CpuSketchRules, CpuTileFusions, ArrangeOnCpu, CpuChains,
                               /*needs_fallback=*/false};

void AddParallel(const KnobScope& knob, const Loops& loops, const Formula& condition) {
  const Formula grain = knob("TAKE", 0, {0, 1, 4, 32});
  const Step step{.verb = Verb::kParallel, .loops = loops};
  knob.builder.AddStep(loops[0].stage, step, {}, Both(condition, Equals(grain, 0)));
  knob.builder.AddStep(loops[0].stage, step, {grain}, Both(condition, Exceeds(grain, 0)));
}

void Parallelize(const Sketch& sketch, const Loops& loops, std::optional<LoopRef> shared) {
  if (sketch.threads() == 1 || (loops.empty() && !shared)) return;
  const int64_t most = shared ? 2 : 1;
  std::vector<int64_t> choices = {0, most};
  if (!loops.empty()) choices.push_back(1);
  const Formula how = sketch.knob("PAR", WorthThreads(sketch.traits().work) ? most : 0, choices);
  if (!loops.empty()) AddParallel(sketch.knob, loops, Exceeds(how, 0));
  if (shared) sketch.Apply(Verb::kParallel, {{*shared}}, Equals(how, 2));
}

}  // namespace hone::space
