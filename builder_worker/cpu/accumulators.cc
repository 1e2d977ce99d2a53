#include "builder_worker/cpu/accumulators.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/str_cat.h"
#include "builder_worker/cpu/vectors.h"
#include "common/base/check.h"
#include "common/plan/cpu/vectors.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicsX86.h"

namespace hone::cpu {
namespace {

// The LLVM intrinsics of one CPU instruction, for vectors of 4, 8 and 16 accumulators.
struct Spelling {
  std::string_view name;
  std::array<llvm::Intrinsic::ID, 3> intrinsics;
};

constexpr Spelling kSpellings[] = {
    {"dot4_u8_i8",
     {llvm::Intrinsic::x86_avx512_vpdpbusd_128, llvm::Intrinsic::x86_avx512_vpdpbusd_256,
      llvm::Intrinsic::x86_avx512_vpdpbusd_512}},
    {"dot4_u4_i8",
     {llvm::Intrinsic::x86_ssse3_pmadd_ub_sw_128, llvm::Intrinsic::x86_avx2_pmadd_ub_sw,
      llvm::Intrinsic::x86_avx512_pmaddubs_w_512}},
    {"dot2_i16",
     {llvm::Intrinsic::x86_sse2_pmadd_wd, llvm::Intrinsic::x86_avx2_pmadd_wd,
      llvm::Intrinsic::x86_avx512_pmaddw_d_512}},
    {"dot2_bf16",
     {llvm::Intrinsic::x86_avx512bf16_dpbf16ps_128, llvm::Intrinsic::x86_avx512bf16_dpbf16ps_256,
      llvm::Intrinsic::x86_avx512bf16_dpbf16ps_512}},
};

llvm::Intrinsic::ID IntrinsicOf(std::string_view name, llvm::Value* sum) {
  const Spelling* spelling = std::ranges::find(kSpellings, name, &Spelling::name);
  HONE_CHECK(spelling != std::end(kSpellings));
  return spelling->intrinsics[std::countr_zero<unsigned>(WidthOf(sum) / 4)];
}

// Returns the sum of the two signed 16-bit halves of each lane.
llvm::Value* AddHalves(llvm::IRBuilder<>& builder, llvm::Value* sum) {
  llvm::Type* halves = llvm::FixedVectorType::get(builder.getInt16Ty(), 2 * WidthOf(sum));
  return builder.CreateIntrinsic(
      IntrinsicOf("dot2_i16", sum), {},
      {builder.CreateBitCast(sum, halves), llvm::ConstantInt::get(halves, 1)});
}

llvm::Value* EmitInstruction(Frame& frame, const Instruction& instruction, llvm::Value* sum,
                             llvm::Value* a, llvm::Value* b) {
  llvm::IRBuilder<>& builder = frame.builder();
  const llvm::Intrinsic::ID id = IntrinsicOf(instruction.name, sum);
  if (!instruction.accumulates) {
    llvm::Value* products = builder.CreateIntrinsic(id, {}, {a, b});
    return builder.CreateBitCast(
        builder.CreateAdd(builder.CreateBitCast(sum, products->getType()), products),
        sum->getType());
  }
  // An intrinsic may declare its factors as vectors of another type than they are carried in.
  llvm::Type* factor = llvm::Intrinsic::getType(builder.getContext(), id)->getParamType(1);
  return builder.CreateIntrinsic(
      id, {}, {sum, builder.CreateBitCast(a, factor), builder.CreateBitCast(b, factor)});
}

// Returns the pieces in the order in which to update them. In a product, the factors of the inner
// loop over pieces stay in registers, so the shorter of rows and vectors is made the inner loop.
std::vector<Piece> PiecesInOrder(const tile::Shape& shape) {
  std::vector<Piece> pieces = PieceEmitter::PiecesOf(shape);
  int64_t rows = 1;
  for (const tile::Dimension& dimension : shape.dimensions) {
    if (!dimension.vector && !dimension.reduces) rows *= dimension.extent;
  }
  for (size_t i = 0; i < shape.dimensions.size(); ++i) {
    const tile::Dimension& dimension = shape.dimensions[i];
    if (dimension.vector && (dimension.reduces || dimension.extent > rows * shape.lanes)) {
      std::ranges::stable_sort(pieces, {}, [&](const Piece& piece) { return piece[i]; });
    }
  }
  return pieces;
}

// Lets LLVM fuse `term` and `sum` into one multiply-add, if the term is a product and the CPU has
// such an instruction.
void AllowFusing(llvm::Value* term, llvm::Value* sum) {
  auto* product = llvm::dyn_cast<llvm::Instruction>(term);
  if (product == nullptr || product->getOpcode() != llvm::Instruction::FMul) return;
  product->setHasAllowContract(true);
  llvm::cast<llvm::Instruction>(sum)->setHasAllowContract(true);
}

llvm::Value* NoAccumulator(const Piece& /*piece*/) { HONE_UNREACHABLE(); }

}  // namespace

Accumulators::Accumulators(Frame& frame, const tile::Reduce& reduce)
    : frame_(frame), reduce_(reduce) {
  PieceEmitter pieces(frame, reduce.shape, NoAccumulator);
  const std::vector<Piece> all = PieceEmitter::PiecesOf(reduce.shape);
  const Value start = Identity(reduce.op, reduce.type);
  llvm::Value* identity = pieces.Evaluate(start, all[0]);
  if (pieces.lanes() > 0) identity = Broadcast(frame, identity, pieces.lanes());
  type_ = identity->getType();
  for (const Piece& piece : all) {
    frame.builder().CreateStore(identity, slots_[piece] = frame.Allocate(type_));
  }
  if (!reduce.subtotal_type) return;
  subtotal_type_ = type_->getWithNewType(frame.TypeOf(*reduce.subtotal_type));
  for (const Piece& piece : all) {
    frame.builder().CreateStore(llvm::Constant::getNullValue(subtotal_type_),
                                subtotals_[piece] = frame.Allocate(subtotal_type_),
                                /*isVolatile=*/true);
  }
}

void Accumulators::TakeSubtotal(const tile::Subtotal& subtotal) {
  llvm::IRBuilder<>& builder = frame_.builder();
  for (const auto& [piece, slot] : slots_) {
    llvm::Value* sum = builder.CreateFAdd(
        builder.CreateFPCast(builder.CreateLoad(type_, slot), subtotal_type_),
        builder.CreateLoad(subtotal_type_, subtotals_.at(piece), /*isVolatile=*/true));
    if (subtotal.last) {
      builder.CreateStore(builder.CreateFPCast(sum, type_), slot);
    } else {
      builder.CreateStore(sum, subtotals_.at(piece), /*isVolatile=*/true);
      builder.CreateStore(llvm::Constant::getNullValue(type_), slot);
    }
  }
}

llvm::Value* Accumulators::Slot(const tile::Shape& shape, const Piece& piece) const {
  Piece own;
  for (const tile::Dimension& dimension : reduce_.shape.dimensions) {
    const auto found = std::ranges::find(shape.dimensions, dimension.var, &tile::Dimension::var);
    own.push_back(piece[found - shape.dimensions.begin()]);
  }
  return slots_.at(own);
}

llvm::Value* Accumulators::Combine(llvm::Value* a, llvm::Value* b) {
  return frame_.operations().Apply(reduce_.op, reduce_.type, std::array{a, b});
}

void Accumulators::Add(const tile::Accumulate& accumulate) {
  PieceEmitter pieces(frame_, accumulate.shape, NoAccumulator);
  accumulate.instruction ? AddProducts(accumulate, pieces) : AddTerms(accumulate, pieces);
  const int registers = HardwareOf(frame_.target()).vector_registers;
  EndStep(/*forget_loads=*/!KeepsLoads(accumulate.term, std::ssize(slots_), registers));
}

// Ends one step of the reduction. Left alone, LLVM reorders unrolled steps to finish one
// accumulator after another, and keeps values that two steps both load; either causes spills when
// the registers are full. An empty assembly statement that takes all the accumulators holds the
// steps in order. With `forget_loads` it also claims to change memory, so the next step loads
// again.
void Accumulators::EndStep(bool forget_loads) {
  // The assembly statement is used only for accumulators that fill a whole vector register.
  if (type_->getPrimitiveSizeInBits() < 128) return;
  llvm::IRBuilder<>& builder = frame_.builder();
  std::vector<llvm::Value*> values;
  std::string outputs;
  std::string inputs;
  for (const auto& [piece, slot] : slots_) {
    absl::StrAppend(&outputs, values.empty() ? "=v" : ",=v");
    absl::StrAppend(&inputs, ",", values.size());
    values.push_back(builder.CreateLoad(type_, slot));
  }
  const std::vector<llvm::Type*> types(values.size(), type_);
  const bool several = values.size() > 1;
  auto* type = llvm::FunctionType::get(
      several ? llvm::StructType::get(builder.getContext(), types) : type_, types, false);
  llvm::CallInst* call = builder.CreateCall(
      llvm::InlineAsm::get(type, "", outputs + inputs, /*hasSideEffects=*/true), values);
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  if (!forget_loads) call->setOnlyAccessesInaccessibleMemory();
  for (unsigned position = 0; const auto& [piece, slot] : slots_) {
    builder.CreateStore(several ? builder.CreateExtractValue(call, position++) : call, slot);
  }
}

void Accumulators::AddTerms(const tile::Accumulate& accumulate, PieceEmitter& pieces) {
  llvm::IRBuilder<>& builder = frame_.builder();
  const int lanes = pieces.lanes();
  const bool lanes_reduce = std::ranges::any_of(
      accumulate.shape.dimensions, [](const tile::Dimension& d) { return d.vector && d.reduces; });
  const Value identity = Identity(reduce_.op, reduce_.type);
  for (const Piece& piece : PiecesInOrder(accumulate.shape)) {
    llvm::Value* mask = pieces.Mask(accumulate.mask, piece);
    if (PieceEmitter::IsNever(mask)) continue;
    if (PieceEmitter::IsNever(pieces.Mask(accumulate.support, piece))) continue;
    llvm::Value* term = pieces.Evaluate(accumulate.term, piece);
    const auto spread = [&](llvm::Value* value) {
      return lanes > 0 ? Broadcast(frame_, value, lanes) : value;
    };
    const auto keep = [&](llvm::Value* wanted) {
      term = builder.CreateSelect(wanted, spread(term), spread(pieces.Evaluate(identity, piece)));
    };
    if (mask) keep(mask);
    if (const int count = pieces.CountAt(piece); lanes_reduce && count < lanes) {
      keep(FirstLanes(frame_, count, lanes));
    }
    llvm::Value* slot = Slot(accumulate.shape, piece);
    llvm::Value* sum = Combine(builder.CreateLoad(type_, slot), spread(term));
    if (accumulate.fuses_product) AllowFusing(term, sum);
    builder.CreateStore(sum, slot);
  }
}

void Accumulators::AddProducts(const tile::Accumulate& accumulate, PieceEmitter& pieces) {
  const Instruction& instruction = *accumulate.instruction;
  in_halves_ = instruction.most_terms > 0;
  const std::vector<tile::Dimension>& dimensions = accumulate.shape.dimensions;
  const auto along = static_cast<int>(
      std::ranges::find(dimensions, true, &tile::Dimension::reduces) - dimensions.begin());
  std::array<Value, 2> factors = *MatchFactors(instruction, accumulate.term);
  // One zero cancels a product of integers. The other factor of a float might be infinite or NaN.
  const bool zeroes_both = IsFloat(instruction.accumulator);
  for (Value& factor : std::span(factors).first(zeroes_both ? 2 : 1)) {
    factor = MakeOperation(Op::kSelect,
                           {MakeTest(accumulate.mask), factor, MakeConstant(factor->type, 0)});
  }
  std::vector<Piece> all = PiecesInOrder(accumulate.shape);
  std::erase_if(all, [&](const Piece& piece) { return piece[along] % instruction.depth != 0; });
  std::ranges::stable_sort(all, {}, [&](const Piece& piece) { return piece[along]; });
  // One instruction covers several steps of the depth. A factor that is known to be 0 at the first
  // need not be 0 at the others, so conditions on the depth cannot be used to skip it.
  std::vector<Condition> support = accumulate.support;
  std::erase_if(support, [&](const Condition& c) { return c.slack.Uses(dimensions[along].var); });
  for (const Piece& piece : all) {
    if (PieceEmitter::IsNever(pieces.Mask(support, piece))) continue;
    llvm::Value* a = pieces.Interleaved(factors[0], piece, along, instruction.depth, zeroes_both);
    llvm::Value* b =
        pieces.Interleaved(factors[1], piece, along, instruction.depth, /*zero_tail=*/true);
    llvm::Value* slot = Slot(accumulate.shape, piece);
    frame_.builder().CreateStore(
        EmitInstruction(frame_, instruction, frame_.builder().CreateLoad(type_, slot), a, b), slot);
  }
}

llvm::Value* Accumulators::Fold(const tile::Shape& shape, const Piece& piece) {
  llvm::IRBuilder<>& builder = frame_.builder();
  const std::vector<tile::Dimension>& dimensions = reduce_.shape.dimensions;
  std::vector<llvm::Value*> parts;
  for (const auto& [own, slot] : slots_) {
    Piece kept;
    for (size_t i = 0; i < dimensions.size(); ++i) {
      if (!dimensions[i].reduces) kept.push_back(own[i]);
    }
    if (kept == piece) parts.push_back(builder.CreateLoad(type_, slot));
  }
  for (size_t i = 0; i + 1 < parts.size(); i += 2) parts.push_back(Combine(parts[i], parts[i + 1]));
  llvm::Value* result = in_halves_ ? AddHalves(builder, parts.back()) : parts.back();
  if (WidthOf(result) == 0 || std::ranges::any_of(shape.dimensions, &tile::Dimension::vector)) {
    return result;
  }
  for (int half = WidthOf(result) / 2; half > 0; half /= 2) {
    llvm::Value* low = Slice(frame_, result, 0, 1, half, half);
    result = Combine(low, Slice(frame_, result, half, 1, half, half));
  }
  return builder.CreateExtractElement(result, uint64_t{0});
}

}  // namespace hone::cpu
