// GPU sketches for groups that read most of their data once: elementwise stages, plain reductions,
// and the rows that a cluster of these goes through.

#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "common/base/arithmetic.h"
#include "coordinator/space/gpu_sketch.h"

namespace hone::space {
namespace {

using absl::StrCat;

constexpr int64_t kUsualThreads = 128;
constexpr int64_t kVectorsInFlight = 4;
constexpr int64_t kLongestWindow = 64;  // That a thread may write out whole.

int64_t CoveringPower(int64_t extent) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(extent));
}

// The elements of the narrowest operand that fill one access.
int64_t WidestVector(const Anatomy& anatomy) {
  int bytes = SizeOf(anatomy.leader.type);
  for (const Operand& operand : anatomy.operands) bytes = std::min(bytes, SizeOf(operand.type));
  return kWidestAccessBytes / bytes;
}

std::string WidthKnob(const Knobs& knob, const Anatomy& anatomy, int64_t extent) {
  const int64_t widest = WidestVector(anatomy);
  return knob("V", std::gcd(widest, extent), PowersOfTwo(1, widest, extent));
}

void SketchGpuElementwise(Sketch& sketch) {
  if (sketch.spatial().empty()) return;
  const int axis = sketch.Fuse(sketch.spatial());
  const int64_t extent = sketch.Extent(axis);
  const std::string threads = sketch.knob("T", kUsualThreads, PowersOfTwo(kWarpSize, 512, extent));
  const std::string width = WidthKnob(sketch.knob, sketch.anatomy(), extent);
  const std::string repeats = sketch.knob("U", 1, PowersOfTwo(1, 8, extent / kWarpSize));
  const std::string together = StrCat(threads, " * ", width);
  const Loops loops = sketch.Split(axis, {StrCat(repeats, " * ", together), together, width});
  sketch.Step("blocks " + loops[0]);
  sketch.Step("threads " + loops[2]);
  sketch.Step(Spell("registers", {{loops[1], loops[3]}}));
}

// Each thread turns a square in its registers, so that it both loads and stores vectors.
void SketchGpuTransposing(Sketch& sketch, int row) {
  const int column = sketch.spatial().back();
  const std::string width =
      sketch.knob("V", 4, PowersOfTwo(1, std::min<int64_t>(WidestVector(sketch.anatomy()), 8), 8));
  Loops blocks;
  Loops threads;
  Loops registers;
  for (const int axis : sketch.spatial()) {
    if (axis != row && axis != column) {
      blocks.push_back(sketch.Split(axis)[0]);
      continue;
    }
    const std::string count = sketch.knob(axis == row ? "TM" : "TN", axis == row ? 16 : 8,
                                          PowersOfTwo(1, kWarpSize, sketch.Extent(axis)));
    const Loops loops = sketch.Split(axis, {StrCat(count, " * ", width), width});
    blocks.push_back(loops[0]);
    threads.push_back(loops[1]);
    registers.push_back(loops[2]);
  }
  sketch.Step(Spell("blocks", {blocks}));
  sketch.Step(Spell("threads", {threads}));
  sketch.Step(Spell("registers", {registers}));
}

