#pragma once

#include <span>

#include "common/target/target.h"
#include "common/workload/expr.h"
#include "llvm/IR/IRBuilder.h"

namespace hone {

// Returns the LLVM type of one scalar. f16 and bf16 are carried as i16, and kBool is i1.
llvm::Type* LlvmType(llvm::LLVMContext& context, Type type);

// Emits the language's operations with exactly its semantics. The operands of a call are all
// scalars, or all vectors of one length. No operand value causes undefined behaviour. The builder
// must be at the end of a block, and may be left at the end of a later one.
class OperationEmitter {
 public:
  OperationEmitter(llvm::IRBuilder<>& builder, const Target& target)
      : builder_(builder), target_(target) {}

  // Emits any Op but kCast. `type` is the operands' type, or for kSelect that of its two choices.
  llvm::Value* Apply(Op op, Type type, std::span<llvm::Value* const> operands);

  llvm::Value* Cast(llvm::Value* value, Type from, Type to);

 private:
  llvm::IRBuilder<>& builder_;
  const Target& target_;
};

}  // namespace hone
