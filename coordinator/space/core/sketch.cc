#include "coordinator/space/core/sketch.h"

#include <algorithm>

#include "common/workload/sparse.h"

namespace hone::space {

Sketch::Sketch(const GroupTraits& traits, const FusionRole& role, const Target& target,
               KnobScope knobs)
    : knob(knobs),
      traits_(traits),
      role_(role),
      hardware_(HardwareOf(target)),
      threads_(role.in_fusion || !traits.group.chains.empty() ? 1 : target.threads),
      constants_are_cold_(target.cache != CacheMode::kWarm) {
  for (int axis = 0; axis < traits.axis_count(); ++axis) {
    extents_.push_back(traits.Extent(axis));
    if (extents_.back() == 1 || std::ranges::count(role.outer_axes, axis) > 0) continue;
    (axis < traits.rank() ? spatial_ : reduced_).push_back(axis);
  }
  if (role.row_axis >= 0) extents_[role.row_axis] = role.rows;
}

void Sketch::FuseInto(int axis, const std::function<bool(int outer, int inner)>& wanted) {
  std::vector<int>& axes = axis < traits_.rank() ? spatial_ : reduced_;
  Loops fused = {traits_.Loop(axis)};
  for (int inner = axis; axes.front() != axis && axis != role_.block_axis;) {
    const auto outer = std::prev(std::ranges::find(axes, axis));
    if (*outer == role_.block_axis || traits_.IsSized(inner) || !wanted(*outer, inner)) break;
    inner = *outer;
    extents_[axis] *= extents_[inner];
    fused.insert(fused.begin(), traits_.Loop(inner));
    axes.erase(outer);
  }
  if (fused.size() > 1) Apply(Verb::kFuse, {fused});
}

int Sketch::Fuse(std::vector<int> axes) {
  const int into = axes.back();
  axes.pop_back();
  Loops fused;
  for (const int axis : axes) {
    extents_[into] *= extents_[axis];
    fused.push_back(traits_.Loop(axis));
    std::erase(axis < traits_.rank() ? spatial_ : reduced_, axis);
  }
  if (!fused.empty()) Apply(Verb::kFuse, {fused, {traits_.Loop(into)}});
  return into;
}

Loops Sketch::Split(int axis, std::vector<Formula> factors) {
  const int first = axis == role_.block_axis ? 1 : 0;
  if (first > 0) factors.insert(factors.begin(), role_.block);
  if (factors.empty()) return {traits_.Loop(axis)};
  Loops loops;
  for (int part = first; part <= std::ssize(factors); ++part) {
    loops.push_back(traits_.Loop(axis, part));
  }
  Add({.verb = Verb::kSplit, .loops = {traits_.Loop(axis)}}, std::move(factors));
  return loops;
}

void Sketch::Order(std::initializer_list<Loops> parts, const Formula& condition) {
  Loops all = FusionLoops(traits_, role_);
  for (const Loops& part : parts) all.insert(all.end(), part.begin(), part.end());
  Apply(Verb::kOrder, {all}, condition);
}

void Sketch::Apply(Verb verb, std::initializer_list<Loops> parts, const Formula& condition) const {
  // A recurrence's own loops are the blocks, so a member goes through all its tiles in one of them.
  if (verb == Verb::kBlocks && traits_.group.recurrence) return;
  Step step{.verb = verb};
  for (const Loops& part : parts) step.loops.insert(step.loops.end(), part.begin(), part.end());
  if (!step.loops.empty()) Add(std::move(step), {}, condition);
}

void Sketch::Add(Step step, std::vector<Formula> numbers, const Formula& condition) const {
  knob.builder.AddStep(traits_.group.leader(), std::move(step), std::move(numbers), condition);
}

const Instruction* BestInstruction(const GroupTraits& traits, const Target& target) {
  if (traits.leader.stage->reduction != Op::kAdd) return nullptr;
  const double terms = CountTerms(traits.leader) / static_cast<double>(traits.leader.elements());
  for (const Instruction& instruction : Instructions()) {
    if (instruction.flushes_subnormals && !traits.leader.stage->body->Is(Op::kMul)) continue;
    if (instruction.most_terms > 0 && terms > instruction.most_terms) continue;
    if (instruction.RunsOn(target) && MatchFactors(instruction, traits.group.term))
      return &instruction;
  }
  return nullptr;
}

int TransposedAxis(const Sketch& sketch) {
  const int last = sketch.spatial().back();
  for (const Index& offset : sketch.traits().offsets) {
    for (const int axis : sketch.spatial()) {
      if (axis != last && offset.Stride(axis) == 1 && offset.Stride(last).value_or(0) > 1)
        return axis;
    }
  }
  return -1;
}

std::vector<int> ChainAxesIn(const GroupTraits& traits) {
  std::vector<int> axes;
  for (const ChainAxis& chain : ChainAxesOf(traits.workload, *traits.group.recurrence)) {
    axes.push_back(chain[traits.group.leader() - traits.group.recurrence->first]);
  }
  return axes;
}

Loops FusionLoops(const GroupTraits& consumer, const FusionRole& role) {
  Loops loops;
  for (const int axis : role.outer_axes) loops.push_back(consumer.Loop(axis));
  if (role.block_axis >= 0) loops.push_back(consumer.Loop(role.block_axis, 0));
  return loops;
}

}  // namespace hone::space
