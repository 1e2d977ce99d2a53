// The GPU sketch for products and convolutions. Rows, columns and the reduced axes are each fused
// into one, so a convolution is a product whose operand is gathered as it is copied. From the
// outside:
//
//   blocks: batches, shares of the depth, bands of rows, columns, rows
//   steps of the depth, at which operands go to shared memory | smaller steps, unrolled
//   the tile: warps, lanes, registers
//
// Blocks that run at one time cover a band, and so find their operands in L2.

#include <algorithm>
#include <array>

#include "common/base/arithmetic.h"
#include "coordinator/space/gpu/sketches.h"

namespace hone::space {
namespace {

// A thread reads this many elements from shared memory at a time.
constexpr int64_t kVectorElements = 4;

constexpr int64_t kMostAccumulators = 128;
// A thread needs about this many registers besides its accumulators.
constexpr int64_t kOtherRegisters = 56;

// A piece of a row that is this long touches under 1.25 times the sectors that it fills.
constexpr int kUnalignedRowBytes = 128;
constexpr int64_t kMostNeededColumns = 64;

constexpr int64_t kMostWarps = 16;
constexpr int64_t kUsualStepBytes = 64;
constexpr int64_t kLongestStepBytes = 256;

// One side of the product, its rows or its columns, and how that side is tiled.
struct Side {
  int axis = 0;
  // The other side's operand stays the same within runs of this length. It is 0 if the whole axis
  // is one run.
  int64_t run = 0;
  int64_t extent = 0;  // This is the extent of one run.
  // This operand, if there is one, varies along this side and not along the other.
  const Operand* operand = nullptr;
  // This is set if the operand is not contiguous along this side, and so presumably is along the
  // depth.
  bool deep = false;

  // Along this side, a block's tile has warps * lanes * registers * unit elements. These are the
  // initial values of the knobs.
  int64_t warps = 1;
  int64_t lanes = 1;
  int64_t registers = 1;
  int64_t unit = 1;

  Formula warps_knob;
  Formula lanes_knob = 1;
  Formula registers_knob;
  // This is 1 if the operand's copy in shared memory is contiguous along the depth.
  Formula depth_inside;

  Loops blocks;
  Loops warp_loops;
  Loops lane_loops;
  Loops register_loops;

  int64_t Size() const { return warps * lanes * registers * unit; }
};

class ProductSketcher {
 public:
  ProductSketcher(Sketch& sketch, const Instruction* instruction, const Gpu& gpu)
      : sketch_(sketch),
        traits_(sketch.traits()),
        knob_(sketch.knob),
        instruction_(instruction),
        gpu_(gpu),
        in_fusion_(sketch.role().in_fusion) {}

  void Write() {
    FindSides();
    least_columns_ = LeastColumns();
    SizeTile();
    DeclareTile();
    SplitSide(columns_, 1);
    const int64_t row_tiles = CeilDiv(rows_.extent, rows_.Size());
    SplitSide(rows_, in_fusion_ || Tiles() < int64_t{2} * gpu_.multiprocessors
                         ? 1
                         : knob_("BAND", 8, PowersOfTwo(1, 16, row_tiles)));
    SplitDepth();
    OrderLoops();
    Stage();
  }

 private:
  // Fuses `axes` into the side's one axis. If a tile fusion cuts one of them into blocks, or an
  // operand jumps along one as in a grouped convolution, that axis is taken alone and the rest
  // become batches.
  void TakeAxes(const std::vector<int>& axes, Side& side) {
    std::vector<int> taken = axes;
    for (const int axis : axes) {
      if (axis == sketch_.role().row_axis || Run(axis) < traits_.Extent(axis)) taken = {axis};
    }
    for (const int axis : axes) {
      if (std::ranges::count(taken, axis) == 0) batches_.push_back(axis);
    }
    side.run = Run(taken[0]) < traits_.Extent(taken[0]) ? Run(taken[0]) : 0;
    side.axis = sketch_.Fuse(taken);
    side.extent = side.run > 0 ? side.run : sketch_.Extent(side.axis);
  }

