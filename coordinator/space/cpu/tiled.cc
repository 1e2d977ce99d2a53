// The sketch for reductions that are vectorised along an axis of their result: products,
// convolutions and windows. Its loops, from the outside, are
//
//   batches, column blocks, row blocks | depth blocks | column tiles and row tiles, in either order
//   | the reduced loops | the register tile
//
// An axis is a row if an operand that runs along the columns stays the same along it.

#include <algorithm>
#include <cstdlib>

#include "common/base/arithmetic.h"
#include "coordinator/space/cpu/sketches.h"

namespace hone::space {
namespace {

// A reduced axis no longer than this is taken for the taps of a window, and is unrolled whole or
// not at all.
constexpr int64_t kMaxTaps = 8;
constexpr int64_t kUsualHeight = 6;
constexpr int64_t kUsualWidth = 4;
constexpr int64_t kWindowHeight = 3;
// The patterns of a transpose stay in this many registers all through the reduction.
constexpr int64_t kShuffleRegisters = 2;
constexpr int64_t kTasksPerThread = 4;
constexpr double kSmallCopyBytes = 32 << 20;
constexpr int64_t kMinDepthBlock = 16;

class TiledSketcher {
 public:
  TiledSketcher(Sketch& sketch, const Tiling& tiling)
      : sketch_(sketch), traits_(sketch.traits()), knob_(sketch.knob), tiling_(tiling) {}

  void Write() {
    FuseColumns();
    FindRows();
    SizeTile();
    SplitColumns();
    SplitRows();
    SplitReduced();
    OrderLoops();
    if (tiling_.instruction) {
      sketch_.Add({.verb = Verb::kInstruction, .name = std::string(tiling_.instruction->name)});
    }
    for (size_t i = 0; i < traits_.operands.size(); ++i) Pack(traits_.operands[i], i);
  }

 private:
  bool IsRow(int axis) const {
    return axis != tiling_.column && std::ranges::any_of(traits_.operands, [&](const Operand& o) {
             return o.Varies(tiling_.column) && !o.Varies(axis);
           });
  }

  // Makes short rows of columns one long row, where all tensors have them end to end, as the rows
  // of an NCHW image are in a 1x1 convolution.
  void FuseColumns() {
    const int column = tiling_.column;
    if (sketch_.role().in_fusion || sketch_.Extent(column) >= kUsualWidth * sketch_.lanes()) return;
    sketch_.FuseInto(column, [&](int outer, int inner) {
      return traits_.Contiguous(outer, inner) && !traits_.Guarded(inner) && !traits_.Guarded(outer);
    });
  }

  void FindRows() {
    std::vector<int> others = sketch_.spatial();
    std::erase(others, tiling_.column);
    const auto last = std::find_if(others.rbegin(), others.rend(), [&](int a) { return IsRow(a); });
    if (last != others.rend() && !sketch_.role().in_fusion) {
      sketch_.FuseInto(*last, [&](int outer, int inner) {
        const bool even =
            traits_.Contiguous(outer, inner) && !traits_.Guarded(inner) && !traits_.Guarded(outer);
        const bool periodic = traits_.Period(inner) > 1 || traits_.Period(outer) > 1;
        return IsRow(outer) && !periodic && (even || tiling_.fuse_rows);
      });
    }
    for (const int axis : sketch_.spatial()) {
      if (axis != tiling_.column) (IsRow(axis) ? rows_ : batches_).push_back(axis);
    }
    // If no axis lets an operand be used again, a batch axis serves as the rows, which still gives
    // the tile independent accumulators.
    if (rows_.empty() && !batches_.empty()) {
      rows_ = {batches_.back()};
      batches_.pop_back();
    }
  }

  int64_t Steps(int axis) const { return CeilDiv(sketch_.Extent(axis), traits_.Period(axis)); }

