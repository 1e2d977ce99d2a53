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

// Packs each constant operand in the order in which the tiles read it, and prefetches it `ahead`
// steps of the total. Processors fetch several streams from memory faster than one, so each
// iteration of the loop `across` may have its own.
void PackConstants(const Sketch& sketch, const NestedTile& tile,
                   std::optional<LoopRef> across = {}) {
  const Formula streams = across ? sketch.knob("STREAMS", 1, {0, 1}) : 0;
  const Workload& workload = sketch.traits().workload;
  const Stage& stage = *sketch.traits().leader.stage;
  const std::vector<bool> constant = ConstantTensors(workload);
  for (const TensorId source : SourcesOf(stage)) {
    if (!constant[source] || workload.tensors[source].rank() < 2) continue;
    Step pack{.verb = Verb::kPack, .read = {source}, .once = true};
    sketch.Add(pack, {}, Equals(streams, 0));
    pack.across = across;
    sketch.Add(pack, {}, Equals(streams, 1));
    sketch.Add({.verb = Verb::kPrefetch, .loops = {tile.step}, .read = {source}}, {tile.ahead},
               Exceeds(tile.ahead, 0));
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
  knob.builder.Require(AtMost(tile.height * width + width + kSpareRegisters, registers));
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
  PackConstants(sketch, tile);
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
  PackConstants(sketch, tile, instruction ? std::optional(deep[0]) : std::nullopt);
}

}  // namespace hone::space
