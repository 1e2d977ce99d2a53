// This file has the sketch rules for groups that read most of their data once: elementwise stages
// and plain reductions.

#include <algorithm>
#include <map>
#include <set>

#include "common/base/arithmetic.h"
#include "coordinator/space/cpu/sketches.h"

namespace hone::space {
namespace {

// A loop of this many vectors has little to gain from being fused into a longer one.
constexpr int64_t kLongRun = 16;
// Gathering an element into a vector costs about as much as this many operations on it.
constexpr double kCheapOperations = 6;

// Returns how many planes the group works on at once, where a plane is what one value of `axis`
// selects of a tensor. That is 0 unless it reads several of one tensor's, as a stencil does.
int64_t PlanesInUse(const GroupTraits& traits, int axis) {
  std::map<TensorId, std::set<int64_t>> shifts;
  Visit(traits.group.Values(), [&](const ValueNode& node) {
    if (node.kind != ValueNode::Kind::kRead) return;
    for (const Value& operand : node.operands) {
      if (const auto shift = (operand->index - Index::Of(axis)).AsConstant()) {
        shifts[node.id].insert(*shift);
      }
    }
  });
  int64_t read = 0;
  for (const auto& [tensor, own] : shifts) read += std::ssize(own);
  return read > std::ssize(shifts) ? read + 1 : 0;
}

// A stencil reads each plane again in its next steps, and finds it in cache only if all the planes
// in use fit there. So the rows of large planes are cut into blocks, and each block goes through
// all the planes.
struct StencilBlocks {
  int axis;       // This axis is cut.
  int64_t count;  // With this many blocks, the planes in use fill at most half of L2.
};

std::optional<StencilBlocks> FindStencilBlocks(const Sketch& sketch) {
  const std::vector<int>& spatial = sketch.spatial();
  if (sketch.role().in_fusion) return std::nullopt;
  for (size_t i = 0; i + 2 < spatial.size(); ++i) {
    int64_t bytes = PlanesInUse(sketch.traits(), spatial[i]) * sketch.traits().element_bytes;
    for (size_t inner = i + 1; inner < spatial.size(); ++inner) {
      bytes *= sketch.Extent(spatial[inner]);
    }
    const int64_t count = CeilDiv(2 * bytes, sketch.hardware().l2_bytes);
    if (count > 1) return StencilBlocks{spatial[i + 1], count};
  }
  return std::nullopt;
}

}  // namespace

std::vector<int64_t> NotAbove(std::vector<int64_t> values, int64_t limit) {
  std::erase_if(values, [&](int64_t value) { return value > std::max<int64_t>(limit, 1); });
  return values;
}

Loops WholeLoops(Sketch& sketch, const std::vector<int>& axes, std::initializer_list<int> except) {
  Loops loops;
  for (const int axis : axes) {
    if (std::ranges::count(except, axis) == 0) loops.push_back(sketch.Split(axis)[0]);
  }
  return loops;
}

void SketchElementwise(Sketch& sketch) {
  if (sketch.spatial().empty()) return;
  const GroupTraits& traits = sketch.traits();
  const int64_t lanes = sketch.lanes();
  const int column = sketch.spatial().back();
  bool lanes_guarded = traits.Guarded(column);
  sketch.FuseInto(column, [&](int outer, int inner) {
    // In a tile fusion the rows of buffers are padded to whole vectors and the outer axes are cut
    // into blocks, so rows that fill a vector are not fused.
    const bool padded = sketch.role().in_fusion && traits.Extent(column) >= lanes;
    const bool ragged = sketch.Extent(column) % lanes != 0;
    const bool short_run = sketch.Extent(column) < kLongRun * lanes && !traits.Guarded(outer);
    const bool fused =
        traits.Contiguous(outer, inner) && !lanes_guarded && !padded && (ragged || short_run);
    lanes_guarded |= fused && traits.Guarded(outer);
    return fused;
  });
  const int64_t run = std::min(sketch.Extent(column), traits.RunLength(column));
  const bool in_runs = run < traits.Extent(column) && run >= lanes / 2;
  const int64_t vectors = CeilDiv(in_runs ? run : sketch.Extent(column), lanes);
  const int transposed = TransposedAxis(sketch);
  const Formula width =
      sketch.knob("NV", transposed < 0 ? 4 : 2, NotAbove({1, 2, 3, 4, 6, 8}, vectors));
  std::vector<Formula> factors = {width * lanes};
  if (in_runs) factors.insert(factors.begin(), run);
  Loops columns = sketch.Split(column, factors);
  Loops tile = {columns.back()};
  columns.pop_back();

  const std::vector<int>& spatial = sketch.spatial();
  int row = transposed;
  if (row < 0 && spatial.size() > 1 && !traits.Guarded(spatial.end()[-2])) row = spatial.end()[-2];
  const std::optional<StencilBlocks> stencil = FindStencilBlocks(sketch);
  Loops blocks;
  Loops outer;
  for (const int axis : spatial) {
    if (axis == column) continue;
    std::vector<Formula> rows;
    if (axis == row) {
      rows = {row == transposed ? sketch.knob("MR", 2 * lanes, {lanes, 2 * lanes})
                                : sketch.knob("MR", 1, NotAbove({1, 2, 4}, sketch.Extent(row)))};
    }
    const bool cut = stencil && axis == stencil->axis;
    if (cut) {
      const int64_t extent = sketch.Extent(axis);
      const Formula count = sketch.knob("MB", stencil->count, GeometricSteps(extent));
      rows.insert(rows.begin(), PartSize(extent, count, rows.empty() ? Formula(1) : rows[0]));
    }
    Loops loops = sketch.Split(axis, rows);
    if (cut) {
      blocks.push_back(loops[0]);
      loops.erase(loops.begin());
    }
    outer.push_back(loops[0]);
    if (axis == row) tile.insert(tile.begin(), loops[1]);
  }
  sketch.Order({blocks, outer, columns, tile});
  sketch.Apply(Verb::kRegisters, {tile});
  // Where the steps of a recurrence lie side by side, the lanes would have to be gathered.
  const std::optional<StepAxis>& step = traits.leader.stage->step;
  const bool cheap = traits.work <= kCheapOperations * static_cast<double>(sketch.Extent(column));
  sketch.Apply(Verb::kVector, {{tile.back()}},
               step && step->axis > column ? sketch.knob("VEC", !cheap, {0, 1}) : 1);
  // Only guards that differ between lanes are peeled. Any other costs too little to be worth more
  // code.
  if (lanes_guarded) sketch.Apply(Verb::kPeel, {{columns.back()}});

  // Only as many loops are parallel as it takes to share the work evenly, since each task needs a
  // division for each of them to find its place.
  int64_t tasks = 1;
  Loops parallel = blocks;
  for (size_t i = 0; i < spatial.size() && tasks < kLongRun * sketch.threads(); ++i) {
    parallel.push_back(i < outer.size() ? outer[i] : columns[0]);
    tasks *= sketch.Extent(spatial[i]) / (spatial[i] == transposed ? lanes : 1) + 1;
  }
  Parallelize(sketch, parallel);
}

void SketchTransform(Sketch& sketch) {
  const GroupTraits& traits = sketch.traits();
  std::vector<int> others;
  Loops tile;
  for (const int axis : sketch.spatial()) {
    if (std::ranges::count(traits.case_axes, axis) > 0) {
      tile.push_back(sketch.Split(axis)[0]);
    } else {
      others.push_back(axis);
    }
  }
  Loops outer;
  for (const int axis : others) {
    if (axis != others.back()) {
      outer.push_back(sketch.Split(axis)[0]);
      continue;
    }
    const Loops columns = sketch.Split(axis, {sketch.lanes()});
    outer.push_back(columns[0]);
    tile.push_back(columns[1]);
    sketch.Apply(Verb::kVector, {{columns[1]}});
    if (traits.Guarded(axis)) sketch.Apply(Verb::kPeel, {{columns[0]}});
  }
  sketch.Order({outer, tile});
  sketch.Apply(Verb::kRegisters, {tile});
  int64_t tasks = 1;
  Loops parallel;
  for (size_t i = 0; i < others.size() && tasks < kLongRun * sketch.threads(); ++i) {
    parallel.push_back(outer[i]);
    tasks *= sketch.Extent(others[i]);
  }
  Parallelize(sketch, parallel);
}

void SketchDot(Sketch& sketch, int axis) {
  const GroupTraits& traits = sketch.traits();
  const int64_t lanes = sketch.lanes();
  sketch.FuseInto(axis, [&](int outer, int inner) {
    return traits.Contiguous(outer, inner) && !traits.Guarded(inner) && !traits.Guarded(outer);
  });
  const std::vector<int>& spatial = sketch.spatial();
  const int column = spatial.empty() ? -1 : spatial.back();
  // A second axis joins the tile if that lets the values of an operand be used again.
  int row = -1;
  for (const int other : spatial) {
    const auto shared = [&](const Operand& o) { return o.Varies(axis) && !o.Varies(other); };
    if (other != column && std::ranges::any_of(traits.operands, shared)) row = other;
  }
  const int64_t vectors = CeilDiv(sketch.Extent(axis), lanes);
  const Formula depth = sketch.knob("KV",
                                    row >= 0      ? 1
                                    : column >= 0 ? 2
                                                  : 8,
                                    NotAbove({1, 2, 3, 4, 6, 8, 12}, vectors));
  Formula accumulators = depth;
  Loops outer = WholeLoops(sketch, spatial, {row, column});
  Loops tile;
  int64_t results = 1;
  for (const int other : spatial) results *= sketch.Extent(other);
  for (const int tiled : {column, row}) {
    if (tiled < 0) continue;
    const Formula size = sketch.knob(tiled == row ? "MR" : "NR", tiled == row ? 3 : 4,
                                     NotAbove({1, 2, 3, 4, 6, 8}, sketch.Extent(tiled)));
    const Loops loops = sketch.Split(tiled, {size});
    outer.push_back(loops[0]);
    tile.push_back(loops[1]);
    accumulators = accumulators * size;
  }
  sketch.Require(AtMost(accumulators + 2, sketch.hardware().vector_registers));

  // With few results, threads share the outermost reduced axis.
  const int first = sketch.reduced().front();
  const bool shares = sketch.threads() > 1 && results < kLongRun * sketch.threads();
  const Formula step = depth * lanes;
  Loops reduced;
  for (const int other : sketch.reduced()) {
    std::vector<Formula> factors;
    if (shares && other == first) {
      factors = {PartSize(sketch.Extent(other), sketch.threads(), other == axis ? step : 1)};
    }
    if (other == axis) factors.push_back(step);
    Loops loops = sketch.Split(other, factors);
    if (other == axis) {
      tile.push_back(loops.back());
      loops.pop_back();
    }
    reduced.insert(reduced.end(), loops.begin(), loops.end());
  }
  sketch.Order({outer, reduced, tile});
  sketch.Apply(Verb::kRegisters, {tile});
  sketch.Apply(Verb::kVector, {{tile.back()}});
  Parallelize(sketch, outer, shares ? std::optional(reduced[0]) : std::nullopt);
}

}  // namespace hone::space