  // Returns the length of the runs of columns within which no operand jumps, as a grouped
  // convolution's input does between groups. A constant is packed, so it never jumps.
  int64_t ColumnRun() const {
    const bool jumps = std::ranges::any_of(traits_.operands, [&](const Operand& operand) {
      return !operand.constant && !operand.strides[tiling_.column];
    });
    const int64_t run = traits_.RunLength(tiling_.column);
    return jumps && run > 2 ? run : sketch_.Extent(tiling_.column);
  }

  // Returns whether the group is like a pooling or a depthwise convolution. Its columns share no
  // operand, so a tile saves loads only where its windows overlap.
  bool IsWindow() const {
    return rows_.size() > 1 &&
           std::ranges::all_of(
               traits_.operands,
               [&](const Operand& operand) { return operand.Varies(tiling_.column); }) &&
           std::ranges::all_of(sketch_.reduced(),
                               [&](int axis) { return sketch_.Extent(axis) <= kMaxTaps; });
  }

  // Returns whether an epilogue stores the results with their rows, not their columns, adjacent.
  bool TransposesResults() const {
    const Index& stored = traits_.offsets.back();
    return !rows_.empty() && stored.Stride(rows_.back()) == 1 && stored.Stride(tiling_.column) > 1;
  }

  void SizeTile() {
    const int64_t registers = sketch_.hardware().vector_registers;
    const int64_t rows = rows_.empty() ? 1 : Steps(rows_.back());
    const int64_t vectors = CeilDiv(ColumnRun(), sketch_.lanes());
    const int64_t spare = (tiling_.instruction && !tiling_.instruction->accumulates ? 2 : 1) +
                          (TransposesResults() ? kShuffleRegisters : 0);
    // A window's tile leaves over half of the registers for the values that its taps share.
    const bool window = IsWindow();
    const int64_t width = window ? 1 : std::min(vectors, registers / (rows < 3 ? 4 : 8));
    const int64_t height =
        std::min(rows, window ? kWindowHeight : (registers - width - spare) / width);
    width_ = knob_("NV", width, UpTo(std::min(vectors, registers / 2)));
    height_ = knob_("MR", height, UpTo(std::min(rows, registers - 2)));
    Formula all_rows = height_;
    if (rows_.size() > 1 && (rows < registers || window)) {
      const int64_t most = std::min<int64_t>(Steps(rows_.end()[-2]), 4);
      planes_ = knob_("PR", window ? std::min(most, registers / 8) : 1, UpTo(most));
      all_rows = *planes_ * height_;
    }
    sketch_.Require(AtMost(all_rows * width_ + Min(all_rows, width_) + spare, registers));
  }

  void SplitColumns() {
    const int64_t run = ColumnRun();
    const Formula tile = width_ * sketch_.lanes();
    const int64_t most = CeilDiv(run, sketch_.lanes());
    int64_t tasks = sketch_.Extent(tiling_.column) / run;
    for (const int axis : batches_) tasks *= sketch_.Extent(axis);
    for (const int axis : rows_)
      tasks *= axis == rows_.back() ? CeilDiv(Steps(axis), kUsualHeight) : Steps(axis);
    // A call with few rows must still have columns to share among the threads.
    if (std::ranges::any_of(rows_, [&](int axis) { return traits_.IsSized(axis); })) tasks = 1;
    const Formula parts =
        knob_("NB", CeilDiv(sketch_.threads(), tasks), GeometricSteps(most, sketch_.threads()));
    std::vector<Formula> factors = {PartSize(run, parts, tile), tile};
    if (run < sketch_.Extent(tiling_.column)) factors.insert(factors.begin(), run);
    const Loops loops = sketch_.Split(tiling_.column, factors);
    for (const int axis : batches_) blocks_.push_back(sketch_.Split(axis)[0]);
    blocks_.insert(blocks_.end(), loops.begin(), loops.end() - 2);
    column_block_ = blocks_.back();
    column_tiles_ = loops.end()[-2];
    vector_ = loops.back();
    if (traits_.Guarded(tiling_.column)) borders_.push_back(column_tiles_);
  }