  int64_t Run(int axis) const {
    const bool jumps = std::ranges::any_of(traits_.operands, [&](const Operand& operand) {
      return operand.Varies(axis) && !Follows(operand, axis, traits_);
    });
    return jumps ? traits_.RunLength(axis) : traits_.Extent(axis);
  }

  void FindSides() {
    const ProductAxes axes = ProductAxes::Of(traits_, sketch_.spatial());
    const std::vector<int> reduced = sketch_.reduced();
    batches_ = axes.batches;
    TakeAxes(axes.rows, rows_);
    TakeAxes(axes.columns, columns_);
    depth_ = sketch_.Fuse(reduced);
    for (const Operand& operand : traits_.operands) {
      const bool row = Follows(operand, rows_.axis, traits_);
      Side& side = row ? rows_ : columns_;
      if (row == Follows(operand, columns_.axis, traits_) || side.operand ||
          operand.axes.back() < traits_.rank()) {
        continue;
      }
      side.operand = &operand;
      side.deep = operand.strides[side.axis] != 1;
      element_bytes_ = std::max(element_bytes_, SizeOf(operand.type));
    }
  }

  int64_t Tiles() const {
    return CeilDiv(traits_.leader.elements(), rows_.extent * columns_.extent) *
           CeilDiv(rows_.extent, rows_.Size()) * CeilDiv(columns_.extent, columns_.Size());
  }

  // Returns how many columns a block needs for its stores to fill most of the sectors that they
  // touch. One sector's worth is enough if each row of the result starts at a sector.
  int64_t LeastColumns() const {
    if (in_fusion_) return 1;
    int size = SizeOf(traits_.leader.type);
    for (const Member& member : traits_.group.members) {
      if (member.stored) size = std::min(size, SizeOf(member.value->type));
    }
    const bool aligned = columns_.extent * size % kSectorBytes == 0;
    return std::min({columns_.extent, kMostNeededColumns,
                     int64_t{aligned ? kSectorBytes : kUnalignedRowBytes} / size});
  }

  // Chooses the tile's initial size. It starts at about 128 by 128, and shrinks first to fit the
  // extents and then until every multiprocessor has a block.
  void SizeTile() {
    if (instruction_) {
      // An instruction's rows are those of its first factor.
      const bool swapped = instruction_->operands[0] != instruction_->operands[1] &&
                           rows_.operand && rows_.operand->type != instruction_->operands[0];
      rows_.unit = swapped ? instruction_->columns : instruction_->rows;
      columns_.unit = swapped ? instruction_->rows : instruction_->columns;
      rows_.warps = 2;
      rows_.registers = 64 / rows_.unit;
      columns_.warps = 4;
      columns_.registers = 32 / columns_.unit;
    } else {
      columns_.lanes = rows_.extent < 4 ? kWarpSize / 2 : PowersOfTwo(1, 8, columns_.extent).back();
      rows_.lanes = kWarpSize / columns_.lanes;
      rows_.warps = 4;
      columns_.warps = 2;
      rows_.registers = columns_.registers = SizeOf(traits_.group.term->type) > 4 ? 4 : 8;
    }
    const auto shrink = [](Side& side, bool warps_first) {
      int64_t& count =
          side.warps > 1 && (warps_first || side.registers == 1) ? side.warps : side.registers;
      count = CeilDiv(count, 2);
    };
    for (Side* side : {&rows_, &columns_}) {
      while (side->Size() >= 2 * side->extent && side->warps * side->registers > 1) {
        shrink(*side, side->warps > 2 || side->registers * side->unit <= 2);
      }
    }
    while (!in_fusion_ && Tiles() < gpu_.multiprocessors && rows_.Size() * columns_.Size() > 1024) {
      const bool narrowest = columns_.Size() < 2 * least_columns_;
      Side& larger = narrowest || rows_.Size() >= columns_.Size() ? rows_ : columns_;
      if (larger.warps * larger.registers == 1) break;
      shrink(larger, rows_.warps * columns_.warps > 4);
    }
  }

