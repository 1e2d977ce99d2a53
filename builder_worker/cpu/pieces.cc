#include "builder_worker/cpu/pieces.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

#include "builder_worker/cpu/vectors.h"
#include "common/base/check.h"

namespace hone::cpu {
namespace {

using Kind = ValueNode::Kind;

// A load whose lanes are at most this many elements apart loads whole vectors and shuffles them.
constexpr int64_t kMaxShuffledStride = 4;
// With fewer elements than this along the contiguous dimension, transposing does not pay.
constexpr int64_t kMinTransposed = 3;

bool FitsInt32(Range range) {
  return range.low >= std::numeric_limits<int32_t>::min() &&
         range.high <= std::numeric_limits<int32_t>::max();
}

}  // namespace

PieceEmitter::PieceEmitter(Frame& frame, const tile::Shape& shape,
                           absl::FunctionRef<llvm::Value*(const Piece&)> accumulator)
    : frame_(frame), builder_(frame.builder()), shape_(shape), accumulator_(accumulator) {
  for (int i = 0; i < std::ssize(shape.dimensions); ++i) {
    const tile::Dimension& dimension = shape.dimensions[i];
    if (dimension.vector) vector_ = i;
    frame.facts().SetRange(dimension.var, {0, dimension.extent - 1});
  }
}

std::vector<Piece> PieceEmitter::PiecesOf(const tile::Shape& shape) {
  std::vector<Piece> pieces(1);
  for (const tile::Dimension& dimension : shape.dimensions) {
    std::vector<Piece> longer;
    for (const Piece& piece : pieces) {
      for (int64_t at = 0; at < dimension.extent; at += dimension.vector ? shape.lanes : 1) {
        longer.emplace_back(piece).push_back(at);
      }
    }
    pieces = std::move(longer);
  }
  return pieces;
}

int PieceEmitter::CountAt(const Piece& piece) const {
  if (vector_ < 0) return 1;
  return static_cast<int>(
      std::min<int64_t>(shape_.lanes, shape_.dimensions[vector_].extent - piece[vector_]));
}

Index PieceEmitter::At(const Index& index, const Piece& piece) const {
  Index at = index.Substitute([&](Var var) -> std::optional<Index> {
    for (int i = 0; i < std::ssize(piece); ++i) {
      if (shape_.dimensions[i].var == var && i != vector_) return piece[i];
    }
    return std::nullopt;
  });
  if (vector_ < 0 || at.Stride(VectorVar())) return at;
  Facts facts = frame_.facts();
  facts.SetRange(VectorVar(), {piece[vector_], piece[vector_] + CountAt(piece) - 1});
  return facts.Simplify(at);
}

Index PieceEmitter::AtLane(const Index& index, const Piece& piece, int lane) const {
  return vector_ < 0 ? index : index.Substitute(VectorVar(), piece[vector_] + lane);
}

std::optional<int64_t> PieceEmitter::LaneStride(const Index& index, const Piece& piece) const {
  return CountAt(piece) == 1 ? 0 : index.Stride(VectorVar());
}

int PieceEmitter::ContiguousDimension(const Index& offset) const {
  if (vector_ < 0 || offset.Stride(VectorVar()) == 0 || offset.Stride(VectorVar()) == 1) return -1;
  for (int i = 0; i < std::ssize(shape_.dimensions); ++i) {
    const tile::Dimension& dimension = shape_.dimensions[i];
    if (dimension.extent >= kMinTransposed && offset.Stride(dimension.var) == 1) return i;
  }
  return -1;
}

// Returns a bit for each dimension that the node varies along. Bit 63 also stands for all later
// dimensions.
uint64_t PieceEmitter::DimensionsOf(const ValueNode& node) {
  if (node.kind == Kind::kAccumulator) return ~uint64_t{0};
  if (const auto found = dimensions_.find(&node); found != dimensions_.end()) return found->second;
  uint64_t bits = 0;
  for (const Value& operand : node.operands) bits |= DimensionsOf(*operand);
  for (size_t i = 0; i < shape_.dimensions.size(); ++i) {
    const Var var = shape_.dimensions[i].var;
    const auto uses = [&](const Condition& condition) { return condition.slack.Uses(var); };
    if (node.index.Uses(var) || std::ranges::any_of(node.conditions, uses)) {
      bits |= uint64_t{1} << std::min<size_t>(i, 63);
    }
  }
  return dimensions_[&node] = bits;
}

llvm::Value*& PieceEmitter::Known(const ValueNode& node, Piece piece) {
  const uint64_t bits = DimensionsOf(node);
  for (size_t i = 0; i < piece.size(); ++i) {
    if ((bits >> std::min<size_t>(i, 63) & 1) == 0) piece[i] = 0;
  }
  return known_[{&node, std::move(piece)}];
}

llvm::Value* PieceEmitter::Evaluate(const Value& value, const Piece& piece) {
  if (llvm::Value* known = Known(*value, piece)) return known;
  llvm::Value* result = Compute(*value, piece);
  return Known(*value, piece) = result;
}

llvm::Value* PieceEmitter::Compute(const ValueNode& node, const Piece& piece) {
  switch (node.kind) {
    case Kind::kConstant:
      if (!IsFloat(node.type)) {
        return llvm::ConstantInt::get(frame_.TypeOf(node.type), node.integer);
      }
      return frame_.operations().Cast(
          llvm::ConstantFP::get(frame_.TypeOf(ComputeType(node.type)), node.real),
          ComputeType(node.type), node.type);
    case Kind::kIndex:
      return Lanes(At(node.index, piece), piece, Type::kI64);
    case Kind::kTest: {
      llvm::Value* mask = Mask(node.conditions, piece);
      return mask ? mask : builder_.getTrue();
    }
    case Kind::kOperation:
      return Operation(node, piece);
    case Kind::kAccumulator:
      return accumulator_(piece);
    case Kind::kLoad:
      return Load(node, piece);
    default:
      HONE_UNREACHABLE();
  }
}

llvm::Value* PieceEmitter::Operation(const ValueNode& node, const Piece& piece) {
  const Value& first = node.operands[0];
  if (node.op == Op::kCast) {
    if (first->kind == Kind::kIndex && FitsInt32(frame_.facts().RangeOf(first->index))) {
      return frame_.operations().Cast(Lanes(At(first->index, piece), piece, Type::kI32), Type::kI32,
                                      node.type);
    }
    return frame_.operations().Cast(Evaluate(first, piece), first->type, node.type);
  }
  if (node.op == Op::kSelect) {
    if (const auto* decided = llvm::dyn_cast<llvm::ConstantInt>(Evaluate(first, piece))) {
      return Evaluate(node.operands[decided->isOne() ? 1 : 2], piece);
    }
  }
  llvm::SmallVector<llvm::Value*, 3> operands;
  for (const Value& operand : node.operands) operands.push_back(Evaluate(operand, piece));
  if (std::ranges::any_of(operands, WidthOf)) {
    for (llvm::Value*& operand : operands) operand = Broadcast(frame_, operand, lanes());
  }
  return frame_.operations().Apply(node.op, node.operands.back()->type, operands);
}

// Emits the value of `index`, a result of At, in each lane. Returns a scalar if all lanes agree.
llvm::Value* PieceEmitter::Lanes(const Index& index, const Piece& piece, Type type) {
  llvm::Type* element = frame_.TypeOf(type);
  const auto lane_value = [&](int lane) {
    return builder_.CreateTrunc(frame_.Evaluate(AtLane(index, piece, lane)), element);
  };
  const std::optional<int64_t> stride = LaneStride(index, piece);
  if (stride == 0) return lane_value(0);
  llvm::Value* vector = Broadcast(frame_, lane_value(0), lanes());
  if (!stride) {
    for (int lane = 1; lane < CountAt(piece); ++lane) {
      vector = builder_.CreateInsertElement(vector, lane_value(lane), lane);
    }
    return vector;
  }
  llvm::SmallVector<llvm::Constant*, 64> steps;
  for (int lane = 0; lane < lanes(); ++lane) {
    steps.push_back(llvm::ConstantInt::get(element, lane * *stride));
  }
  return builder_.CreateAdd(vector, llvm::ConstantVector::get(steps));
}

bool PieceEmitter::IsNever(const llvm::Value* mask) {
  const auto* constant = llvm::dyn_cast_or_null<llvm::Constant>(mask);
  return constant && constant->isNullValue();
}

llvm::Value* PieceEmitter::Mask(std::span<const Condition> conditions, const Piece& piece) {
  llvm::Value* all = nullptr;
  for (const Condition& condition : conditions) {
    const Index slack = At(condition.slack, piece);
    const int count = LaneStride(slack, piece) == 0 ? 1 : CountAt(piece);
    llvm::SmallVector<llvm::Constant*, 64> decided;
    int holding = 0;
    for (int lane = 0; lane < count; ++lane) {
      const std::optional<bool> holds = frame_.facts().Decide({AtLane(slack, piece, lane)});
      if (!holds) break;
      decided.push_back(builder_.getInt1(*holds));
      holding += *holds;
    }
    if (holding == count) continue;
    llvm::Value* mask;
    if (std::ssize(decided) == count) {
      if (holding == 0) return builder_.getFalse();
      decided.resize(lanes(), builder_.getFalse());
      mask = llvm::ConstantVector::get(decided);
    } else if (count == 1) {
      mask = frame_.Evaluate(Condition{AtLane(slack, piece, 0)});
    } else {
      const bool narrow = FitsInt32(frame_.facts().RangeOf(slack));
      mask = builder_.CreateIsNotNeg(Lanes(slack, piece, narrow ? Type::kI32 : Type::kI64));
    }
    all = Both(all, mask);
  }
  return IsNever(all) ? builder_.getFalse() : all;
}

llvm::Value* PieceEmitter::Load(const ValueNode& load, const Piece& piece) {
  llvm::Value* mask = Mask(load.conditions, piece);
  if (IsNever(mask)) return llvm::Constant::getNullValue(frame_.TypeOf(load.type));
  llvm::Value* extra = load.operands.empty() ? nullptr : Evaluate(load.operands[0], piece);
  const Index offset = At(load.index, piece);
  const std::optional<int64_t> stride = LaneStride(offset, piece);
  const int count = CountAt(piece);
  const Address first{load.id, AtLane(offset, piece, 0)};

  if (!extra && stride != 0) {
    if (!mask && stride == 1) return LoadRun(frame_, first, count, lanes());
    const int along = ContiguousDimension(load.index);
    if (along >= 0 && MasksRows(load.conditions, along)) return TransposedLoad(load, piece, along);
  }
  if (!extra && stride && stride != 0 && stride != 1 && std::abs(*stride) <= kMaxShuffledStride) {
    return ShuffledLoad(load, piece, first, static_cast<int>(*stride));
  }
  const bool uniform = stride == 0 && !(mask && WidthOf(mask) > 0);
  if ((extra && WidthOf(extra) > 0) || !(uniform || stride == 1)) {
    llvm::Value* runs = mask || extra ? nullptr : LoadOfRuns(load, piece);
    return runs ? runs : Gather(load, piece, extra, mask);
  }
  llvm::Value* pointer = frame_.Pointer(load.id, first.offset);
  if (extra) pointer = builder_.CreateGEP(frame_.TypeOf(load.type), pointer, extra);
  return LoadLanes(frame_, load.id, pointer, count, uniform ? 0 : lanes(), mask);
}

// Loads the whole run that the lanes lie in, from `first` on in either direction, and picks them
// out of it.
llvm::Value* PieceEmitter::ShuffledLoad(const ValueNode& load, const Piece& piece,
                                        const Address& first, int stride) {
  const int count = CountAt(piece);
  const int lead = stride < 0 ? (count - 1) * -stride : 0;
  const int span = (count - 1) * std::abs(stride) + 1;
  const auto width = static_cast<int>(std::bit_ceil<unsigned>(span));
  // The guards that are the same in all lanes choose between the run and zeros. They are kept apart
  // from the others, whose mask is then often a constant.
  const bool enough_zeros = int64_t{width} * SizeOf(load.type) <= tile::kOverreadBytes;
  std::vector<Condition> uniform;
  std::vector<Condition> varying;
  for (const Condition& guard : load.conditions) {
    const bool same = LaneStride(At(guard.slack, piece), piece) == 0;
    (same && enough_zeros ? uniform : varying).push_back(guard);
  }
  llvm::Value* of_lanes = Mask(varying, piece);
  llvm::Value* of_all = Mask(uniform, piece);
  if (!of_lanes && !of_all) {
    return Slice(frame_, LoadRun(frame_, {load.id, first.offset - lead}, span, width), lead, stride,
                 count, lanes());
  }
  llvm::Value* pointer = frame_.Pointer(load.id, first.offset - lead);
  if (of_all) pointer = builder_.CreateSelect(of_all, pointer, frame_.Zeros());
  if (of_lanes) {
    // An element that is no lane's takes its mask from the second operand, which is false.
    llvm::SmallVector<int, 64> owners(width, lanes());
    for (int lane = 0; lane < count; ++lane) owners[lead + lane * stride] = lane;
    of_lanes = Broadcast(frame_, of_lanes, lanes());
    of_lanes = builder_.CreateShuffleVector(
        of_lanes, llvm::Constant::getNullValue(of_lanes->getType()), owners);
  }
  return Slice(frame_, LoadLanes(frame_, load.id, pointer, span, width, of_lanes), lead, stride,
               count, lanes());
}

// A fixed border has versions of the tile that need no mask, but a size's tail is always masked. So
// the conditions of such a tail must not keep an access from being transposed.
bool PieceEmitter::MasksRows(std::span<const Condition> conditions, int dimension) const {
  return std::ranges::all_of(conditions, [&](const Condition& condition) {
    return condition.HasSizes() && condition.slack.Stride(shape_.dimensions[dimension].var);
  });
}

// Does what Mask does, for the row along `dimension` that starts at one lane of `corner`.
llvm::Value* PieceEmitter::RowMask(std::span<const Condition> conditions, const Piece& corner,
                                   int dimension, int lane) {
  llvm::Value* all = nullptr;
  for (const Condition& condition : conditions) {
    const Index slack = AtLane(At(condition.slack, corner), corner, lane);
    const int64_t stride = *condition.slack.Stride(shape_.dimensions[dimension].var);
    llvm::Value* value = frame_.Evaluate(slack);
    if (stride != 0) {
      llvm::SmallVector<llvm::Constant*, 64> steps;
      for (int i = 0; i < lanes(); ++i) steps.push_back(builder_.getInt64(i * stride));
      value =
          builder_.CreateAdd(Broadcast(frame_, value, lanes()), llvm::ConstantVector::get(steps));
    }
    all = Both(all, builder_.CreateIsNotNeg(value));
  }
  return all;
}

// Returns the conjunction of two masks, of which the first may be null.
llvm::Value* PieceEmitter::Both(llvm::Value* first, llvm::Value* second) {
  if (!first) return second;
  if (WidthOf(first) == WidthOf(second)) return builder_.CreateAnd(first, second);
  return builder_.CreateAnd(Broadcast(frame_, first, lanes()), Broadcast(frame_, second, lanes()));
}

// Loads the square of lanes by lanes elements around the piece as rows along the contiguous
// `dimension`, and transposes it. The other pieces of the square are cached for later.
llvm::Value* PieceEmitter::TransposedLoad(const ValueNode& load, const Piece& piece,
                                          int dimension) {
  Piece corner = piece;
  const int64_t start = corner[dimension] = piece[dimension] / lanes() * lanes();
  const auto length =
      static_cast<int>(std::min<int64_t>(lanes(), shape_.dimensions[dimension].extent - start));
  const Index offset = At(load.index, corner);
  std::vector<llvm::Value*> rows;
  for (int lane = 0; lane < CountAt(piece); ++lane) {
    const Address row{load.id, AtLane(offset, corner, lane)};
    llvm::Value* mask = RowMask(load.conditions, corner, dimension, lane);
    rows.push_back(mask ? LoadLanes(frame_, load.id, frame_.Pointer(load.id, row.offset), length,
                                    lanes(), mask)
                        : LoadRun(frame_, row, length, lanes()));
  }
  const std::vector<llvm::Value*> columns = Transpose(frame_, std::move(rows));
  for (int column = 0; column < length; ++column) {
    corner[dimension] = start + column;
    Known(load, corner) = columns[column];
  }
  return columns[piece[dimension] - start];
}

// If the lanes take their elements from a few contiguous runs in turn, as those of X[i % 2, i // 2]
// do, loads the runs and interleaves them. Otherwise returns null.
llvm::Value* PieceEmitter::LoadOfRuns(const ValueNode& load, const Piece& piece) {
  const Index offset = At(load.index, piece);
  const int count = CountAt(piece);
  std::vector<Index> offsets(count);
  for (int lane = 0; lane < count; ++lane) offsets[lane] = AtLane(offset, piece, lane);
  const auto follows = [](const Index& a, const Index& b) { return b == a + 1; };
  for (int runs = 2; 2 * runs <= count; runs *= 2) {
    if (!std::equal(offsets.begin(), offsets.end() - runs, offsets.begin() + runs, follows))
      continue;
    std::vector<llvm::Value*> parts(runs);
    for (int run = 0; run < runs; ++run) {
      parts[run] =
          LoadRun(frame_, {load.id, offsets[run]}, (count - run + runs - 1) / runs, lanes() / runs);
    }
    return Interleave(frame_, parts);
  }
  return nullptr;
}

llvm::Value* PieceEmitter::Gather(const ValueNode& load, const Piece& piece, llvm::Value* extra,
                                  llvm::Value* mask) {
  llvm::Type* element = frame_.TypeOf(load.type);
  const Index offset = At(load.index, piece);
  const auto lane_of = [&](llvm::Value* value, int lane) {
    return value && WidthOf(value) > 0 ? builder_.CreateExtractElement(value, lane) : value;
  };
  llvm::Value* vector = llvm::Constant::getNullValue(llvm::FixedVectorType::get(element, lanes()));
  for (int lane = 0; lane < CountAt(piece); ++lane) {
    llvm::Value* wanted = lane_of(mask, lane);
    if (IsNever(wanted)) continue;
    llvm::Value* pointer = frame_.Pointer(load.id, AtLane(offset, piece, lane));
    if (extra) pointer = builder_.CreateGEP(element, pointer, lane_of(extra, lane));
    vector = builder_.CreateInsertElement(vector, LoadLanes(frame_, load.id, pointer, 1, 0, wanted),
                                          lane);
  }
  return vector;
}

// Does what Interleaved does by one load, if the values lie side by side in memory. Otherwise
// returns null.
llvm::Value* PieceEmitter::AdjacentLoad(const ValueNode& load, const Piece& piece, int dimension,
                                        int depth) {
  const tile::Dimension& along = shape_.dimensions[dimension];
  const Index offset = At(load.index, piece);
  const std::optional<int64_t> stride = LaneStride(offset, piece);
  const auto steps = static_cast<int>(std::min<int64_t>(depth, along.extent - piece[dimension]));
  const bool adjacent =
      load.operands.empty() && load.index.Stride(along.var) == 1 &&
      (stride == 0 || (stride >= steps && stride <= depth)) &&
      std::ranges::none_of(load.conditions, [&](auto& c) { return c.slack.Uses(along.var); });
  if (!adjacent) return nullptr;
  llvm::Value* mask = Mask(load.conditions, piece);
  if (mask && (WidthOf(mask) > 0 || IsNever(mask))) return nullptr;
  const Address first{load.id, AtLane(offset, piece, 0)};
  const auto pitch = static_cast<int>(*stride);
  const int count = (CountAt(piece) - 1) * pitch + steps;
  const int width = pitch == 0 ? depth : lanes() * depth;
  llvm::Value* run =
      mask ? LoadLanes(frame_, load.id, frame_.Pointer(load.id, first.offset), count, width, mask)
           : LoadRun(frame_, first, count, width);
  if (pitch != 0) return pitch == depth ? run : Regroup(frame_, run, pitch, steps, depth);
  llvm::Value* word =
      builder_.CreateBitCast(run, builder_.getIntNTy(8 * SizeOf(load.type) * depth));
  return builder_.CreateBitCast(
      Broadcast(frame_, word, lanes()),
      llvm::FixedVectorType::get(frame_.TypeOf(load.type), lanes() * depth));
}

// Does the same for casts and bit operations on such loads, which take the loaded vector as it is.
llvm::Value* PieceEmitter::Adjacent(const Value& value, const Piece& piece, int dimension,
                                    int depth) {
  if (value->kind == Kind::kLoad) return AdjacentLoad(*value, piece, dimension, depth);
  if (!value->Is(Op::kCast) && !value->Is(Op::kAnd) && !value->Is(Op::kShiftRight)) return nullptr;
  llvm::SmallVector<llvm::Value*, 2> operands;
  for (const Value& operand : value->operands) {
    const std::vector<Var> vars = VarsOf(operand);
    const bool uniform = std::ranges::count(vars, VectorVar()) == 0 &&
                         std::ranges::count(vars, shape_.dimensions[dimension].var) == 0;
    operands.push_back(uniform ? Broadcast(frame_, Evaluate(operand, piece), lanes() * depth)
                               : Adjacent(operand, piece, dimension, depth));
    if (!operands.back()) return nullptr;
  }
  return value->Is(Op::kCast)
             ? frame_.operations().Cast(operands[0], value->operands[0]->type, value->type)
             : frame_.operations().Apply(value->op, value->type, operands);
}

llvm::Value* PieceEmitter::Interleaved(const Value& value, Piece piece, int dimension, int depth,
                                       bool zero_tail) {
  const tile::Dimension& along = shape_.dimensions[dimension];
  if (llvm::Value* run = Adjacent(value, piece, dimension, depth)) {
    const auto steps = static_cast<int>(std::min<int64_t>(depth, along.extent - piece[dimension]));
    return zero_tail && steps < depth ? Regroup(frame_, run, depth, steps, depth) : run;
  }
  std::vector<llvm::Value*> parts;
  for (int step = 0; step < depth; ++step, ++piece[dimension]) {
    llvm::Value* part = piece[dimension] < along.extent
                            ? Evaluate(value, piece)
                            : llvm::Constant::getNullValue(frame_.TypeOf(value->type));
    parts.push_back(Broadcast(frame_, part, lanes()));
  }
  return Interleave(frame_, parts);
}

void PieceEmitter::Store(const Assignment& store, std::span<const Condition> mask) {
  const BufferId buffer = store.address.buffer;
  if (const int along = ContiguousDimension(store.address.offset);
      along >= 0 && MasksRows(mask, along)) {
    return TransposedStore(store, mask, along);
  }
  for (const Piece& piece : PiecesOf(shape_)) {
    llvm::Value* wanted = Mask(mask, piece);
    if (IsNever(wanted)) continue;
    const Index offset = At(store.address.offset, piece);
    llvm::Value* value = Evaluate(store.value, piece);
    if (LaneStride(offset, piece) == 1) {
      StoreLanes(frame_, buffer, frame_.Pointer(buffer, AtLane(offset, piece, 0)),
                 Broadcast(frame_, value, lanes()), CountAt(piece), wanted);
      continue;
    }
    for (int lane = 0; lane < CountAt(piece); ++lane) {
      const auto lane_of = [&](llvm::Value* all) {
        return all && WidthOf(all) > 0 ? builder_.CreateExtractElement(all, lane) : all;
      };
      StoreLanes(frame_, buffer, frame_.Pointer(buffer, AtLane(offset, piece, lane)),
                 lane_of(value), 1, lane_of(wanted));
    }
  }
}

void PieceEmitter::TransposedStore(const Assignment& store, std::span<const Condition> mask,
                                   int dimension) {
  const BufferId buffer = store.address.buffer;
  const int64_t extent = shape_.dimensions[dimension].extent;
  for (const Piece& corner : PiecesOf(shape_)) {
    if (corner[dimension] % lanes() != 0) continue;
    const auto length = static_cast<int>(std::min<int64_t>(lanes(), extent - corner[dimension]));
    std::vector<llvm::Value*> rows;
    for (Piece piece = corner; std::ssize(rows) < length; ++piece[dimension]) {
      rows.push_back(Broadcast(frame_, Evaluate(store.value, piece), lanes()));
    }
    const std::vector<llvm::Value*> columns = Transpose(frame_, std::move(rows));
    const Index offset = At(store.address.offset, corner);
    for (int lane = 0; lane < CountAt(corner); ++lane) {
      StoreLanes(frame_, buffer, frame_.Pointer(buffer, AtLane(offset, corner, lane)),
                 columns[lane], length, RowMask(mask, corner, dimension, lane));
    }
  }
}

}  // namespace hone::cpu
