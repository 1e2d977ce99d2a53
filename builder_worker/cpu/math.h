#pragma once

#include <initializer_list>

#include "common/target/target.h"
#include "llvm/IR/IRBuilder.h"

namespace hone {

// Returns the type of `like` with `element` as its element type: a vector of the same length, or a
// scalar.
inline llvm::Type* Like(const llvm::Value* like, llvm::Type* element) {
  return like->getType()->getWithNewType(element);
}

// Emits functions of f32 scalars or vectors as straight-line code. Each is within 3 units in the
// last place everywhere, subnormal results included, and treats infinities and NaN as libm does.
class MathEmitter {
 public:
  MathEmitter(llvm::IRBuilder<>& builder, const Target& target)
      : builder_(builder), target_(target) {}

  llvm::Value* Exp(llvm::Value* x);
  llvm::Value* Expm1(llvm::Value* x);
  llvm::Value* Log(llvm::Value* x);
  llvm::Value* Log1p(llvm::Value* x);
  llvm::Value* Tanh(llvm::Value* x);
  llvm::Value* Erf(llvm::Value* x);
  llvm::Value* Erfc(llvm::Value* x);  // Erfc is accurate to 8 units in the last place.

 private:
  // These clamp `x` on one side, and leave a NaN as it is.
  llvm::Value* AtMost(llvm::Value* x, float limit);
  llvm::Value* AtLeast(llvm::Value* x, float limit);

  llvm::Value* MultiplyAdd(llvm::Value* a, llvm::Value* b, llvm::Value* c);
  llvm::Value* Polynomial(llvm::Value* x, std::initializer_list<float> ascending);
  // Returns how far `square`, the rounded product of x with itself, lies above the exact product.
  llvm::Value* ExcessOfSquare(llvm::Value* x, llvm::Value* square);
  llvm::Value* PowerOfTwo(llvm::Value* rounded);

  llvm::Value* Bits(llvm::Value* x);
  llvm::Value* FromBits(llvm::Value* bits);

  llvm::IRBuilder<>& builder_;
  const Target& target_;
};

}  // namespace hone
