#include "builder_worker/cpu/step_pointers.h"

#include <cstdint>
#include <optional>
#include <vector>

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Transforms/Utils/Local.h"

namespace hone {
namespace {

namespace pattern = llvm::PatternMatch;

// Each pointer costs an addition in every iteration, so a loop with more addresses than this does
// better to index them all by its counter.
constexpr size_t kMostPointers = 8;

// A loop's induction variable, which starts at `first` and grows by `step` to give `next`.
struct Counter {
  llvm::PHINode* value;
  llvm::Value* first;
  llvm::Value* next;
  int64_t step;
};

// An address that is a loop-invariant pointer plus `stride` bytes times the counter.
struct Walk {
  llvm::GetElementPtrInst* address;
  int64_t stride;
};

std::optional<Counter> CounterOf(llvm::PHINode& phi, const llvm::Loop& loop) {
  llvm::Value* next = phi.getIncomingValueForBlock(loop.getLoopLatch());
  llvm::ConstantInt* step = nullptr;
  if (!phi.getType()->isIntegerTy(64) ||
      !match(next, m_Add(pattern::m_Specific(&phi), pattern::m_ConstantInt(step)))) {
    return std::nullopt;
  }
  return Counter{&phi, phi.getIncomingValueForBlock(loop.getLoopPredecessor()), next,
                 step->getSExtValue()};
}

// Returns c if `index` is the counter times a constant c, and otherwise 0.
int64_t MultipleOf(const Counter& counter, llvm::Value* index) {
  const auto itself = pattern::m_Specific(counter.value);
  llvm::ConstantInt* constant = nullptr;
  if (match(index, m_Mul(itself, pattern::m_ConstantInt(constant))))
    return constant->getSExtValue();
  if (match(index, m_Shl(itself, pattern::m_ConstantInt(constant)))) {
    return int64_t{1} << constant->getZExtValue();
  }
  return index == counter.value ? 1 : 0;
}

std::vector<Walk> WalksOf(const Counter& counter, const llvm::Loop& loop) {
  const llvm::DataLayout& layout = counter.value->getModule()->getDataLayout();
  std::vector<Walk> walks;
  for (llvm::BasicBlock* block : loop.blocks()) {
    for (llvm::Instruction& instruction : *block) {
      auto* address = llvm::dyn_cast<llvm::GetElementPtrInst>(&instruction);
      if (!address || address->getNumIndices() != 1) continue;
      const int64_t multiple = MultipleOf(counter, address->getOperand(1));
      if (multiple == 0 || !loop.isLoopInvariant(address->getPointerOperand())) continue;
      const auto element_bytes =
          static_cast<int64_t>(layout.getTypeAllocSize(address->getSourceElementType()));
      walks.push_back({address, multiple * element_bytes});
    }
  }
  return walks;
}

// Returns the comparison that ends the loop if nothing else uses the counter, and otherwise null.
llvm::ICmpInst* OnlyTest(const Counter& counter, const llvm::Loop& loop) {
  if (!counter.value->hasOneUse() || !counter.next->hasNUses(2)) return nullptr;
  const auto* branch = llvm::dyn_cast<llvm::BranchInst>(loop.getLoopLatch()->getTerminator());
  if (!branch || !branch->isConditional()) return nullptr;
  auto* test = llvm::dyn_cast<llvm::ICmpInst>(branch->getCondition());
  const bool fits = test && test->hasOneUse() && test->isEquality() &&
                    test->getOperand(0) == counter.next &&
                    loop.isLoopInvariant(test->getOperand(1));
  return fits ? test : nullptr;
}

void Step(const Counter& counter, const llvm::Loop& loop) {
  const std::vector<Walk> walks = WalksOf(counter, loop);
  if (walks.empty() || walks.size() > kMostPointers) return;
  llvm::IRBuilder<> before(loop.getLoopPredecessor()->getTerminator());
  llvm::IRBuilder<> top(counter.value);
  llvm::IRBuilder<> bottom(loop.getLoopLatch()->getTerminator());
  for (const auto& [address, stride] : walks) {
    const auto at = [&, base = address->getPointerOperand(), bytes = stride](llvm::Value* count) {
      return before.CreatePtrAdd(base, before.CreateMul(count, before.getInt64(bytes)));
    };
    llvm::PHINode* pointer = top.CreatePHI(top.getPtrTy(), 2);
    llvm::Value* next = bottom.CreatePtrAdd(pointer, bottom.getInt64(counter.step * stride));
    pointer->addIncoming(at(counter.first), loop.getLoopPredecessor());
    pointer->addIncoming(next, loop.getLoopLatch());
    llvm::Value* index = address->getOperand(1);
    address->replaceAllUsesWith(pointer);
    address->eraseFromParent();
    llvm::RecursivelyDeleteTriviallyDeadInstructions(index);
    if (llvm::ICmpInst* test = OnlyTest(counter, loop)) {
      test->replaceAllUsesWith(
          bottom.CreateICmp(test->getPredicate(), next, at(test->getOperand(1))));
      test->eraseFromParent();
      llvm::RecursivelyDeleteDeadPHINode(counter.value);
    }
  }
}

}  // namespace

void StepPointers(llvm::Function& function) {
  const llvm::DominatorTree dominators(function);
  const llvm::LoopInfo loops(dominators);
  for (const llvm::Loop* loop : loops.getLoopsInPreorder()) {
    if (!loop->isInnermost() || !loop->getLoopPredecessor() || !loop->getLoopLatch() ||
        !loop->getHeader()->hasNPredecessors(2)) {
      continue;
    }
    std::vector<Counter> counters;
    for (llvm::PHINode& phi : loop->getHeader()->phis()) {
      if (const std::optional<Counter> counter = CounterOf(phi, *loop))
        counters.push_back(*counter);
    }
    for (const Counter& counter : counters) Step(counter, *loop);
  }
}

}  // namespace hone