// Threads share the results and the terms of each. Those next to each other take neighbouring
// terms, or with `along_results` neighbouring results. Blocks share the terms too where results are
// few.
void SketchGpuReduction(Sketch& sketch, bool along_results, const Gpu& gpu) {
  const Knobs& knob = sketch.knob;
  const int64_t innermost = sketch.Extent(sketch.reduced().back());
  const int depth = sketch.Fuse(sketch.reduced());
  const int result = sketch.spatial().empty() ? -1 : sketch.Fuse(sketch.spatial());
  const int64_t terms = sketch.Extent(depth);
  const int64_t results = result < 0 ? 1 : sketch.Extent(result);
  const std::string width = WidthKnob(knob, sketch.anatomy(), along_results ? results : terms);
  const int64_t usual_width =
      std::gcd(WidestVector(sketch.anatomy()), along_results ? results : terms);

  const int64_t useful =
      CoveringPower(CeilDiv(terms, kVectorsInFlight * (along_results ? 4 : usual_width)));
  const int64_t across = CoveringPower(CeilDiv(results, along_results ? usual_width : 1));
  const int64_t most_sharing =
      along_results ? kUsualThreads / std::min<int64_t>(across, kWarpSize) : 2 * kUsualThreads;
  const int64_t sharing = std::min(useful, most_sharing);
  const int64_t apart = std::min(across, std::max<int64_t>(kUsualThreads / sharing, 1));
  const std::string tk = knob("TK", sharing, PowersOfTwo(1, kMaxBlockThreads, terms));
  const std::string tm = knob("TM", apart, PowersOfTwo(1, 256, results));
  sketch.Require(StrCat(tk, " * ", tm, " <= ", kMaxBlockThreads));

  std::vector<int64_t> repeats = PowersOfTwo(1, 8, terms);
  for (const int64_t window : {innermost, terms}) {
    if (window <= kLongestWindow / (along_results ? 1 : 4)) repeats.push_back(window);
  }
  const std::string together = along_results ? tk : StrCat(tk, " * ", width);
  const std::string step = StrCat(
      knob("KU", sharing == 1 && terms <= 16 ? terms : kVectorsInFlight, repeats), " * ", together);
  const int64_t spare = int64_t{4} * gpu.multiprocessors / CeilDiv(across, apart);
  const int64_t trips = terms / (sharing * kVectorsInFlight * usual_width);
  const std::string shares = knob("KB", trips < 16 ? 1 : std::min(spare, trips / 2),
                                  Ladder(std::min(spare, terms / kWarpSize)));
  const Loops k = sketch.Split(
      depth, {PartSize(terms, shares, step), step, together, along_results ? "1" : width});
  Loops blocks = {k[0]};
  Loops threads = {k[3]};
  Loops registers = {k[2], k[4]};
  if (result >= 0) {
    const std::string own = along_results ? width : knob("MR", 1, PowersOfTwo(1, 4, results));
    const Loops m = sketch.Split(result, {StrCat(tm, " * ", own), own});
    blocks.push_back(m[0]);
    threads.insert(along_results ? threads.end() : threads.begin(), m[1]);
    registers.push_back(m[2]);
  }
  sketch.Order({blocks, {k[1]}, threads, registers});
  sketch.Step(Spell("blocks", {blocks}));
  sketch.Step(Spell("threads", {threads}));
  sketch.Step(Spell("registers", {registers}));
}

// A cluster's member. Each gives a thread the same elements of a row, so if one step covers the
// row, what the first loads stays in registers for the others.
void SketchGpuRows(Sketch& sketch) {
  const Setting& setting = sketch.setting();
  std::vector<int> within = sketch.spatial();
  std::erase(within, setting.row_axis);
  Loops serial;
  Loops threads;
  Loops registers;
  if (!sketch.reduced().empty()) {
    for (const int axis : within) serial.push_back(sketch.Split(axis)[0]);
    within = sketch.reduced();
  }
  if (!within.empty()) {
    const std::string together = StrCat(setting.row_threads, " * ", setting.width);
    const Loops loops = sketch.Split(
        sketch.Fuse(within), {StrCat(setting.repeats, " * ", together), together, setting.width});
    serial.push_back(loops[0]);
    threads = {loops[2]};
    registers = {loops[1], loops[3]};
  }
  // A guest's window may have more rows than the block.
  const Loops rows = sketch.Split(setting.row_axis, {setting.block});
  serial.insert(serial.begin(), rows[0]);
  threads.insert(setting.rows_adjacent ? threads.end() : threads.begin(), rows[1]);
  sketch.Order({serial, threads, registers});
  sketch.Step(Spell("threads", {threads}));
  sketch.Step(Spell("registers", {registers}));
}

// Whether two operands are each used again along an axis of the other's.
bool HasTwoSides(const Anatomy& anatomy, const ProductAxes& axes) {
  return !axes.rows.empty() && std::ranges::any_of(anatomy.operands, [&](const Operand& operand) {
    return Follows(operand, axes.rows.back(), anatomy) &&
           !Follows(operand, axes.columns.back(), anatomy) && operand.axes.back() >= anatomy.rank();
  });
}

// Whether the largest operand is read in order along the last axis, and not along a reduced one.
bool StreamsAlongResults(const Sketch& sketch) {
  const std::vector<Operand>& operands = sketch.anatomy().operands;
  if (sketch.spatial().empty()) return false;
  if (operands.empty()) return true;
  const Operand& largest = *std::ranges::max_element(operands, {}, &Operand::bytes);
  return largest.strides[sketch.spatial().back()] == 1 ||
         largest.strides[sketch.reduced().back()] != 1;
}

}  // namespace

