#include "builder_worker/cpu/vectors.h"

#include <algorithm>
#include <bit>

namespace hone::cpu {
namespace {

// Shuffles are cheap as long as they stay within aligned groups of this many bytes.
constexpr int kLaneGroupBytes = 16;

template <typename Source>
llvm::Value* Shuffle(Frame& frame, llvm::Value* a, llvm::Value* b, int lanes, Source source) {
  llvm::SmallVector<int, 64> sources(lanes);
  for (int lane = 0; lane < lanes; ++lane) sources[lane] = source(lane);
  return frame.builder().CreateShuffleVector(a, b, sources);
}

llvm::Align AlignmentOf(Frame& frame, BufferId buffer) {
  return llvm::Align(SizeOf(frame.program().buffers[buffer].type));
}

llvm::Value* Within(Frame& frame, llvm::Value* mask, int count, int lanes) {
  llvm::Value* first = FirstLanes(frame, count, lanes);
  return mask ? frame.builder().CreateAnd(Broadcast(frame, mask, lanes), first) : first;
}

// Returns whether `mask`, a conjunction of masks, includes a constant that is false in this lane.
bool RulesOut(const llvm::Value* mask, int lane) {
  if (const auto* constant = llvm::dyn_cast<llvm::Constant>(mask)) {
    return constant->getAggregateElement(lane)->isNullValue();
  }
  const auto* both = llvm::dyn_cast<llvm::BinaryOperator>(mask);
  return both && both->getOpcode() == llvm::Instruction::And &&
         (RulesOut(both->getOperand(0), lane) || RulesOut(both->getOperand(1), lane));
}

// Cuts a masked access into parts of one register each, and calls `access` with the first lane, the
// width and the mask of each part that may be touched. LLVM 19 would cut up a wide vector itself,
// but if it only then finds a part's mask to be all false, it loads that part as if it were all
// true.
void ForEachRegister(Frame& frame, BufferId buffer, llvm::Value* mask,
                     absl::FunctionRef<void(int, int, llvm::Value*)> access) {
  const int lanes = WidthOf(mask);
  const int width = std::min(lanes, HardwareOf(frame.target()).vector_bytes /
                                        SizeOf(frame.program().buffers[buffer].type));
  for (int first = 0; first < lanes; first += width) {
    bool wanted = false;
    for (int lane = first; lane < first + width; ++lane) wanted |= !RulesOut(mask, lane);
    if (wanted)
      access(first, width, width == lanes ? mask : Slice(frame, mask, first, 1, width, width));
  }
}

}  // namespace

int WidthOf(const llvm::Value* value) {
  const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return type ? static_cast<int>(type->getNumElements()) : 0;
}

llvm::Value* Broadcast(Frame& frame, llvm::Value* value, int lanes) {
  return WidthOf(value) > 0 ? value : frame.builder().CreateVectorSplat(lanes, value);
}

llvm::Value* FirstLanes(Frame& frame, int count, int lanes) {
  llvm::SmallVector<llvm::Constant*, 64> mask;
  for (int lane = 0; lane < lanes; ++lane) mask.push_back(frame.builder().getInt1(lane < count));
  return llvm::ConstantVector::get(mask);
}

llvm::Value* Slice(Frame& frame, llvm::Value* vector, int first, int step, int count, int lanes) {
  return Shuffle(frame, vector, llvm::Constant::getNullValue(vector->getType()), lanes,
                 [&](int lane) { return first + std::min(lane, count - 1) * step; });
}

llvm::Value* Interleave(Frame& frame, std::span<llvm::Value* const> vectors) {
  if (vectors.size() == 1) return vectors[0];
  // Bytes cannot be shuffled across a whole register, so they are widened and shifted into place.
  if (vectors.size() == 4 && vectors[0]->getType()->getScalarSizeInBits() == 8) {
    llvm::IRBuilder<>& builder = frame.builder();
    llvm::Type* type = vectors[0]->getType()->getWithNewBitWidth(32);
    llvm::Value* words = builder.CreateZExt(vectors[0], type);
    for (size_t i = 1; i < vectors.size(); ++i) {
      words =
          builder.CreateOr(words, builder.CreateShl(builder.CreateZExt(vectors[i], type), 8 * i));
    }
    return builder.CreateBitCast(
        words, llvm::FixedVectorType::get(builder.getInt8Ty(), 4 * WidthOf(words)));
  }
  std::vector<llvm::Value*> halves[2];
  for (size_t i = 0; i < vectors.size(); ++i) halves[i % 2].push_back(vectors[i]);
  llvm::Value* even = Interleave(frame, halves[0]);
  const int width = WidthOf(even);
  return Shuffle(frame, even, Interleave(frame, halves[1]), 2 * width,
                 [&](int lane) { return lane / 2 + lane % 2 * width; });
}

llvm::Value* Regroup(Frame& frame, llvm::Value* vector, int pitch, int count, int size) {
  const int lanes = WidthOf(vector);
  return Shuffle(
      frame, vector, llvm::Constant::getNullValue(vector->getType()), lanes,
      [&](int lane) { return lane % size < count ? lane / size * pitch + lane % size : lanes; });
}

// The first loop transposes the small squares that fit in a 16-byte group of lanes, by unpacking.
// The second exchanges those squares across the diagonal.
std::vector<llvm::Value*> Transpose(Frame& frame, std::vector<llvm::Value*> rows) {
  const int lanes = WidthOf(rows[0]);
  const int bytes = static_cast<int>(rows[0]->getType()->getScalarSizeInBits()) / 8;
  const int group = std::min(lanes, kLaneGroupBytes / bytes);
  // Missing rows repeat the last one. A poison lane would make a division of the whole vector
  // undefined.
  llvm::Value* last = rows.back();
  rows.resize(lanes, last);
  std::vector<llvm::Value*> next(lanes);
  for (int round = 1; round < group; round *= 2) {
    for (int row = 0; row < lanes; ++row) {
      const int first = row / group * group + row % group / 2;
      next[row] = Shuffle(frame, rows[first], rows[first + group / 2], lanes, [&](int lane) {
        return lane / group * group + row % 2 * (group / 2) + lane % group / 2 + lane % 2 * lanes;
      });
    }
    std::swap(rows, next);
  }
  for (int bit = group; bit < lanes; bit *= 2) {
    for (int row = 0; row < lanes; ++row) {
      next[row] = Shuffle(frame, rows[row & ~bit], rows[row | bit], lanes, [&](int lane) {
        return ((lane & ~bit) | (row & bit)) + ((lane & bit) != 0 ? lanes : 0);
      });
    }
    std::swap(rows, next);
  }
  return rows;
}

llvm::Value* LoadLanes(Frame& frame, BufferId buffer, llvm::Value* pointer, int count, int lanes,
                       llvm::Value* mask) {
  llvm::IRBuilder<>& builder = frame.builder();
  llvm::Type* element = frame.TypeOf(frame.program().buffers[buffer].type);
  const llvm::Align alignment = AlignmentOf(frame, buffer);
  if (mask && WidthOf(mask) == 0) {
    pointer = builder.CreateSelect(mask, pointer, frame.Zeros());
    mask = nullptr;
  }
  if (lanes > 0 && (mask || !std::has_single_bit<unsigned>(count))) {
    llvm::Value* whole = llvm::Constant::getNullValue(llvm::FixedVectorType::get(element, lanes));
    ForEachRegister(frame, buffer, Within(frame, mask, count, lanes),
                    [&](int first, int width, llvm::Value* wanted) {
                      llvm::Type* type = llvm::FixedVectorType::get(element, width);
                      llvm::CallInst* load = builder.CreateMaskedLoad(
                          type, builder.CreateConstGEP1_64(element, pointer, first), alignment,
                          wanted, llvm::Constant::getNullValue(type));
                      frame.Tag(load, buffer);
                      whole = width == lanes
                                  ? load
                                  : Shuffle(frame, whole, Slice(frame, load, 0, 1, width, lanes),
                                            lanes, [&](int lane) {
                                              return lane >= first && lane < first + width
                                                         ? lanes + lane - first
                                                         : lane;
                                            });
                    });
    return whole;
  }
  llvm::LoadInst* load = builder.CreateAlignedLoad(
      lanes == 0 ? element : llvm::FixedVectorType::get(element, count), pointer, alignment);
  frame.Tag(load, buffer);
  if (lanes == 0 || count == lanes) return load;
  return Shuffle(frame, load, llvm::Constant::getNullValue(load->getType()), lanes,
                 [&](int lane) { return std::min(lane, count); });
}

void StoreLanes(Frame& frame, BufferId buffer, llvm::Value* pointer, llvm::Value* value, int count,
                llvm::Value* mask) {
  llvm::IRBuilder<>& builder = frame.builder();
  const llvm::Align alignment = AlignmentOf(frame, buffer);
  if (mask && WidthOf(value) == 0) value = Broadcast(frame, value, 1);
  const int lanes = WidthOf(value);
  // Before AVX-512 a masked store is slower than a few narrow ones.
  if (mask || (!std::has_single_bit<unsigned>(count) && frame.target().Has("avx512f"))) {
    return ForEachRegister(
        frame, buffer, Within(frame, mask, count, lanes),
        [&](int first, int width, llvm::Value* wanted) {
          llvm::Value* at =
              builder.CreateConstGEP1_64(value->getType()->getScalarType(), pointer, first);
          frame.Tag(builder.CreateMaskedStore(Slice(frame, value, first, 1, width, width), at,
                                              alignment, wanted),
                    buffer);
        });
  }
  for (int done = 0; done < count;) {
    const int part = static_cast<int>(std::bit_floor<unsigned>(count - done));
    llvm::Value* stored = part >= lanes ? value
                          : part == 1   ? builder.CreateExtractElement(value, done)
                                        : Slice(frame, value, done, 1, part, part);
    llvm::Value* at = builder.CreateConstGEP1_64(value->getType()->getScalarType(), pointer, done);
    frame.Tag(builder.CreateAlignedStore(stored, at, alignment), buffer);
    done += part;
  }
}

llvm::Value* LoadRun(Frame& frame, const Address& address, int count, int lanes) {
  const Buffer& buffer = frame.program().buffers[address.buffer];
  const bool whole =
      !std::has_single_bit<unsigned>(count) &&
      (buffer.scope == BufferScope::kArgument
           ? !buffer.sized && frame.facts().RangeOf(address.offset).high + lanes <= buffer.elements
           : int64_t{lanes} * SizeOf(buffer.type) <= tile::kOverreadBytes);
  return LoadLanes(frame, address.buffer, frame.Pointer(address.buffer, address.offset),
                   whole ? lanes : count, lanes);
}

}  // namespace hone::cpu
