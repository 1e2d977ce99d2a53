// These are the functions that take whole periods out of their argument: the roundings, the
// remainder, the sine and the cosine.

#include <array>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "builder_worker/cpu/math.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"

namespace hone::math {
namespace {

using Operands = std::span<const Real>;
using Method = llvm::function_ref<Real(Operands)>;

// Without these instructions, LLVM would round each lane by a call of libm.
bool HasRoundings(Real x) { return x.target().Has("sse4.2"); }

Real Intrinsic(llvm::Intrinsic::ID id, Real x) {
  return x.With(x.builder().CreateUnaryIntrinsic(id, x.value()));
}

// From this size on, every number is whole.
double AllWhole(Real x) { return std::ldexp(1, x.fraction_bits()); }

llvm::Value* HasBit(Real x, uint64_t bit) {
  return x.builder().CreateIsNotNull(x.builder().CreateAnd(x.Bits(), bit));
}

Real CallLibm(const char* name, Operands operands) {
  const Real& x = operands[0];
  llvm::IRBuilder<>& builder = x.builder();
  llvm::Type* element = builder.getDoubleTy();
  const llvm::FunctionCallee function = builder.GetInsertBlock()->getModule()->getOrInsertFunction(
      name,
      llvm::FunctionType::get(element, std::vector<llvm::Type*>(operands.size(), element), false));
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(x.value()->getType());
  llvm::Value* result = x.value();
  for (unsigned lane = 0; lane < (vector ? vector->getNumElements() : 1); ++lane) {
    std::vector<llvm::Value*> arguments;
    for (const Real& operand : operands) {
      arguments.push_back(vector ? builder.CreateExtractElement(operand.value(), lane)
                                 : operand.value());
    }
    llvm::Value* call = builder.CreateCall(function, arguments);
    result = vector ? builder.CreateInsertElement(result, call, lane) : call;
  }
  return x.With(result);
}

// Returns the module's function for huge arguments of the type of `operands`. It applies `method`
// to f32 in f64, which reaches much further, and gives f64 to libm's function `name`.
llvm::Function* FunctionForHuge(const char* name, Method method, Operands operands) {
  const Real& x = operands[0];
  llvm::Function& caller = *x.builder().GetInsertBlock()->getParent();
  llvm::Type* type = x.value()->getType();
  const std::string symbol = llvm::formatv("{0}.f{1}.{2}", name, type->getScalarSizeInBits(),
                                           type->getPrimitiveSizeInBits().getFixedValue());
  // A scalar and a vector of one lane have the same size.
  const std::string full_symbol = symbol + (type->isVectorTy() ? ".vector" : "");
  if (llvm::Function* known = caller.getParent()->getFunction(full_symbol)) return known;

  llvm::Function* function = llvm::Function::Create(
      llvm::FunctionType::get(type, std::vector<llvm::Type*>(operands.size(), type), false),
      llvm::GlobalValue::InternalLinkage, full_symbol, caller.getParent());
  function->addFnAttrs(llvm::AttrBuilder(caller.getContext(), caller.getAttributes().getFnAttrs()));
  function->setDoesNotAccessMemory();  // Nothing reads errno.
  function->setWillReturn();
  llvm::IRBuilder<> builder(llvm::BasicBlock::Create(caller.getContext(), "", function));
  std::vector<Real> wide;
  for (llvm::Argument& argument : function->args()) {
    wide.emplace_back(builder, x.target(),
                      builder.CreateFPCast(&argument, Like(&argument, builder.getDoubleTy())));
  }
  const Real result = x.single() ? method(wide) : CallLibm(name, wide);
  builder.CreateRet(builder.CreateFPCast(result.value(), type));
  return function;
}

// Returns `usual`, but for the lanes that are `huge`. If there are any, FunctionForHuge is called.
Real UnlessHuge(Real usual, llvm::Value* huge, const char* name, Method method, Operands operands) {
  llvm::IRBuilder<>& builder = usual.builder();
  llvm::LLVMContext& context = builder.getContext();
  llvm::BasicBlock* before = builder.GetInsertBlock();
  auto* after = llvm::BasicBlock::Create(context, "", before->getParent(), before->getNextNode());
  auto* rare = llvm::BasicBlock::Create(context, "", before->getParent());
  builder.CreateCondBr(huge->getType()->isVectorTy() ? builder.CreateOrReduce(huge) : huge, rare,
                       after, llvm::MDBuilder(context).createUnlikelyBranchWeights());

  builder.SetInsertPoint(rare);
  std::vector<llvm::Value*> arguments;
  for (const Real& operand : operands) arguments.push_back(operand.value());
  const Real mended = usual.Unless(
      huge, usual.With(builder.CreateCall(FunctionForHuge(name, method, operands), arguments)));
  builder.CreateBr(after);

  builder.SetInsertPoint(after);
  llvm::PHINode* result = builder.CreatePHI(usual.value()->getType(), 2);
  result->addIncoming(usual.value(), before);
  result->addIncoming(mended.value(), rare);
  return usual.With(result);
}

// The `parts` add up to pi / 2, closely enough for arguments up to `reach`. Without a fused
// multiply-add, all but the last are short, so that their products with a quadrant's number are
// exact.
struct QuarterTurn {
  std::vector<double> parts;
  double reach;
};

QuarterTurn QuarterTurnFor(Real x) {
  if (x.single()) {
    if (x.has_fma()) return {{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}, 0x1p19};
    return {{0x1.92p0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68cp-39, 0x1.1a6264p-54}, 0x1p13};
  }
  if (x.has_fma()) {
    return {{0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110}, 0x1p48};
  }
  return {{0x1.921fb54p0, 0x1.10b461p-30, 0x1.a62633p-58, 0x1.45c06e0e68948p-86}, 0x1p26};
}

// With |x| = n pi / 2 + r, the result is the sine or the cosine of r, with a sign, as n decides.
// The polynomials are minimax fits for r up to 0.81, since n may be rounded the wrong way.
Real SinOrCos(Real x, bool cosine) {
  llvm::IRBuilder<>& builder = x.builder();
  const QuarterTurn quarter = QuarterTurnFor(x);
  const Real a = Abs(x);
  const Real quadrant = MultiplyAdd(a, 2 * std::numbers::inv_pi, x.rounder());
  const Real n = quadrant - x.rounder();
  Real r = a;
  for (const double part : quarter.parts) r = MultiplyAdd(n, -part, r);

  const Real square = r * r;
  const Real sine_tail =
      x.single() ? Polynomial(square, std::array{-0.166666523, 0.00833201408, -0.000194955224})
                 : Polynomial(square, std::array{-0.16666666666666616, 0.008333333333318347,
                                                 -0.00019841269826530836, 2.755731254984918e-06,
                                                 -2.5050578884201224e-08, 1.5886404574388268e-10});
  const Real sin_r = MultiplyAdd(r * square, sine_tail, r);
  const Real cos_r =
      x.single()
          ? Polynomial(square, std::array{1.0, -0.5, 0.0416666418, -0.0013887129, 2.44117928e-05})
          : Polynomial(square, std::array{1.0, -0.5, 0.04166666666666657, -0.0013888888888868496,
                                          2.480158728594704e-05, -2.75573133272909e-07,
                                          2.087558370989718e-09, -1.1352423331109744e-11});
  llvm::Value* odd = HasBit(quadrant, 1);
  const Real size = cosine ? cos_r.Unless(odd, sin_r) : sin_r.Unless(odd, cos_r);

  // The second bit of n, or for a cosine that of n + 1, is moved to the sign's place.
  const int width = x.single() ? 32 : 64;
  llvm::Value* sign = builder.CreateShl((cosine ? quadrant + 1 : quadrant).Bits(), width - 2);
  if (!cosine) sign = builder.CreateXor(sign, x.Bits());
  const Real usual =
      x.FromBits(builder.CreateXor(size.Bits(), builder.CreateAnd(sign, x.Like(-0.0).Bits())));
  return UnlessHuge(usual, a > quarter.reach, cosine ? "cos" : "sin",
                    [&](Operands wide) { return SinOrCos(wide[0], cosine); }, {&x, 1});
}

}  // namespace

// Adding a large number and taking it away again gives one of the whole numbers beside x.
Real Floor(Real x) {
  if (HasRoundings(x)) return Intrinsic(llvm::Intrinsic::floor, x);
  const Real large = CopySign(x.Like(AllWhole(x)), x);
  const Real near = x + large - large;
  return x.Unless(Abs(x) < AllWhole(x), CopySign(near - x.Like(0).Unless(near > x, 1), x));
}

Real Ceil(Real x) { return HasRoundings(x) ? Intrinsic(llvm::Intrinsic::ceil, x) : -Floor(-x); }

// This takes a tie to the even side whatever the caller's rounding mode, as the instruction does.
Real Round(Real x) {
  if (HasRoundings(x)) return Intrinsic(llvm::Intrinsic::roundeven, x);
  llvm::IRBuilder<>& builder = x.builder();
  const Real below = Floor(Abs(x));
  const Real fraction = Abs(x) - below;
  llvm::Value* up = builder.CreateOr(
      fraction > 0.5, builder.CreateAnd(fraction.Equals(0.5), HasBit(below + AllWhole(x), 1)));
  return CopySign(below.Unless(up, below + 1), x);
}

Real Sin(Real x) { return SinOrCos(x, /*cosine=*/false); }
Real Cos(Real x) { return SinOrCos(x, /*cosine=*/true); }

// This is a - n b, where n is the whole part of a / b. The rounded quotient may make n too large by
// one, and then b is added back. No step rounds, as long as n has few enough digits.
Real Fmod(Real x, Real y) {
  const Real a = Abs(x);
  const Real b = Abs(y);
  const Real n = Floor(a / b);
  const Real upper = UpperHalf(b);
  const Real rest = x.has_fma() ? MultiplyAdd(-n, b, a) : a - n * upper - n * (b - upper);
  const Real usual = CopySign(rest.Unless(rest < 0, rest + b).Unless(a < b, a), x);
  const int digits = x.has_fma() ? x.fraction_bits() : x.fraction_bits() / 2 - 1;
  return UnlessHuge(
      usual, n > std::ldexp(1, digits), "fmod",
      [](Operands wide) { return Fmod(wide[0], wide[1]); }, std::array{x, y});
}

}  // namespace hone::math
