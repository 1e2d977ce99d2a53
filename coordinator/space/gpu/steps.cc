// The GPU sketch for recurrences that run inside the blocks of the stage that reads their last
// step, as attention's does. Each warp owns some rows through all the steps, and every group gives
// a lane the same elements of them, so most values never leave the registers:
//
//   rows:    warps | registers | lanes
//   columns: registers | lanes | neighbours in registers
//
// With 8 by 4 lanes and 2 neighbours, that is how tensor cores hold both results and factors.

#include <algorithm>

#include "common/base/arithmetic.h"
#include "coordinator/space/gpu/sketches.h"

namespace hone::space {
namespace {

constexpr int64_t kLanesAlongInstruction = 4;
constexpr int64_t kTermsAtOnce = 4;
constexpr int64_t kSectorBytes = 32;

// Returns whether an operand of the group is contiguous along this axis.
bool IsContiguousAlong(const GroupTraits& traits, int axis) {
  return std::ranges::any_of(traits.operands,
                             [&](const Operand& o) { return o.strides[axis] == 1; });
}

class StepSketcher {
 public:
  StepSketcher(Sketch& sketch, const Instruction* instruction)
      : sketch_(sketch),
        traits_(sketch.traits()),
        role_(sketch.role()),
        instruction_(instruction) {}

  void Write() {
    std::vector<int> columns = sketch_.spatial();
    std::erase(columns, role_.row_axis);
    const std::vector<int> reduced = sketch_.reduced();
    const int column = columns.empty() ? -1 : sketch_.Fuse(columns);
    const int depth = reduced.empty() ? -1 : sketch_.Fuse(reduced);
    if (column < 0 || depth < 0) instruction_ = nullptr;
    const Loops rows = SplitRows();
    if (column < 0 || depth < 0) {
      const int across = std::max(column, depth);
      return Bind({rows, across < 0 ? Loops() : SplitColumns(across)});
    }
    const Loops own = SplitColumns(column);
    const Loops terms = SplitDepth(depth);
    // The order of the register loops decides the layout of each copy, which follows its source.
    const bool across = IsContiguousAlong(traits_, column);
    Bind({rows, across ? terms : own, across ? own : terms});
    if (instruction_)
      sketch_.Add({.verb = Verb::kInstruction, .name = std::string(instruction_->name)});
    for (const Operand& operand : traits_.operands) Stage(operand, depth);
  }

 private:
  // The next three each split an axis, and return its register loops.
  Loops SplitRows() {
    if (instruction_) {
      const Loops loops = sketch_.Split(role_.row_axis, {role_.warp_rows});
      warps_ = {loops[0]};
      return {loops[1]};
    }
    const Loops loops =
        sketch_.Split(role_.row_axis, {role_.warp_rows, FloorDiv(kWarpSize, role_.row_threads)});
    warps_ = {loops[0]};
    lanes_ = {loops[2]};
    return {loops[1]};
  }

  Loops SplitColumns(int axis) {
    if (instruction_)
      return {sketch_.Split(axis, {RoundUp(sketch_.Extent(axis), instruction_->columns)})[1]};
    const Loops loops = sketch_.Split(axis, {role_.row_threads * role_.width, role_.width});
    lanes_.push_back(loops[1]);
    return {loops[0], loops[2]};
  }

  Loops SplitDepth(int axis) {
    const int64_t step =
        instruction_ ? RoundUp(sketch_.Extent(axis), instruction_->depth) : kTermsAtOnce;
    const Loops loops = sketch_.Split(axis, {step});
    serial_ = {loops[0]};
    if (!instruction_) sketch_.Add({.verb = Verb::kUnroll, .loops = serial_}, {role_.repeats});
    return {loops[1]};
  }

  void Bind(std::initializer_list<Loops> tile) {
    Loops registers;
    for (const Loops& part : tile) registers.insert(registers.end(), part.begin(), part.end());
    sketch_.Order({serial_, warps_, lanes_, registers});
    sketch_.Apply(Verb::kWarps, {warps_});
    sketch_.Apply(Verb::kThreads, {lanes_});
    sketch_.Apply(Verb::kRegisters, {registers});
  }