  void DeclareTile() {
    if (!instruction_) {
      columns_.lanes_knob = knob_("LN", columns_.lanes, PowersOfTwo(1, kWarpSize, kWarpSize));
      rows_.lanes_knob = FloorDiv(kWarpSize, columns_.lanes_knob);
    }
    for (Side* side : {&rows_, &columns_}) {
      const bool rows = side == &rows_;
      const int64_t units = CeilDiv(side->extent, side->unit);
      side->registers_knob = knob_(rows ? "MR" : "NR", side->registers,
                                   PowersOfTwo(1, instruction_ ? 64 / side->unit : 16, units));
      side->warps_knob = knob_(rows ? "WM" : "WN", side->warps, PowersOfTwo(1, 8, units));
      side->depth_inside = DepthInside(*side, rows ? "A" : "B");
    }
    depth_unit_ = instruction_ ? instruction_->depth : kVectorElements;
    depth_warps_ = Tiles() > int64_t{8} * gpu_.multiprocessors || in_fusion_
                       ? 1
                       : knob_("WK", 1, PowersOfTwo(1, 8, sketch_.Extent(depth_) / depth_unit_));
    const Formula warps = rows_.warps_knob * columns_.warps_knob * depth_warps_;
    const int64_t words = instruction_ ? rows_.unit * columns_.unit / kWarpSize
                                       : CeilDiv(SizeOf(traits_.group.term->type), 4);
    const Formula accumulators = rows_.registers_knob * columns_.registers_knob * words;
    sketch_.Require(Both(AtMost(accumulators, kMostAccumulators), AtMost(warps, kMostWarps)));
    sketch_.Require(
        AtMost(warps * (accumulators + kOtherRegisters), kMultiprocessorRegisters / kWarpSize));
  }

  // Returns whether the operand's copy is contiguous along the depth. A copy that keeps its
  // source's order moves whole vectors. ldmatrix can transpose only 16-bit elements, so 8-bit ones
  // always have the depth inside. Without tensor cores, threads read either order well enough for
  // it to be a knob.
  Formula DepthInside(const Side& side, const std::string& letter) const {
    if (!side.operand) return 0;
    if (instruction_) return side.deep || element_bytes_ == 1 ? 1 : 0;
    return side.deep ? knob_("DEEP" + letter, !side.operand->constant, {0, 1}) : 0;
  }

  // Splits a side among blocks, warps, lanes and registers. A warp's threads take vectors in turn,
  // so that the elements which they read at one time are adjacent.
  void SplitSide(Side& side, const Formula& band) {
    const Formula warp =
        instruction_ ? side.registers_knob * side.unit : side.lanes_knob * side.registers_knob;
    const Formula block = side.warps_knob * warp;
    if (&side == &columns_ && least_columns_ > 1) sketch_.Require(AtLeast(block, least_columns_));
    std::vector<Formula> factors = {block, warp};
    if (band.AsNumber() != 1) factors.insert(factors.begin(), band * block);
    if (side.run > 0) factors.insert(factors.begin(), side.run);
    if (!instruction_) {
      const Formula vector =
          Min(side.registers_knob, Choose(side.depth_inside, 1, kVectorElements));
      factors.insert(factors.end(), {side.lanes_knob * vector, vector});
    }
    const Loops loops = sketch_.Split(side.axis, factors);
    const auto tile = loops.end() - (instruction_ ? 2 : 4);
    side.blocks = {loops.begin(), tile};
    side.warp_loops = {tile[0]};
    side.register_loops = {tile[1]};
    if (!instruction_) {
      side.lane_loops = {tile[2]};
      side.register_loops.push_back(tile[3]);
    }
    if (band.AsNumber() == 1) return;
    in_band_ = {side.blocks.back()};
    side.blocks.pop_back();
  }

