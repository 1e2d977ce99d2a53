#include "builder_worker/cpu/frame.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>

#include "common/kernel/abi.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/Module.h"

namespace hone::cpu {

Frame::Frame(const tile::TileProgram& program, const Target& target, llvm::Function& function)
    : program_(program),
      target_(target),
      function_(function),
      builder_(NewBlock()),
      entry_(function.getContext()),
      operations_(builder_, target) {}

void Frame::Enter(llvm::Value* call, llvm::Value* worker) {
  call_ = call;
  worker_ = worker;
  llvm::BasicBlock* body = NewBlock();
  entry_.SetInsertPoint(builder_.CreateBr(body));
  builder_.SetInsertPoint(body);
}

llvm::BasicBlock* Frame::NewBlock() {
  return llvm::BasicBlock::Create(function_.getContext(), "", &function_);
}

void Frame::Bind(Var var, llvm::Value* value, Range range, int64_t bias) {
  bindings_[var] = {value, bias, ++depth_};
  facts_.SetRange(var, range);
  pointers_.clear();
}

int64_t Frame::Split(const Index& index, std::vector<llvm::Value*>& terms) {
  int64_t constant = index.constant();
  std::vector<std::pair<int, const Index::Term*>> by_depth;
  for (const Index::Term& term : index.terms()) {
    int depth = 0;
    for (const Var var : Index::Of(term).Vars()) depth = std::max(depth, bindings_.at(var).depth);
    by_depth.emplace_back(depth, &term);
  }
  std::ranges::sort(by_depth);
  for (const auto& [depth, term] : by_depth) {
    if (term->atom.kind == Index::Atom::Kind::kVar) {
      constant += term->coefficient * bindings_.at(term->atom.var).bias;
    }
    llvm::Value* atom = Evaluate(term->atom);
    terms.push_back(term->coefficient == 1
                        ? atom
                        : builder_.CreateNSWMul(atom, builder_.getInt64(term->coefficient)));
  }
  return constant;
}

llvm::Value* Frame::Evaluate(const Index& index) {
  std::vector<llvm::Value*> terms;
  const int64_t constant = Split(index, terms);
  if (constant != 0 || terms.empty()) terms.push_back(builder_.getInt64(constant));
  llvm::Value* sum = terms[0];
  for (llvm::Value* term : std::span(terms).subspan(1)) sum = builder_.CreateNSWAdd(sum, term);
  return sum;
}

llvm::Value* Frame::Evaluate(const Index::Atom& atom) {
  using Kind = Index::Atom::Kind;
  if (atom.kind == Kind::kVar) return bindings_.at(atom.var).value;
  if (atom.kind == Kind::kSize) {
    llvm::Value*& size = sizes_[atom.var];
    if (size) return size;
    llvm::Value* all = CallField(offsetof(KernelCall, sizes));
    llvm::Type* word = entry_.getInt64Ty();
    return size = entry_.CreateLoad(word, entry_.CreateConstGEP1_64(word, all, atom.var));
  }
  llvm::Value* left = Evaluate(*atom.left);
  if (atom.kind == Kind::kProduct) return builder_.CreateNSWMul(left, Evaluate(*atom.right));
  if (atom.IsExtreme()) {
    return builder_.CreateBinaryIntrinsic(
        atom.kind == Kind::kMin ? llvm::Intrinsic::smin : llvm::Intrinsic::smax, left,
        Evaluate(*atom.right));
  }
  llvm::Value* divisor = Evaluate(atom.right ? Max(*atom.right, 1) : atom.divisor);
  const bool divides = atom.kind == Kind::kDiv || atom.kind == Kind::kQuotient;
  if (facts_.RangeOf(*atom.left).low >= 0) {
    return divides ? builder_.CreateUDiv(left, divisor) : builder_.CreateURem(left, divisor);
  }
  return operations_.Apply(divides ? Op::kFloorDiv : Op::kFloorMod, Type::kI64,
                           std::array{left, divisor});
}

llvm::Value* Frame::Evaluate(const Condition& condition) {
  if (const std::optional<bool> holds = facts_.Decide(condition)) return builder_.getInt1(*holds);
  const int64_t constant = condition.slack.constant();
  return builder_.CreateICmpSGE(Evaluate(condition.slack - constant), builder_.getInt64(-constant));
}

llvm::Value* Frame::CallField(size_t offset) {
  return entry_.CreateLoad(entry_.getPtrTy(),
                           entry_.CreateConstGEP1_64(entry_.getInt8Ty(), call_, offset));
}

llvm::Value* Frame::Allocate(llvm::Type* type) { return entry_.CreateAlloca(type); }

llvm::Value* Frame::Base(BufferId buffer) {
  llvm::Value*& base = bases_[buffer];
  if (base) return base;
  const Buffer& described = program_.buffers[buffer];
  if (described.scope == BufferScope::kArgument) {
    llvm::Value* tensors = CallField(offsetof(KernelCall, tensors));
    return base = entry_.CreateLoad(
               entry_.getPtrTy(),
               entry_.CreateConstGEP1_64(entry_.getPtrTy(), tensors, described.tensor));
  }
  const tile::Allocation& allocation = program_.allocations[buffer];
  if (allocation.on_stack) {
    llvm::AllocaInst* local = entry_.CreateAlloca(
        llvm::ArrayType::get(entry_.getInt8Ty(), described.bytes() + tile::kOverreadBytes));
    local->setAlignment(llvm::Align(kKernelAlignment));
    return base = local;
  }
  base = CallField(described.scope == BufferScope::kConstant ? offsetof(KernelCall, constants)
                                                             : offsetof(KernelCall, scratch));
  llvm::Value* offset = entry_.getInt64(allocation.offset);
  if (worker_ && described.scope == BufferScope::kWorker) {
    offset = entry_.CreateAdd(entry_.CreateMul(worker_, entry_.getInt64(allocation.worker_stride)),
                              offset);
  }
  return base = entry_.CreateGEP(entry_.getInt8Ty(), base, offset);
}

llvm::Value* Frame::Pointer(BufferId buffer, const Index& offset) {
  if (std::exchange(pointers_block_, builder_.GetInsertBlock()) != builder_.GetInsertBlock()) {
    pointers_.clear();
  }
  llvm::Type* element = TypeOf(program_.buffers[buffer].type);
  const Index varying = offset - offset.constant();
  auto& [pointer, bias] = pointers_[{buffer, varying}];
  if (!pointer) {
    std::vector<llvm::Value*> terms;
    bias = Split(varying, terms);
    pointer = Base(buffer);
    for (llvm::Value* term : terms) pointer = builder_.CreateGEP(element, pointer, term);
  }
  const int64_t constant = offset.constant() + bias;
  return constant == 0 ? pointer : builder_.CreateConstGEP1_64(element, pointer, constant);
}

llvm::Value* Frame::Zeros() {
  llvm::Module& module = *function_.getParent();
  llvm::Type* type = llvm::ArrayType::get(builder_.getInt8Ty(), tile::kOverreadBytes * 2);
  auto* zeros = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal("zeros", type));
  // The zeros are not marked constant, or LLVM would turn a choice between two addresses back into
  // a branch.
  zeros->setInitializer(llvm::Constant::getNullValue(type));
  zeros->setLinkage(llvm::GlobalValue::InternalLinkage);
  zeros->setAlignment(llvm::Align(kKernelAlignment));
  return zeros;
}

void Frame::Tag(llvm::Instruction* access, BufferId buffer) {
  llvm::MDNode*& tag = tags_[buffer];
  if (!tag) {
    llvm::MDBuilder metadata(builder_.getContext());
    llvm::MDNode* type = metadata.createTBAAScalarTypeNode(std::to_string(buffer),
                                                           metadata.createTBAARoot("buffers"));
    tag = metadata.createTBAAStructTagNode(type, type, 0);
  }
  access->setMetadata(llvm::LLVMContext::MD_tbaa, tag);
}

}  // namespace hone::cpu