  // Copies an operand from outside the recurrences to shared memory, at each step or once for all.
  void Stage(const Operand& operand, int depth) const {
    const std::optional<StepAxis>& step = traits_.leader.stage->step;
    const std::optional<hone::Stage>& source = traits_.workload.tensors[operand.read.tensor].stage;
    if (!step || !operand.Varies(depth) || (source && source->step)) return;
    if (!operand.Varies(step->axis)) {
      return sketch_.Add({.verb = Verb::kPack, .loops = role_.shared_site, .read = operand.read});
    }
    const Loops site = {traits_.Loop(step->axis)};
    sketch_.Add({.verb = Verb::kPack, .loops = site, .read = operand.read});
    sketch_.Add({.verb = Verb::kPrefetch, .loops = site, .read = operand.read}, {role_.ahead},
                Exceeds(role_.ahead, 0));
  }

  Sketch& sketch_;
  const GroupTraits& traits_;
  const FusionRole& role_;
  const Instruction* instruction_;
  Loops serial_;
  Loops warps_;
  Loops lanes_;
};

}  // namespace

void SketchGpuStep(Sketch& sketch, const Target& target) {
  StepSketcher(sketch, BestInstruction(sketch.traits(), target)).Write();
}

FusionRole RoleInSteps(const TileFusion& fusion, std::span<const GroupTraits> groups,
                       const Target& target, const KnobScope& knob) {
  const bool by_instruction = std::ranges::any_of(
      fusion.producers, [&](int id) { return BestInstruction(groups[id], target) != nullptr; });
  const int64_t rows = groups[fusion.consumer].Extent(fusion.block_axis);
  FusionRole role{.in_fusion = true, .in_steps = true};
  role.row_threads = by_instruction ? kLanesAlongInstruction : knob("LN", 8, {4, 8, 16});
  role.warp_rows = by_instruction
                       ? knob("MR", 1, {1, 2}) * 16
                       : knob("MR", 4, {1, 2, 4, 8}) * FloorDiv(kWarpSize, role.row_threads);
  const std::vector<int64_t> warps = PowersOfTwo(1, 16, CeilDiv(rows, by_instruction ? 16 : 4));
  role.block = knob("WM", 4, warps) * role.warp_rows;
  role.rows = std::min<int64_t>(rows, 64);
  role.width = by_instruction ? 2 : 0;
  role.repeats = by_instruction ? 1 : knob("KU", 2, {1, 2, 4, 8});
  role.ahead = knob("AHEAD", 1,
                    GpuOf(target).CopiesAsynchronously() ? std::vector<int64_t>{0, 1, 2}
                                                         : std::vector<int64_t>{0, 1});
  return role;
}

// Without tensor cores, a lane takes neighbouring columns of a product only if it can load them as
// a vector. The groups that follow a product hold its results as it does.
void ChooseWidths(const TileFusion& fusion, std::span<const GroupTraits> groups,
                  std::span<FusionRole> roles) {
  FusionRole& last = roles[fusion.consumer];
  const bool by_instruction = last.width.AsNumber() != 0;
  int64_t width = by_instruction ? 2 : 1;
  for (const auto& [id, following] : fusion.following) {
    const GroupTraits& group = groups[id];
    const int column = group.rank() - 1;
    if (!by_instruction && group.group.term && column != roles[id].row_axis) {
      width = IsContiguousAlong(group, column) ? kWidestAccessBytes / group.element_bytes : 1;
    }
    roles[id].width = width;
  }
  // Lanes that would store less than a sector together take longer vectors from shared memory.
  int bytes = kWidestAccessBytes;
  const GroupTraits& consumer = groups[fusion.consumer];
  for (const Member& member : consumer.group.members) {
    if (member.stored) bytes = std::min(bytes, SizeOf(member.value->type));
  }
  if (kLanesAlongInstruction * width * bytes < kSectorBytes)
    last.width = kSectorBytes / kLanesAlongInstruction / bytes;
}

}  // namespace hone::space
