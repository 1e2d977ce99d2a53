// The sketches for a sum in two stages. The total has a register tile, like a product's. In each of
// its steps, the parts are computed for just that tile, and so never reach memory:
//
//   batches, column blocks, row blocks | column tiles and row tiles, in either order
//   | the total's reduced loops | the parts' reduced loops | the register tile

#include <algorithm>

#include "common/base/arithmetic.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "coordinator/space/core/partial_sums.h"
#include "coordinator/space/cpu/sketches.h"

namespace hone::space {
namespace {

// Decoding a vector of weights costs as much as a few products, so a tile shares it among this many
// rows if it can.
constexpr int64_t kRowsPerDecoding = 4;
constexpr int64_t kSpareRegisters = 3;
constexpr int64_t kRowsPerPanel = 32;
constexpr int64_t kMostExpandedBytes = 256 << 10;

// These are the values of the knob EXPAND, which says where weights are decoded to floats.
enum Expansion : uint8_t { kInRegisters, kForEachPanel, kOnce };

bool IsConstantMatrix(const Workload& workload, TensorId id) {
  return ConstantTensors(workload)[id] && workload.tensors[id].rank() >= 2;
}

// Returns the operand of a stage that is decoded from narrower constants, or -1.
TensorId DecodedOperand(const GroupTraits& traits) {
  const std::vector<Tensor>& tensors = traits.workload.tensors;
  for (const TensorId id : SourcesOf(*traits.leader.stage)) {
    const auto narrower = [&](TensorId code) {
      return SizeOf(tensors[code].type) < SizeOf(tensors[id].type);
    };
    if (IsConstantMatrix(traits.workload, id) && tensors[id].stage && IsFloat(tensors[id].type) &&
        std::ranges::any_of(SourcesOf(*tensors[id].stage), narrower)) {
      return id;
    }
  }
  return -1;
}

// Where `wanted` holds, packs each constant that `reader` reads in the order in which the tiles
// read it, and prefetches it `ahead` steps of the total. Processors fetch several streams from
// memory faster than one, so each iteration of the loop `across` may have its own.
void PackConstants(const Sketch& sketch, const Stage& reader, const Formula& wanted = 1,
                   std::optional<LoopRef> across = {}) {
  const NestedTile& tile = *sketch.role().nested;
  const Formula streams = across ? sketch.knob("STREAMS", 1, {0, 1}) : 0;
  for (const TensorId source : SourcesOf(reader)) {
    if (!IsConstantMatrix(sketch.traits().workload, source)) continue;
    Step pack{.verb = Verb::kPack, .read = {source}, .once = true};
    sketch.Add(pack, {}, Both(wanted, Equals(streams, 0)));
    pack.across = across;
    sketch.Add(pack, {}, Both(wanted, Equals(streams, 1)));
    sketch.Add({.verb = Verb::kPrefetch, .loops = {tile.step}, .read = {source}}, {tile.ahead},
               Both(Equals(tile.expansion, kInRegisters), Exceeds(tile.ahead, 0)));
  }
}

}  // namespace

std::vector<TileFusion> FindNestedSums(std::span<const GroupTraits> groups,
                                       const std::vector<bool>& free) {
  std::vector<TileFusion> fusions;
  if (groups.empty()) return fusions;
  const auto find = [&](TensorId leader) {
    const auto led = [&](const GroupTraits& traits) { return traits.group.leader() == leader; };
    const auto id = static_cast<int>(std::ranges::find_if(groups, led) - groups.begin());
    return id < std::ssize(groups) && free[id] && !groups[id].IsIrregular() ? id : -1;
  };
  for (const PartialSums& sums : FindPartialSums(groups[0].workload)) {
    const int total = find(sums.total);
    const int parts = find(sums.parts);
    if (total < 0 || parts < 0) continue;
    TileFusion& fusion =
        fusions.emplace_back(TileFusion{.consumer = total, .producers = {parts}, .nested = true});
    for (int axis = 0; axis < std::ssize(sums.axes); ++axis) {
      fusion.following[parts][sums.axes[axis]] = axis;
    }
  }
  return fusions;
}

void ArrangeNestedSums(const TileFusion& fusion, std::span<const GroupTraits> groups,
                       const Target& target, const KnobScope& knob, std::span<FusionRole> roles) {
  const GroupTraits& total = groups[fusion.consumer];
  const Hardware hardware = HardwareOf(target);
  const int64_t lanes = hardware.vector_bytes / total.element_bytes;
  NestedTile tile{.column = total.rank() - 1, .step = total.Loop(total.axis_count() - 1)};
  for (int axis = 0; axis < tile.column; ++axis) {
    if (total.Extent(axis) > 1) tile.row = axis;
  }
  const int64_t rows = tile.row < 0 ? 1 : total.Extent(tile.row);
  const int64_t vectors = CeilDiv(total.Extent(tile.column), lanes);
  const int64_t registers = hardware.vector_registers;
  const Formula width = knob("NV", registers / 8, UpTo(std::min(vectors, registers / 4)));
  tile.height = knob("MR", kRowsPerDecoding, UpTo(std::min(rows, registers / 2)));
  // Many rows can share weights that are decoded into memory, which also frees some registers.
  // Decoding them once gains little more and takes several times the memory, so it is only for few.
  if (const TensorId decoded = DecodedOperand(groups[fusion.producers[0]]); decoded >= 0) {
    const bool few = total.workload.tensors[decoded].bytes() <= kMostExpandedBytes;
    const bool many_rows = rows >= kRowsPerPanel && !total.IsSized(tile.row);
    tile.expansion =
        knob("EXPAND", many_rows ? kForEachPanel : kInRegisters,
             NotAbove({kInRegisters, kForEachPanel, kOnce}, few ? kOnce : kForEachPanel));
  }
  const Formula spare = Choose(Equals(tile.expansion, kInRegisters), kSpareRegisters, 1);
  knob.builder.Require(AtMost(tile.height * width + width + spare, registers));
  tile.panel = total.Loop(tile.column, 1);
  tile.columns = width * lanes;
  tile.ahead = knob("AHEAD", 8, {0, 2, 4, 8, 16, 32});
  roles[fusion.consumer] = {.nested = tile};

  const Following& own = fusion.following.at(fusion.producers[0]);
  tile.column = own.at(tile.column);
  if (tile.row >= 0) tile.row = own.at(tile.row);
  roles[fusion.producers[0]] = {.in_fusion = true, .nested = tile};
}

void SketchNestedTotal(Sketch& sketch) {
  const NestedTile& tile = *sketch.role().nested;
  Loops blocks = WholeLoops(sketch, sketch.spatial(), {tile.row, tile.column});
  const int64_t extent = sketch.Extent(tile.column);
  const Formula parts = sketch.knob(
      "NB", sketch.threads(), GeometricSteps(CeilDiv(extent, sketch.lanes()), sketch.threads()));
  const Loops columns =
      sketch.Split(tile.column, {PartSize(extent, parts, tile.columns), tile.columns});
  blocks.push_back(columns[0]);
  Loops tiles[2] = {{}, {columns[1]}};
  Loops registers = {columns[2]};
  if (tile.row >= 0) {
    const int64_t count = sketch.Extent(tile.row);
    const Formula row_parts = sketch.knob("MB", 1, GeometricSteps(count));
    const Loops rows =
        sketch.Split(tile.row, {PartSize(count, row_parts, tile.height), tile.height});
    blocks.push_back(rows[0]);
    tiles[0] = {rows[1]};
    registers.insert(registers.begin(), rows[2]);
  }
  const Loops reduced = WholeLoops(sketch, sketch.reduced(), {});
  const Formula rows_inside = tile.row < 0 ? 0 : sketch.knob("RI", 1, {0, 1});
  for (const int inside : {0, 1}) {
    sketch.Order({blocks, tiles[inside], tiles[1 - inside], reduced, registers},
                 Equals(rows_inside, inside));
  }
  sketch.Apply(Verb::kRegisters, {registers});
  sketch.Apply(Verb::kVector, {{columns[2]}});
  // The parts have most of the work, so the total's own says nothing about threads.
  if (sketch.threads() > 1) {
    AddParallel(sketch.knob, blocks, Equals(sketch.knob("PAR", 1, {0, 1}), 1));
  }
  PackConstants(sketch, *sketch.traits().leader.stage);
}

void SketchNestedParts(Sketch& sketch, const Instruction* instruction) {
  const GroupTraits& traits = sketch.traits();
  const NestedTile& tile = *sketch.role().nested;
  sketch.Add({.verb = Verb::kAt, .loops = {tile.step}});
  Loops registers = {traits.Loop(tile.column)};
  if (tile.row >= 0) registers.insert(registers.begin(), traits.Loop(tile.row));
  sketch.Apply(Verb::kVector, {{registers.back()}});
  // The other reduced axes choose fields of what the last one loads, and so go inside it.
  Loops deep;
  Loops fields;
  if (!sketch.reduced().empty()) {
    const int last = sketch.reduced().back();
    fields = WholeLoops(sketch, sketch.reduced(), {last});
    deep = instruction ? sketch.Split(last, {instruction->depth}) : sketch.Split(last);
    if (instruction) {
      registers.push_back(deep.back());
      deep.pop_back();
      sketch.Add({.verb = Verb::kInstruction, .name = std::string(instruction->name)});
    }
  }
  sketch.Order({deep, fields, registers});
  sketch.Apply(Verb::kRegisters, {registers});
  sketch.Apply(Verb::kUnroll, {fields});
  // With separate additions, unrolled steps are a fifth slower, as they take more registers.
  if (instruction && instruction->accumulates) {
    sketch.Apply(Verb::kUnroll, {deep}, Equals(sketch.knob("WHOLE", 1, {0, 1}), 1));
  }
  const TensorId decoded = DecodedOperand(traits);
  if (decoded < 0) {
    return PackConstants(sketch, *traits.leader.stage, 1,
                         instruction ? std::optional(deep[0]) : std::nullopt);
  }
  PackConstants(sketch, *traits.workload.tensors[decoded].stage,
                AtMost(tile.expansion, kForEachPanel));
  sketch.Add({.verb = Verb::kPack, .loops = {tile.panel}, .read = {decoded}}, {},
             Equals(tile.expansion, kForEachPanel));
  sketch.Add({.verb = Verb::kPack, .read = {decoded}, .once = true}, {},
             Equals(tile.expansion, kOnce));
}

}  // namespace hone::space
