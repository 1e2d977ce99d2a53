// This file has the GPU sketch rules for groups that read most of their data once: elementwise
// stages, plain reductions, and tile fusions of these. It also chooses among all the GPU's rules.

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/base/arithmetic.h"
#include "coordinator/space/gpu/sketches.h"

namespace hone::space {
namespace {

constexpr int64_t kUsualThreads = 128;
constexpr int64_t kVectorsInFlight = 4;
// A thread may unroll a window of up to this many terms whole.
constexpr int64_t kLongestWindow = 64;

int64_t CoveringPower(int64_t extent) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(extent));
}

// Returns how many elements of the group's narrowest type fill the widest memory access.
int64_t WidestVector(const GroupTraits& traits) {
  int bytes = SizeOf(traits.leader.type);
  for (const Operand& operand : traits.operands) bytes = std::min(bytes, SizeOf(operand.type));
  return kWidestAccessBytes / bytes;
}

Formula WidthKnob(const KnobScope& knob, const GroupTraits& traits, int64_t extent) {
  const int64_t widest = WidestVector(traits);
  return knob("V", std::gcd(widest, extent), PowersOfTwo(1, widest, extent));
}

void SketchGpuElementwise(Sketch& sketch) {
  if (sketch.spatial().empty()) return;
  const int axis = sketch.Fuse(sketch.spatial());
  const int64_t extent = sketch.Extent(axis);
  const Formula threads = sketch.knob("T", kUsualThreads, PowersOfTwo(kWarpSize, 512, extent));
  const Formula width = WidthKnob(sketch.knob, sketch.traits(), extent);
  const Formula repeats = sketch.knob("U", 1, PowersOfTwo(1, 8, extent / kWarpSize));
  const Formula together = threads * width;
  const Loops loops = sketch.Split(axis, {repeats * together, together, width});
  sketch.Apply(Verb::kBlocks, {{loops[0]}});
  sketch.Apply(Verb::kThreads, {{loops[2]}});
  sketch.Apply(Verb::kRegisters, {{loops[1], loops[3]}});
}

// Schedules a transpose. Each thread transposes a square in its registers, so that it both loads
// and stores vectors.
void SketchGpuTransposing(Sketch& sketch, int row) {
  const int column = sketch.spatial().back();
  const Formula width =
      sketch.knob("V", 4, PowersOfTwo(1, std::min<int64_t>(WidestVector(sketch.traits()), 8), 8));
  Loops blocks;
  Loops threads;
  Loops registers;
  for (const int axis : sketch.spatial()) {
    if (axis != row && axis != column) {
      blocks.push_back(sketch.Split(axis)[0]);
      continue;
    }
    const Formula count = sketch.knob(axis == row ? "TM" : "TN", axis == row ? 16 : 8,
                                      PowersOfTwo(1, kWarpSize, sketch.Extent(axis)));
    const Loops loops = sketch.Split(axis, {count * width, width});
    blocks.push_back(loops[0]);
    threads.push_back(loops[1]);
    registers.push_back(loops[2]);
  }
  sketch.Apply(Verb::kBlocks, {blocks});
  sketch.Apply(Verb::kThreads, {threads});
  sketch.Apply(Verb::kRegisters, {registers});
}

