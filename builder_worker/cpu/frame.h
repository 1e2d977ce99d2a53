#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "builder_worker/cpu/operations.h"
#include "builder_worker/tile/tile.h"
#include "llvm/IR/IRBuilder.h"

namespace hone::cpu {

// A function that is being emitted: its variables, what is known of them, and its buffers.
class Frame {
 public:
  // Starts the body of `function`. `call` points to the KernelCall; Enter must follow.
  Frame(const tile::TileProgram& program, const Target& target, llvm::Function& function);

  // `worker` is null outside parallel loops.
  void Enter(llvm::Value* call, llvm::Value* worker);

  // A variable is `value` plus `bias`, so that the steps of an unrolled loop share their addresses.
  struct Binding {
    llvm::Value* value;
    int64_t bias;
    int depth;  // Later bindings are deeper.
  };
  void Bind(Var var, llvm::Value* value, Range range, int64_t bias = 0);
  void Unbind(Var var) { bindings_.erase(var); }
  const std::map<Var, Binding>& bindings() const { return bindings_; }

  // An index of bound variables, as an i64, and a condition on them, as an i1.
  llvm::Value* Evaluate(const Index& index);
  llvm::Value* Evaluate(const Condition& condition);

  // The address of an element, which need not be in range.
  llvm::Value* Pointer(BufferId buffer, const Index& offset);

  // The address of enough zeros for any vector.
  llvm::Value* Zeros();

  // Tells LLVM that a load or store touches nothing of another buffer.
  void Tag(llvm::Instruction* access, BufferId buffer);

  // Space on the stack, and a field of the KernelCall, made once at the function's entry.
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

  // The terms of an index, outermost first so that LLVM can hoist a prefix, and its constant.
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
  std::map<BufferId, llvm::Value*> bases_;
  std::map<BufferId, llvm::MDNode*> tags_;
  // Pointers with no constant offset, good while the block and the bindings stay the same.
  std::map<std::pair<BufferId, Index>, std::pair<llvm::Value*, int64_t>> pointers_;
  const llvm::BasicBlock* pointers_block_ = nullptr;
};

}  // namespace hone::cpu
