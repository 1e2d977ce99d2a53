#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "builder_worker/cpu/operations.h"
#include "builder_worker/tile/tile.h"
#include "llvm/IR/IRBuilder.h"

namespace hone::cpu {

// The state of a function that is being emitted: its variables, the facts known about them, and the
// addresses of its buffers.
class Frame {
 public:
  // Starts the body of `function`. Enter must be called before anything is emitted.
  Frame(const tile::TileProgram& program, const Target& target, llvm::Function& function);

  // Binds the function's arguments. `call` points to the KernelCall, and `worker` is the worker's
  // number, or null outside parallel loops.
  void Enter(llvm::Value* call, llvm::Value* worker);

  // A variable's value is `value` plus the constant `bias`. The steps of an unrolled loop differ
  // only in their bias, so they share their address arithmetic.
  struct Binding {
    llvm::Value* value;
    int64_t bias;
    int depth;  // Later bindings are deeper.
  };
  void Bind(Var var, llvm::Value* value, Range range, int64_t bias = 0);
  void Unbind(Var var) { bindings_.erase(var); }
  const std::map<Var, Binding>& bindings() const { return bindings_; }

  // These emit an index as an i64 and a condition as an i1. All their variables must be bound.
  llvm::Value* Evaluate(const Index& index);
  llvm::Value* Evaluate(const Condition& condition);

  // Returns the address of the element at `offset`, which may lie outside the buffer.
  llvm::Value* Pointer(BufferId buffer, const Index& offset);

  // Returns the address of enough zeros to load any vector from.
  llvm::Value* Zeros();

  // Tells LLVM that a load or store of `buffer` aliases no access to another buffer.
  void Tag(llvm::Instruction* access, BufferId buffer);

  // These return a slot on the stack and the pointer at byte `offset` of the KernelCall. Their code
  // goes at the function's entry, so it never runs inside a loop.
  llvm::Value* Allocate(llvm::Type* type);
  llvm::Value* CallField(size_t offset);

  llvm::BasicBlock* NewBlock();

  llvm::IRBuilder<>& builder() { return builder_; }
  OperationEmitter& operations() { return operations_; }
  Facts& facts() { return facts_; }
  llvm::Value* call() const { return call_; }
  const tile::TileProgram& program() const { return program_; }
  const Target& target() const { return target_; }
  llvm::Type* TypeOf(Type type) { return LlvmType(builder_.getContext(), type); }

 private:
  llvm::Value* Evaluate(const Index::Atom& atom);
  llvm::Value* Base(BufferId buffer);

  // Emits the terms of an index into `terms` and returns its constant part. Terms of outer loops
  // come first, so that LLVM can hoist a prefix of the sum.
  int64_t Split(const Index& index, std::vector<llvm::Value*>& terms);

  const tile::TileProgram& program_;
  const Target& target_;
  llvm::Function& function_;
  llvm::IRBuilder<> builder_;
  llvm::IRBuilder<> entry_;
  OperationEmitter operations_;
  Facts facts_;
  llvm::Value* call_ = nullptr;
  llvm::Value* worker_ = nullptr;
  std::map<Var, Binding> bindings_;
  int depth_ = 0;
  std::map<int, llvm::Value*> sizes_;
  std::map<BufferId, llvm::Value*> bases_;
  std::map<BufferId, llvm::MDNode*> tags_;
  // This caches pointers without their constant offsets. It is cleared whenever a variable is bound
  // or the basic block changes.
  std::map<std::pair<BufferId, Index>, std::pair<llvm::Value*, int64_t>> pointers_;
  const llvm::BasicBlock* pointers_block_ = nullptr;
};

}  // namespace hone::cpu