// Schedules a plain reduction, in which threads share both the results and the terms of each.
// Neighbouring threads take neighbouring terms, or with `along_results` neighbouring results. Where
// results are few, blocks share the terms too.
void SketchGpuReduction(Sketch& sketch, bool along_results, const Gpu& gpu) {
  const KnobScope& knob = sketch.knob;
  const int64_t innermost = sketch.Extent(sketch.reduced().back());
  const int depth = sketch.Fuse(sketch.reduced());
  const int result = sketch.spatial().empty() ? -1 : sketch.Fuse(sketch.spatial());
  const int64_t terms = sketch.Extent(depth);
  const int64_t results = result < 0 ? 1 : sketch.Extent(result);
  const Formula width = WidthKnob(knob, sketch.traits(), along_results ? results : terms);
  const int64_t usual_width =
      std::gcd(WidestVector(sketch.traits()), along_results ? results : terms);

  const int64_t useful =
      CoveringPower(CeilDiv(terms, kVectorsInFlight * (along_results ? 4 : usual_width)));
  const int64_t across = CoveringPower(CeilDiv(results, along_results ? usual_width : 1));
  const int64_t most_sharing =
      along_results ? kUsualThreads / std::min<int64_t>(across, kWarpSize) : 2 * kUsualThreads;
  const int64_t sharing = std::min(useful, most_sharing);
  const int64_t apart = std::min(across, std::max<int64_t>(kUsualThreads / sharing, 1));
  const Formula tk = knob("TK", sharing, PowersOfTwo(1, kMaxBlockThreads, terms));
  const Formula tm = knob("TM", apart, PowersOfTwo(1, 256, results));
  sketch.Require(AtMost(tk * tm, kMaxBlockThreads));

  std::vector<int64_t> repeats = PowersOfTwo(1, 8, terms);
  for (const int64_t window : {innermost, terms}) {
    if (window <= kLongestWindow / (along_results ? 1 : 4)) repeats.push_back(window);
  }
  const Formula together = along_results ? tk : tk * width;
  const Formula step =
      knob("KU", sharing == 1 && terms <= 16 ? terms : kVectorsInFlight, repeats) * together;
  const int64_t spare = sketch.traits().group.recurrence
                            ? 1
                            : int64_t{4} * gpu.multiprocessors / CeilDiv(across, apart);
  const int64_t trips = terms / (sharing * kVectorsInFlight * usual_width);
  const Formula shares = knob("KB", trips < 16 ? 1 : std::min(spare, trips / 2),
                              GeometricSteps(std::min(spare, terms / kWarpSize)));
  const Loops k = sketch.Split(
      depth, {PartSize(terms, shares, step), step, together, along_results ? 1 : width});
  Loops blocks = {k[0]};
  Loops threads = {k[3]};
  Loops registers = {k[2], k[4]};
  if (result >= 0) {
    const Formula own = along_results ? width : knob("MR", 1, PowersOfTwo(1, 4, results));
    const Loops m = sketch.Split(result, {tm * own, own});
    blocks.push_back(m[0]);
    threads.insert(along_results ? threads.end() : threads.begin(), m[1]);
    registers.push_back(m[2]);
  }
  sketch.Order({blocks, {k[1]}, threads, registers});
  sketch.Apply(Verb::kBlocks, {blocks});
  sketch.Apply(Verb::kThreads, {threads});
  sketch.Apply(Verb::kRegisters, {registers});
}

// Schedules a member of a tile fusion. Every member gives a thread the same elements of a row, so
// if one step covers the row, what the first member loads stays in registers for the others.
void SketchGpuRows(Sketch& sketch) {
  const FusionRole& role = sketch.role();
  std::vector<int> within = sketch.spatial();
  std::erase(within, role.row_axis);
  Loops serial;
  Loops threads;
  Loops registers;
  if (!sketch.reduced().empty()) {
    for (const int axis : within) serial.push_back(sketch.Split(axis)[0]);
    within = sketch.reduced();
  }
  if (!within.empty()) {
    const Formula together = role.row_threads * role.width;
    const Loops loops =
        sketch.Split(sketch.Fuse(within), {role.repeats * together, together, role.width});
    serial.push_back(loops[0]);
    threads = {loops[2]};
    registers = {loops[1], loops[3]};
  }
  // A producer's window may have more rows than the block.
  const Loops rows = sketch.Split(role.row_axis, {role.block});
  serial.insert(serial.begin(), rows[0]);
  threads.insert(role.rows_adjacent ? threads.end() : threads.begin(), rows[1]);
  sketch.Order({serial, threads, registers});
  sketch.Apply(Verb::kThreads, {threads});
  sketch.Apply(Verb::kRegisters, {registers});
}

// Returns whether the group is like a matrix product, in which each of two operands is used again
// along an axis of the other.
bool HasTwoSides(const GroupTraits& traits, const ProductAxes& axes) {
  return !axes.rows.empty() && std::ranges::any_of(traits.operands, [&](const Operand& operand) {
    return Follows(operand, axes.rows.back(), traits) &&
           !Follows(operand, axes.columns.back(), traits) && operand.axes.back() >= traits.rank();
  });
}