  void SplitRows() {
    bool blocked = sketch_.role().in_fusion;
    int64_t tasks = 1;
    int64_t batches = 1;
    for (const int axis : batches_) batches *= sketch_.Extent(axis);
    const bool batches_suffice = batches >= 2 * kTasksPerThread * sketch_.threads();
    for (const int axis : rows_) {
      const int64_t period = traits_.Period(axis);
      const std::optional<Formula> size = axis == rows_.back()      ? height_
                                          : axis == rows_.end()[-2] ? planes_
                                                                    : std::nullopt;
      const Formula tile = !size ? period : period > 1 ? *size * period : *size;
      tasks *= Steps(axis);
      const bool outside = !blocked;
      const bool cut = !blocked && (tasks >= kTasksPerThread * sketch_.threads() || size);
      std::vector<Formula> factors;
      if (cut) {
        const Formula parts = knob_("MB", batches_suffice ? 1 : sketch_.threads(),
                                    GeometricSteps(Steps(axis), sketch_.threads()));
        // With EVEN set, the blocks are of equal size and not whole tiles, so each may end in a
        // tail.
        const bool may_even = axis == rows_.back() && period == 1 && sketch_.threads() > 1;
        const Formula even = may_even ? knob_("EVEN", 0, {0, 1}) : 0;
        factors = {
            PartSize(sketch_.Extent(axis), parts, even.AsNumber() ? tile : Choose(even, 1, tile))};
        blocked = true;
      }
      if (size) factors.push_back(tile);
      if (period > 1) factors.push_back(period);
      const Loops loops = sketch_.Split(axis, factors);
      auto loop = loops.begin();
      if (cut) blocks_.push_back(*loop++);
      (outside && !cut ? blocks_ : row_tiles_).push_back(*loop++);
      if (size && traits_.Guarded(axis)) borders_.push_back(row_tiles_.back());
      if (size) tile_.push_back(*loop++);
      if (period > 1) phases_.push_back(*loop);
    }
    tile_.push_back(vector_);
  }

  // Returns whether a step along this reduced axis moves an operand by part of a row of columns.
  bool SlidesAlongColumns(int axis) const {
    return std::ranges::any_of(traits_.operands, [&](const Operand& operand) {
      const int64_t step = std::abs(operand.strides[axis].value_or(0));
      const int64_t column = std::abs(operand.strides[tiling_.column].value_or(0));
      return !operand.constant && step > 0 && step < column * sketch_.Extent(tiling_.column);
    });
  }

  void SplitReduced() {
    if (sketch_.reduced().empty()) return;
    const int deep =
        *std::max_element(sketch_.reduced().rbegin(), sketch_.reduced().rend(),
                          [&](int a, int b) { return sketch_.Extent(a) < sketch_.Extent(b); });
    const int64_t extent = sketch_.Extent(deep);
    const int64_t depth = tiling_.instruction ? tiling_.instruction->depth : 1;
    const bool long_axis = extent > kMaxTaps || tiling_.instruction;
    // Taps along the rows go innermost, since only they load vectors that other rows have loaded.
    std::vector<int> axes = sketch_.reduced();
    if (!long_axis)
      std::ranges::stable_partition(axes, [&](int a) { return SlidesAlongColumns(a); });
    Loops taps;
    for (const int axis : axes) {
      if (axis != deep || !long_axis) {
        reduced_.push_back(sketch_.Split(axis)[0]);
        if (sketch_.Extent(axis) <= kMaxTaps) taps.push_back(reduced_.back());
        continue;
      }
      const Formula parts =
          knob_("KB", 1, GeometricSteps(extent / kMinDepthBlock, sketch_.threads()));
      std::vector<Formula> factors = {PartSize(extent, parts, 4 * depth)};
      if (tiling_.instruction) factors.push_back(depth);
      const Loops loops = sketch_.Split(axis, factors);
      depth_blocks_ = {loops[0]};
      deep_loop_ = loops[1];
      reduced_.push_back(loops[1]);
      if (tiling_.instruction) tile_.push_back(loops[2]);
      const Formula unroll = knob_("KU", 2, {1, 2, 4});
      sketch_.Add({.verb = Verb::kUnroll, .loops = {loops[1]}}, {unroll}, Exceeds(unroll, 1));
    }
    if (taps.empty()) return;
    std::vector<int64_t> counts = UpTo(std::ssize(taps));
    counts.push_back(0);
    const Formula unrolled = knob_("TAPS", IsWindow() && taps.size() > 1 ? 2 : 1, counts);
    for (size_t i = 0; i < taps.size(); ++i) {
      sketch_.Apply(Verb::kUnroll, {{taps.end()[-1 - i]}},
                    Exceeds(unrolled, static_cast<int64_t>(i)));
    }
  }

