#include "coordinator/space/sketch.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace hone::space {

Sketch::Sketch(const Anatomy& anatomy, const Setting& setting, const Target& target, Knobs knobs)
    : knob(knobs),
      anatomy_(anatomy),
      setting_(setting),
      hardware_(HardwareOf(target)),
      threads_(setting.clustered ? 1 : target.threads) {
  for (int axis = 0; axis < anatomy.axis_count(); ++axis) {
    extents_.push_back(anatomy.Extent(axis));
    if (extents_.back() == 1 || std::ranges::count(setting.outer_axes, axis) > 0) continue;
    (axis < anatomy.rank() ? spatial_ : reduced_).push_back(axis);
  }
  if (setting.row_axis >= 0) extents_[setting.row_axis] = setting.rows;
}

void Sketch::FuseInto(int axis, const std::function<bool(int outer, int inner)>& wanted) {
  std::vector<int>& axes = axis < anatomy_.rank() ? spatial_ : reduced_;
  Loops fused;
  for (int inner = axis; axes.front() != axis && axis != setting_.block_axis;) {
    const auto outer = std::prev(std::ranges::find(axes, axis));
    if (*outer == setting_.block_axis || !wanted(*outer, inner)) break;
    inner = *outer;
    extents_[axis] *= extents_[inner];
    fused.insert(fused.begin(), anatomy_.leader.stage->axes[inner].name);
    axes.erase(outer);
  }
  if (!fused.empty())
    Step(Spell("fuse", {fused, {"into", anatomy_.leader.stage->axes[axis].name}}));
}

int Sketch::Fuse(std::vector<int> axes) {
  const int into = axes.back();
  axes.pop_back();
  Loops fused;
  for (const int axis : axes) {
    extents_[into] *= extents_[axis];
    fused.push_back(anatomy_.leader.stage->axes[axis].name);
    std::erase(axis < anatomy_.rank() ? spatial_ : reduced_, axis);
  }
  if (!fused.empty())
    Step(Spell("fuse", {fused, {"into", anatomy_.leader.stage->axes[into].name}}));
  return into;
}

Loops Sketch::Split(int axis, std::vector<std::string> factors) {
  const std::string& name = anatomy_.leader.stage->axes[axis].name;
  const size_t first = axis == setting_.block_axis ? 1 : 0;
  if (first > 0) factors.insert(factors.begin(), setting_.block);
  if (factors.empty()) return {name};
  Step(absl::StrCat("split ", name, " by ", absl::StrJoin(factors, ", ")));
  Loops loops;
  for (size_t part = first; part <= factors.size(); ++part) {
    loops.push_back(absl::StrCat(name, ".", part));
  }
  return loops;
}

void Sketch::Order(std::initializer_list<Loops> loops, const std::string& condition) {
  Loops all = ClusterLoops(anatomy_, setting_);
  for (const Loops& part : loops) all.insert(all.end(), part.begin(), part.end());
  Step(Spell("order", {all}), condition);
}

void Sketch::Step(const std::string& step, const std::string& condition) const {
  knob.writer.Step(anatomy_.leader.name, step, condition);
}

void Sketch::Parallelize(const Loops& loops, const std::string& shared) const {
  if (threads_ == 1 || (loops.empty() && shared.empty())) return;
  const int64_t most = shared.empty() ? 1 : 2;
  std::vector<int64_t> choices = {0, most};
  if (!loops.empty()) choices.push_back(1);
  const std::string how = knob("PAR", WorthThreads(anatomy_.work, threads_) ? most : 0, choices);
  if (!loops.empty()) WriteParallel(knob, anatomy_.leader.name, loops, Exceeds(how, 0));
  if (!shared.empty()) Step("parallel " + shared, Equals(how, 2));
}

void WriteParallel(const Knobs& knob, const std::string& stage, const Loops& loops,
                   const std::string& condition) {
  const std::string grain = knob("TAKE", 0, {0, 1, 4, 32});
  const std::string step = Spell("parallel", {loops});
  knob.writer.Step(stage, step, Both(condition, Equals(grain, 0)));
  knob.writer.Step(stage, absl::StrCat(step, " by ", grain), Both(condition, Exceeds(grain, 0)));
}

const Instruction* BestInstruction(const Anatomy& anatomy, const Target& target) {
  if (anatomy.leader.stage->reduction != Op::kAdd) return nullptr;
  for (const Instruction& instruction : Instructions()) {
    if (instruction.RunsOn(target) && MatchFactors(instruction, anatomy.group.term))
      return &instruction;
  }
  return nullptr;
}

int TransposedAxis(const Sketch& sketch) {
  const int last = sketch.spatial().back();
  for (const Index& offset : sketch.anatomy().offsets) {
    for (const int axis : sketch.spatial()) {
      if (axis != last && offset.Stride(axis) == 1 && offset.Stride(last).value_or(0) > 1)
        return axis;
    }
  }
  return -1;
}

Loops ClusterLoops(const Anatomy& host, const Setting& setting) {
  Loops loops;
  const std::vector<Axis>& axes = host.leader.stage->axes;
  for (const int axis : setting.outer_axes) loops.push_back(axes[axis].name);
  if (setting.block_axis >= 0) loops.push_back(axes[setting.block_axis].name + ".0");
  return loops;
}

bool WorthThreads(double work, int threads) { return threads > 1 && work >= 1 << 16; }

std::string PartSize(int64_t value, const std::string& parts, const std::string& unit) {
  if (unit == "1") return absl::StrCat("ceil_div(", value, ", ", parts, ")");
  return absl::StrCat("ceil_div(", value, ", ", parts, " * ", unit, ") * ", unit);
}

}  // namespace hone::space