// Returns whether neighbouring threads should take neighbouring results. They should unless the
// largest operand is contiguous along the last reduced axis and not along the result's last axis.
bool StreamsAlongResults(const Sketch& sketch) {
  const std::vector<Operand>& operands = sketch.traits().operands;
  if (sketch.spatial().empty()) return false;
  if (operands.empty()) return true;
  const Operand& largest = *std::ranges::max_element(operands, {}, &Operand::bytes);
  return largest.strides[sketch.spatial().back()] == 1 ||
         largest.strides[sketch.reduced().back()] != 1;
}

bool IsProduct(const GroupTraits& traits) {
  std::vector<int> spatial;
  for (int axis = 0; axis < traits.rank(); ++axis) {
    if (traits.Extent(axis) > 1) spatial.push_back(axis);
  }
  return HasTwoSides(traits, ProductAxes::Of(traits, spatial));
}

// Returns the rules that suit a group. The last needs almost no shared memory, so it is legal on
// any GPU.
std::vector<SketchRule> GpuSketchRules(const Sketch& sketch, const Target& target) {
  const GroupTraits& traits = sketch.traits();
  if (traits.leader.stage->sorts()) return {SketchGpuSort};
  if (traits.group.scatter) return {SketchGpuScatter};
  if (traits.IsIrregular()) return {SketchGpuBounded};
  if (sketch.role().in_steps) return {[&target](Sketch& s) { SketchGpuStep(s, target); }};
  const Gpu gpu = GpuOf(target);
  std::vector<SketchRule> rules;
  const auto product = [&](const Instruction* instruction) {
    if (traits.group.recurrence) return;
    rules.emplace_back([=](Sketch& s) { SketchGpuProduct(s, instruction, gpu); });
  };
  const ProductAxes axes = ProductAxes::Of(traits, sketch.spatial());
  const bool multiplies = !sketch.reduced().empty() && HasTwoSides(traits, axes);
  if (multiplies) {
    if (const Instruction* instruction = BestInstruction(traits, target)) product(instruction);
    product(nullptr);
  }
  if (sketch.role().in_fusion) {
    if (!multiplies) rules.emplace_back(SketchGpuRows);
    return rules;
  }
  if (sketch.reduced().empty()) {
    if (const int row = sketch.spatial().empty() ? -1 : TransposedAxis(sketch); row >= 0) {
      rules.emplace_back([row](Sketch& s) { SketchGpuTransposing(s, row); });
    }
    rules.emplace_back(SketchGpuElementwise);
    return rules;
  }
  const bool along_results = StreamsAlongResults(sketch);
  const auto reduction = [&](bool along) {
    rules.emplace_back([=](Sketch& s) { SketchGpuReduction(s, along, gpu); });
  };
  if (!multiplies) {
    reduction(along_results);
    if (!axes.rows.empty()) product(nullptr);
    if (sketch.spatial().empty()) return rules;
  }
  reduction(multiplies ? along_results : !along_results);
  return rules;
}

// Returns what the members of a tile fusion without recurrences share.
FusionRole RoleInRows(const TileFusion& fusion, std::span<const GroupTraits> groups,
                      const KnobScope& knob) {
  const GroupTraits& consumer = groups[fusion.consumer];
  const int64_t rows = consumer.Extent(fusion.block_axis);
  bool multiplies = false;
  // This is the length of the longest row that a member other than a product reduces.
  int64_t length = 1;
  const GroupTraits* longest = &consumer;
  for (const auto& [member, following] : fusion.following) {
    const GroupTraits& group = groups[member];
    int64_t terms = 1;
    for (int axis = group.rank(); axis < group.axis_count(); ++axis) terms *= group.Extent(axis);
    if (IsProduct(group)) {
      multiplies = true;
    } else if (terms > length) {
      length = terms;
      longest = &group;
    }
  }
  FusionRole shared{.in_fusion = true, .rows_adjacent = true};
  for (int axis = fusion.block_axis + 1; axis < consumer.rank(); ++axis) {
    shared.rows_adjacent &= consumer.Extent(axis) == 1;
  }
  const int own_rows =
      fusion.following.at(static_cast<int>(longest - groups.data())).at(fusion.block_axis);
  shared.rows_adjacent &= std::ranges::any_of(
      longest->operands, [&](const Operand& operand) { return operand.strides[own_rows] == 1; });

  const int64_t usual_width = shared.rows_adjacent ? 1 : std::gcd(WidestVector(*longest), length);
  const int64_t least_rows = std::min(CoveringPower(rows), int64_t{shared.rows_adjacent ? kWarpSize
                                                                   : multiplies         ? 16
                                                                                        : 1});
  const int64_t threads = std::min(CoveringPower(CeilDiv(length, usual_width * kVectorsInFlight)),
                                   2 * kUsualThreads / least_rows);
  shared.rows = std::min(CoveringPower(rows), std::max(least_rows, kUsualThreads / threads));
  shared.block = knob("ROWS", shared.rows, PowersOfTwo(1, kUsualThreads, rows));
  shared.row_threads = knob("RT", threads, PowersOfTwo(1, kMaxBlockThreads, length));
  shared.width = shared.rows_adjacent
                     ? 1
                     : knob("RV", usual_width, PowersOfTwo(1, WidestVector(*longest), length));
  shared.repeats = knob("RU", kVectorsInFlight, PowersOfTwo(1, 16, length));
  knob.builder.Require(AtMost(shared.block * shared.row_threads, kMaxBlockThreads));
  return shared;
}