  // Returns whether an operand is a large constant that comes from beyond L2. It is best read once,
  // a panel of columns at a time, while the next panel is prefetched.
  bool IsDistant(const Operand& operand) const {
    const Hardware& hardware = sketch_.hardware();
    return operand.constant && operand.Varies(tiling_.column) &&
           operand.bytes >
               (sketch_.constants_are_cold() ? hardware.l2_bytes / 4 : hardware.l2_bytes);
  }

  void OrderLoops() {
    Loops deep_last = reduced_;
    std::ranges::stable_partition(deep_last,
                                  [&](const LoopRef& loop) { return loop != deep_loop_; });
    const Formula deep_inside = deep_last == reduced_ ? 0 : knob_("DEEP", 0, {0, 1});
    const bool streams_panels =
        std::ranges::any_of(traits_.operands, [&](const Operand& o) { return IsDistant(o); });
    const Formula rows_inside = row_tiles_.empty() ? 0 : knob_("RI", streams_panels, {0, 1});
    const Loops tiles[2] = {row_tiles_, {column_tiles_}};
    for (const int rows : {0, 1}) {
      for (const int deep : {0, 1}) {
        sketch_.Order({blocks_, depth_blocks_, phases_, tiles[rows], tiles[1 - rows],
                       deep == 0 ? reduced_ : deep_last, tile_},
                      Both(Equals(rows_inside, rows), Equals(deep_inside, deep)));
      }
    }
    sketch_.Apply(Verb::kRegisters, {tile_});
    sketch_.Apply(Verb::kVector, {{vector_}});
    if (!borders_.empty()) {
      const Formula peel = Equals(knob_("PEEL", 1, {0, 1}), 1);
      sketch_.Apply(Verb::kPeel, {borders_}, peel);
      if (!phases_.empty()) sketch_.Apply(Verb::kUnroll, {{phases_.back()}}, peel);
    }
    const int64_t tile_elements = sketch_.hardware().vector_registers * sketch_.lanes();
    const bool few_tiles =
        traits_.leader.elements() < tile_elements * kTasksPerThread * sketch_.threads();
    const bool shares = few_tiles && !depth_blocks_.empty();
    Parallelize(sketch_, blocks_, shares ? std::optional(depth_blocks_[0]) : std::nullopt);
  }

  // Returns the type that the tile wants an operand in, unless the operand has that type already.
  std::optional<Type> Widening(const Operand& operand) const {
    Type wanted = ComputeType(operand.type);
    if (tiling_.instruction &&
        tiling_.instruction->operands[0] == tiling_.instruction->operands[1] &&
        Holds(tiling_.instruction->operands[0], operand.type)) {
      wanted = tiling_.instruction->operands[0];
    }
    return wanted == operand.type ? std::nullopt : std::optional(wanted);
  }