  void SplitDepth() {
    const int64_t extent = sketch_.Extent(depth_);
    const Formula step =
        knob_("BK", std::max(kUsualStepBytes / element_bytes_, depth_unit_),
              PowersOfTwo(depth_unit_,
                          std::min<int64_t>(kLongestStepBytes / element_bytes_, 16 * depth_unit_),
                          extent));
    const Formula each = FloorDiv(step, depth_warps_);
    sketch_.Require(AtLeast(each, depth_unit_));
    const int64_t most = std::min(CeilDiv(int64_t{8} * gpu_.multiprocessors, Tiles()),
                                  extent * element_bytes_ / (2 * kUsualStepBytes));
    const Formula shares = in_fusion_ ? 1 : knob_("KB", most / 8, GeometricSteps(most));
    const Formula together =
        instruction_ ? depth_unit_
                     : Choose(rows_.depth_inside + columns_.depth_inside, depth_unit_, 1);
    depth_loops_ = sketch_.Split(depth_, {PartSize(extent, shares, step), step, each, together});
    sketch_.Apply(Verb::kWarps, {{depth_loops_[2]}}, Exceeds(depth_warps_, 1));
    sketch_.Add({.verb = Verb::kUnroll, .loops = {depth_loops_[3]}},
                {instruction_ ? 8 : FloorDiv(32, together)});
  }

  // Orders and binds the loops. The order of the register loops decides the layout of each
  // operand's copy.
  void OrderLoops() {
    Loops blocks;
    for (const int axis : batches_) blocks.push_back(sketch_.Split(axis)[0]);
    for (const Loops& part : {Loops{depth_loops_[0]}, rows_.blocks, columns_.blocks, in_band_}) {
      blocks.insert(blocks.end(), part.begin(), part.end());
    }
    const Loops depth = {depth_loops_[4]};
    for (const int rows : {0, 1}) {
      for (const int columns : {0, 1}) {
        sketch_.Order(
            {blocks,
             {depth_loops_[1], depth_loops_[3], depth_loops_[2]},
             rows_.warp_loops,
             columns_.warp_loops,
             rows_.lane_loops,
             columns_.lane_loops,
             rows == 1 ? rows_.register_loops : Loops(),
             columns == 1 ? columns_.register_loops : Loops(),
             depth,
             rows == 0 ? rows_.register_loops : Loops(),
             columns == 0 ? columns_.register_loops : Loops()},
            Both(Equals(rows_.depth_inside, rows), Equals(columns_.depth_inside, columns)));
      }
    }
    if (!in_fusion_) sketch_.Apply(Verb::kBlocks, {blocks});
    sketch_.Apply(Verb::kWarps, {rows_.warp_loops, columns_.warp_loops});
    sketch_.Apply(Verb::kThreads, {rows_.lane_loops, columns_.lane_loops});
    sketch_.Apply(Verb::kRegisters, {rows_.register_loops, columns_.register_loops, depth});
    if (instruction_) {
      sketch_.Add({.verb = Verb::kInstruction, .name = std::string(instruction_->name)});
    }
  }

  // A read that goes over its tensor many times, as a window does, may be too large to pack whole.
  bool IsReadOnce(const Operand& operand) const {
    double elements = 1;
    for (const Var axis : operand.axes) elements *= static_cast<double>(traits_.Extent(axis));
    return elements * SizeOf(operand.type) <= static_cast<double>(operand.bytes);
  }

  // Returns whether an operand's rows start between vectors, so that it is copied in small pieces.
  // It may then pay to copy it whole first, into rows that are aligned.
  static bool IsUnaligned(const Operand& operand) {
    return std::ranges::any_of(operand.strides, [&](const std::optional<int64_t>& stride) {
      return stride > 1 && *stride * SizeOf(operand.type) % kWidestAccessBytes != 0;
    });
  }