// Gives each block of the launch some of the consumer's rows, and all members the same threads for
// them.
void ArrangeOnGpu(const TileFusion& fusion, std::span<const GroupTraits> groups,
                  const Target& target, const KnobScope& knob, std::span<FusionRole> roles) {
  const GroupTraits& consumer = groups[fusion.consumer];
  const FusionRole shared = fusion.has_recurrences ? RoleInSteps(fusion, groups, target, knob)
                                                   : RoleInRows(fusion, groups, knob);
  for (const auto& [member, following] : fusion.following) {
    FusionRole& role = roles[member] = shared;
    role.row_axis = following.at(fusion.block_axis);
    for (const int axis : fusion.outer_axes) {
      const int own = following.at(axis);
      if (own != role.row_axis && std::ranges::count(role.outer_axes, own) == 0) {
        role.outer_axes.push_back(own);
      }
    }
  }
  roles[fusion.consumer].block_axis = fusion.block_axis;
  const Loops blocks = FusionLoops(consumer, roles[fusion.consumer]);
  knob.builder.AddStep(consumer.group.leader(), {.verb = Verb::kBlocks, .loops = blocks});
  for (const int producer : fusion.producers) {
    roles[producer].shared_site = {blocks.back()};
    knob.builder.AddStep(groups[producer].group.leader(),
                         {.verb = Verb::kAt, .loops = {blocks.back()}});
  }
  if (fusion.has_recurrences) ChooseWidths(fusion, groups, roles);
}

// Stages that reduce nothing are fused by inlining them, so a tile fusion must have a reduction
// among its producers. A product in a fusion has blocks only along its rows, which may be too few,
// so the second alternative leaves products out.
std::vector<std::vector<TileFusion>> GpuTileFusions(std::span<const GroupTraits> groups,
                                                    const std::vector<bool>& free,
                                                    const Target& target) {
  const auto find = [&](std::vector<bool> members) {
    for (size_t id = 0; id < groups.size(); ++id) {
      if (groups[id].group.recurrence) members[id] = false;
    }
    std::vector<TileFusion> fusions =
        FindTileFusions(groups, members, Cut::kLastAxis, target.threads);
    std::erase_if(fusions, [&](const TileFusion& fusion) {
      return std::ranges::none_of(fusion.producers,
                                  [&](int id) { return groups[id].group.term != nullptr; });
    });
    return fusions;
  };
  std::vector<bool> streaming = free;
  for (size_t id = 0; id < groups.size(); ++id) streaming[id] = free[id] && !IsProduct(groups[id]);
  std::vector<bool> rest = free;
  std::vector<TileFusion> stepped = FindStepFusions(groups, rest);
  if (stepped.empty()) return {find(free), find(streaming), {}};
  for (size_t id = 0; id < groups.size(); ++id) rest[id] = rest[id] && streaming[id];
  std::ranges::move(find(rest), std::back_inserter(stepped));
  return {stepped, {}};
}

}  // namespace

const DeviceSpace kGpuSpace = {GpuSketchRules, GpuTileFusions, ArrangeOnGpu, GpuChains,
                               /*needs_fallback=*/true};

std::vector<int64_t> PowersOfTwo(int64_t least, int64_t most, int64_t extent) {
  std::vector<int64_t> values = {least};
  while (values.back() < std::min(most, extent)) values.push_back(2 * values.back());
  return values;
}

}  // namespace hone::space
