#pragma once

#include <initializer_list>

#include "common/target/target.h"
#include "llvm/IR/IRBuilder.h"

namespace hone {

// `like` with another type of element: a vector of the same length, or a scalar.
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
  llvm::Value* Erfc(llvm::Value* x);  // This one is within 8 units.

 private:
  // Both pass a NaN on.
  llvm::Value* AtMost(llvm::Value* x, float limit);
  llvm::Value* AtLeast(llvm::Value* x, float limit);

  llvm::Value* MultiplyAdd(llvm::Value* a, llvm::Value* b, llvm::Value* c);
  llvm::Value* Polynomial(llvm::Value* x, std::initializer_list<float> ascending);
  // How far `square`, the rounded product of x with itself, lies above the exact one.
  llvm::Value* ExcessOfSquare(llvm::Value* x, llvm::Value* square);
  llvm::Value* PowerOfTwo(llvm::Value* rounded);

  llvm::Value* Bits(llvm::Value* x);
  llvm::Value* FromBits(llvm::Value* bits);

  llvm::IRBuilder<>& builder_;
  const Target& target_;
};

}  // namespace hone