  // Adds the choices of copying each operand to shared memory, and of how many steps ahead. Without
  // asynchronous copies the data waits in registers, which can hold only one step.
  void Stage() {
    const Formula ahead = gpu_.CopiesAsynchronously() ? knob_("AHEAD", 2, {0, 1, 2, 3, 4})
                                                      : knob_("AHEAD", 1, {0, 1});
    for (const Side* side : {&rows_, &columns_}) {
      if (!side->operand) continue;
      const std::string letter = side == &rows_ ? "A" : "B";
      const ReadRef read = side->operand->read;
      const Formula shared = Equals(knob_("PACK" + letter, 1, {0, 1}), 1);
      const bool small = IsReadOnce(*side->operand);
      if (side->operand->constant) {
        sketch_.Add({.verb = Verb::kPack, .read = read, .once = true}, {},
                    Equals(knob_("ONCE" + letter, small, {0, 1}), 1));
      } else if (small && instruction_ && !in_fusion_ && IsUnaligned(*side->operand)) {
        sketch_.Add({.verb = Verb::kPack, .read = read}, {},
                    Equals(knob_("ALIGN" + letter, 0, {0, 1}), 1));
      }
      sketch_.Add({.verb = Verb::kPack, .loops = {depth_loops_[1]}, .read = read}, {}, shared);
      sketch_.Add({.verb = Verb::kPrefetch, .loops = {depth_loops_[1]}, .read = read}, {ahead},
                  Both(shared, Exceeds(ahead, 0)));
    }
  }

  Sketch& sketch_;
  const GroupTraits& traits_;
  const KnobScope& knob_;
  const Instruction* instruction_;
  const Gpu& gpu_;
  bool in_fusion_;

  std::vector<int> batches_;
  Side rows_;
  Side columns_;
  int depth_ = 0;
  int element_bytes_ = 1;  // This is the size of the wider operand's elements.
  int64_t least_columns_ = 1;
  int64_t depth_unit_ = 1;
  Formula depth_warps_;
  // The depth is split into shares for blocks, steps, warps, smaller steps and registers, in that
  // order.
  Loops depth_loops_;

  Loops in_band_;
};

}  // namespace

bool Follows(const Operand& operand, int axis, const GroupTraits& traits) {
  if (!operand.Varies(axis)) return false;
  if (operand.strides[axis] || traits.RunLength(axis) == traits.Extent(axis)) return true;
  return std::ranges::none_of(
      traits.operands, [&](const Operand& other) { return other.strides[axis].value_or(0) != 0; });
}

ProductAxes ProductAxes::Of(const GroupTraits& traits, const std::vector<int>& spatial) {
  // Returns a bit for each operand, which is set if it varies along `axis` and along a reduced
  // axis.
  const auto varying = [&](int axis) {
    unsigned bits = 0;
    for (const Operand& operand : traits.operands) {
      bits = 2 * bits + (Follows(operand, axis, traits) && operand.axes.back() >= traits.rank());
    }
    return bits;
  };
  ProductAxes axes;
  if (spatial.empty()) return axes;
  const unsigned columns = varying(spatial.back());
  const auto row = std::find_if(spatial.rbegin(), spatial.rend(),
                                [&](int axis) { return (columns & ~varying(axis)) != 0; });
  for (const int axis : spatial) {
    const bool is_row = row != spatial.rend() && varying(axis) == varying(*row);
    (is_row ? axes.rows : varying(axis) == columns ? axes.columns : axes.batches).push_back(axis);
  }
  return axes;
}

void SketchGpuProduct(Sketch& sketch, const Instruction* instruction, const Gpu& gpu) {
  ProductSketcher(sketch, instruction, gpu).Write();
}

}  // namespace hone::space