  void Pack(const Operand& operand, size_t number) {
    const bool column = operand.Varies(tiling_.column);
    const auto varies = [&](int axis) { return operand.Varies(axis); };
    const bool reused = !std::ranges::all_of(sketch_.spatial(), varies) || sketch_.role().in_fusion;
    if (std::ranges::none_of(sketch_.reduced(), varies) || !(reused || operand.constant)) return;
    const std::string letter(1, static_cast<char>('A' + number));
    const std::optional<Type> widening = Widening(operand);
    Step pack{.verb = Verb::kPack, .read = operand.read, .once = operand.constant};
    if (operand.constant) {
      double copied = SizeOf(operand.type);
      for (const Var axis : operand.axes) copied *= static_cast<double>(traits_.Extent(axis));
      const bool pays =
          copied <= kSmallCopyBytes || (reused && copied <= static_cast<double>(operand.bytes));
      const int64_t widest = widening ? 2 : 1;
      const Formula once = knob_("ONCE" + letter, pays ? widest : 0, {0, 1, widest});
      sketch_.Add(pack, {}, Equals(once, 1));
      pack.type = widening;
      if (widening) sketch_.Add(pack, {}, Equals(once, 2));
    } else {
      const LoopRef block = depth_blocks_.empty() ? blocks_.back() : depth_blocks_[0];
      std::vector<Loops> sites = {{block}, sketch_.role().shared_site};
      if (column || !row_tiles_.empty())
        sites.push_back({column ? column_tiles_ : row_tiles_.back()});
      if (column && column_block_ != block) sites.push_back({column_block_});
      const bool needed = (column && operand.strides[tiling_.column] != 1) || widening ||
                          (column && tiling_.instruction);
      std::vector<int64_t> choices = UpTo(std::ssize(sites));
      choices.push_back(0);
      const Formula site = knob_("PACK" + letter, needed ? 1 : 0, choices);
      pack.type = widening;
      for (size_t i = 0; i < sites.size(); ++i) {
        pack.loops = sites[i];
        sketch_.Add(pack, {}, Equals(site, static_cast<int64_t>(i) + 1));
      }
    }
    if (column && deep_loop_ && operand.bytes > 2 * sketch_.hardware().l1_bytes) {
      // The operand is prefetched either a few steps of the depth ahead or, if AHEAD is 1, a whole
      // block ahead while the row tiles use the current block.
      const bool by_blocks = IsDistant(operand) && !row_tiles_.empty();
      const Formula ahead = knob_("AHEAD" + letter, by_blocks, {0, by_blocks ? 1 : 0, 8, 24});
      if (by_blocks) {
        sketch_.Add({.verb = Verb::kPrefetch, .loops = {row_tiles_.back()}, .read = operand.read},
                    {1}, Equals(ahead, 1));
      }
      sketch_.Add({.verb = Verb::kPrefetch, .loops = {*deep_loop_}, .read = operand.read}, {ahead},
                  Exceeds(ahead, 1));
    }
  }

  Sketch& sketch_;
  const GroupTraits& traits_;
  const KnobScope& knob_;
  const Tiling& tiling_;
  std::vector<int> rows_;
  std::vector<int> batches_;
  // The tile has `width_` vectors in a row, and extends `height_` along the last row axis and
  // `planes_` along the one before it.
  Formula width_;
  Formula height_;
  std::optional<Formula> planes_;

  Loops blocks_;
  Loops depth_blocks_;
  Loops phases_;  // These loops run within one period of the guards.
  Loops row_tiles_;
  Loops reduced_;
  Loops tile_;
  Loops borders_;  // These loops over tiles meet a guard in their first and last iterations.
  LoopRef column_block_;
  LoopRef column_tiles_;
  LoopRef vector_;
  // This is the loop over the longest reduced axis within one depth block.
  std::optional<LoopRef> deep_loop_;
};

}  // namespace

void SketchTiled(Sketch& sketch, const Tiling& tiling) { TiledSketcher(sketch, tiling).Write(); }

}  // namespace hone::space