std::vector<int64_t> PowersOfTwo(int64_t least, int64_t most, int64_t extent) {
  std::vector<int64_t> values = {least};
  while (values.back() < std::min(most, extent)) values.push_back(2 * values.back());
  return values;
}

bool IsProduct(const Anatomy& anatomy) {
  std::vector<int> spatial;
  for (int axis = 0; axis < anatomy.rank(); ++axis) {
    if (anatomy.Extent(axis) > 1) spatial.push_back(axis);
  }
  return HasTwoSides(anatomy, ProductAxes::Of(anatomy, spatial));
}

std::vector<Approach> GpuApproaches(const Sketch& sketch, const Target& target) {
  const Anatomy& anatomy = sketch.anatomy();
  const Gpu gpu = GpuOf(target);
  std::vector<Approach> approaches;
  const auto product = [&](const Instruction* instruction) {
    approaches.emplace_back([=](Sketch& s) { SketchGpuProduct(s, instruction, gpu); });
  };
  const ProductAxes axes = ProductAxes::Of(anatomy, sketch.spatial());
  const bool multiplies = !sketch.reduced().empty() && HasTwoSides(anatomy, axes);
  if (multiplies) {
    if (const Instruction* instruction = BestInstruction(anatomy, target)) product(instruction);
    product(nullptr);
  }
  if (sketch.setting().clustered) {
    if (!multiplies) approaches.emplace_back(SketchGpuRows);
    return approaches;
  }
  if (sketch.reduced().empty()) {
    if (const int row = sketch.spatial().empty() ? -1 : TransposedAxis(sketch); row >= 0) {
      approaches.emplace_back([row](Sketch& s) { SketchGpuTransposing(s, row); });
    }
    approaches.emplace_back(SketchGpuElementwise);
    return approaches;
  }
  const bool along_results = StreamsAlongResults(sketch);
  const auto reduction = [&](bool along) {
    approaches.emplace_back([=](Sketch& s) { SketchGpuReduction(s, along, gpu); });
  };
  if (!multiplies) {
    reduction(along_results);
    if (!axes.rows.empty()) product(nullptr);
    if (sketch.spatial().empty()) return approaches;
  }
  reduction(multiplies ? along_results : !along_results);
  return approaches;
}

void ArrangeOnGpu(const Cluster& cluster, std::span<const Anatomy> groups, const Knobs& knob,
                  std::span<Setting> settings) {
  const Anatomy& host = groups[cluster.host];
  const int64_t rows = host.Extent(cluster.block_axis);
  bool multiplies = false;
  int64_t length = 1;  // Of the longest row that is reduced.
  const Anatomy* longest = &host;
  for (const auto& [member, following] : cluster.following) {
    const Anatomy& group = groups[member];
    int64_t terms = 1;
    for (int axis = group.rank(); axis < group.axis_count(); ++axis) terms *= group.Extent(axis);
    if (IsProduct(group)) {
      multiplies = true;
    } else if (terms > length) {
      length = terms;
      longest = &group;
    }
  }
  Setting shared{.clustered = true, .rows_adjacent = true};
  for (int axis = cluster.block_axis + 1; axis < host.rank(); ++axis) {
    shared.rows_adjacent &= host.Extent(axis) == 1;
  }
  const int own_rows =
      cluster.following.at(static_cast<int>(longest - groups.data())).at(cluster.block_axis);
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
                     ? "1"
                     : knob("RV", usual_width, PowersOfTwo(1, WidestVector(*longest), length));
  shared.repeats = knob("RU", kVectorsInFlight, PowersOfTwo(1, 16, length));
  knob.writer.Require(StrCat(shared.block, " * ", shared.row_threads, " <= ", kMaxBlockThreads));

  for (const auto& [member, following] : cluster.following) {
    Setting& setting = settings[member] = shared;
    setting.row_axis = following.at(cluster.block_axis);
    for (const int axis : cluster.outer_axes) {
      const int own = following.at(axis);
      if (own != setting.row_axis && std::ranges::count(setting.outer_axes, own) == 0) {
        setting.outer_axes.push_back(own);
      }
    }
  }
  settings[cluster.host].block_axis = cluster.block_axis;
  const Loops blocks = ClusterLoops(host, settings[cluster.host]);
  knob.writer.Step(host.leader.name, Spell("blocks", {blocks}));
  for (const int guest : cluster.guests) {
    knob.writer.Step(groups[guest].leader.name,
                     StrCat("at ", host.leader.name, ".", blocks.back()));
  }
}

}  // namespace hone::space
