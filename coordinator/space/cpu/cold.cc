// The sketch for a sum that uses each element of a cold input only a few times, as attention does
// with its cache for one query. Memory sets its speed, so each thread reads its own run of the
// input's rows from start to end, and prefetches a few rows ahead:
//
//   runs and blocks of the input's rows | all other loops | the register tile

#include <algorithm>

#include "common/base/arithmetic.h"
#include "coordinator/space/cpu/sketches.h"

namespace hone::space {
namespace {

// With more uses of each element than this, arithmetic sets the speed.
constexpr int64_t kMostUses = 16;

// The axes that a sketch treats specially.
struct Stream {
  Operand input;
  int rows;    // The input's rows lie along this axis, and
  int lanes;   // its elements lie side by side along this one.
  int shared;  // Each element is used all along this axis, unless it is -1.
};

std::optional<Stream> FindStream(const Sketch& sketch) {
  const GroupTraits& traits = sketch.traits();
  const auto input = std::ranges::find_if(traits.operands, [&](const Operand& operand) {
    return traits.workload.tensors[operand.read.tensor].is_cold;
  });
  if (input == traits.operands.end() || sketch.role().in_fusion) return std::nullopt;
  Stream stream{*input, -1, -1, -1};
  int64_t uses = 1;
  for (int axis = 0; axis < traits.axis_count(); ++axis) {
    const std::optional<int64_t> stride = input->strides[axis];
    if (traits.Extent(axis) == 1) continue;
    if (!input->Varies(axis)) {
      uses *= traits.Extent(axis);
      if (axis < traits.rank()) stream.shared = axis;
    } else if (stride.value_or(0) < 1) {
      return std::nullopt;
    } else if (stride == 1) {
      stream.lanes = axis;
    } else if (stream.rows < 0 || stride > input->strides[stream.rows]) {
      stream.rows = axis;
    }
  }
  const bool one_is_reduced = (stream.rows < traits.rank()) != (stream.lanes < traits.rank());
  if (stream.rows < 0 || stream.lanes < 0 || !one_is_reduced || uses > kMostUses) {
    return std::nullopt;
  }
  return stream;
}

void SketchStream(Sketch& sketch, const Stream& stream) {
  const int64_t registers = sketch.hardware().vector_registers;
  const Loops batches =
      WholeLoops(sketch, sketch.spatial(), {stream.rows, stream.lanes, stream.shared});
  const Loops reduced = WholeLoops(sketch, sketch.reduced(), {stream.rows, stream.lanes});
  Loops shared_tiles;
  Loops shared_tile;
  Formula height = 1;
  int64_t usual_height = 1;
  if (stream.shared >= 0) {
    const int64_t extent = sketch.Extent(stream.shared);
    usual_height = CeilDiv(extent, CeilDiv(extent, 4));
    height = sketch.knob("MR", usual_height, NotAbove({1, 2, 3, 4, 6, 8}, extent));
    const Loops loops = sketch.Split(stream.shared, {height});
    shared_tiles = {loops[0]};
    shared_tile = {loops[1]};
  }
  const int64_t usual_width = (registers - 2) / usual_height >= 4 ? 4 : 2;
  const auto prefetch = [&](const LoopRef& loop, const Formula& ahead, const Formula& steps) {
    sketch.Add({.verb = Verb::kPrefetch, .loops = {loop}, .read = stream.input.read},
               {ahead * steps}, Exceeds(ahead, 0));
  };

  if (stream.rows < sketch.traits().rank()) {
    const Formula width = sketch.knob("NR", usual_width, {1, 2, 4, 8});
    sketch.Require(AtMost(height * width + 2, registers));
    const Loops rows = sketch.Split(stream.rows, {width});
    const Loops depth = sketch.Split(stream.lanes, {sketch.lanes()});
    sketch.Order(
        {{rows[0]}, batches, shared_tiles, reduced, {depth[0], rows[1]}, shared_tile, {depth[1]}});
    sketch.Apply(Verb::kRegisters, {{rows[1]}, shared_tile, {depth[1]}});
    sketch.Apply(Verb::kVector, {{depth[1]}});
    // Prefetches work best a few at a time, so they are spread over the parts of a row.
    const Formula ahead = sketch.knob("AHEAD", 2, {0, 1, 2, 4});
    const auto& strides = stream.input.strides;
    if (!batches.empty() && stream.input.Varies(batches.back().axis)) {
      prefetch(batches.back(), ahead,
               width * (*strides[stream.rows] / *strides[batches.back().axis]));
    } else {
      prefetch(rows[0], ahead, 1);
    }
    return Parallelize(sketch, {rows[0]});
  }

  const Formula width =
      sketch.knob("NV", usual_width,
                  NotAbove({1, 2, 4, 8}, CeilDiv(sketch.Extent(stream.lanes), sketch.lanes())));
  sketch.Require(AtMost(height * width + 2, registers));
  const Formula block = sketch.knob("KR", 16, {8, 16, 32});
  const Loops rows = sketch.Split(stream.rows, {sketch.knob("RUN", 64, {32, 64, 128, 256}), block});
  const Loops columns = sketch.Split(stream.lanes, {width * sketch.lanes()});
  sketch.Order({{rows[0], rows[1]},
                batches,
                shared_tiles,
                {columns[0]},
                reduced,
                {rows[2]},
                shared_tile,
                {columns[1]}});
  sketch.Apply(Verb::kRegisters, {shared_tile, {columns[1]}});
  sketch.Apply(Verb::kVector, {{columns[1]}});
  prefetch(rows[2], sketch.knob("AHEAD", 1, {0, 1, 2}), block);
  Parallelize(sketch, {}, rows[0]);
}

}  // namespace

std::optional<SketchRule> ColdStreamRule(const Sketch& sketch) {
  const std::optional<Stream> stream = FindStream(sketch);
  if (!stream) return std::nullopt;
  return [stream = *stream](Sketch& own) { SketchStream(own, stream); };
}

}  // namespace hone::space
