#include "builder_worker/cpu/tasks.h"

#include <algorithm>

#include "common/base/arithmetic.h"

namespace hone::cpu {
namespace {

// Each worker owns a run of tasks, and each run has a counter on its own pair of cache lines. The
// counter's low half counts the owner's claims, made from the front of the run, and its high half
// other workers' claims, made from the back. So a task seldom changes cores between calls.
constexpr int64_t kCounterWords = 16;
constexpr int64_t kHalfBits = 32;
constexpr int64_t kMaxClaims = int64_t{1} << 30;

// A worker takes over tasks from at most this many others, since reading each of their counters is
// a cache miss.
constexpr int kMaxHelped = 3;

}  // namespace

llvm::Value* EmitClaims(Frame& frame, const tile::Parallel& parallel) {
  llvm::IRBuilder<>& builder = frame.builder();
  if (parallel.grain == 0) return llvm::ConstantPointerNull::get(builder.getPtrTy());
  llvm::Type* word = builder.getInt64Ty();
  llvm::Value* space =
      frame.Allocate(llvm::ArrayType::get(word, kCounterWords * (parallel.workers + 1)));
  llvm::Value* claims = builder.CreateConstGEP1_64(word, space, kCounterWords);
  for (int worker = 0; worker < parallel.workers; ++worker) {
    builder.CreateStore(builder.getInt64(0),
                        builder.CreateConstGEP1_64(word, claims, worker * kCounterWords));
  }
  return claims;
}

llvm::Value* EmitWorkers(Frame& frame, const tile::Parallel& parallel) {
  return frame.Evaluate(Min(parallel.tasks, parallel.workers));
}

void EmitTaskLoop(Frame& frame, const tile::Parallel& parallel, llvm::Value* worker,
                  llvm::Value* claims, absl::FunctionRef<void()> emit_task) {
  llvm::IRBuilder<>& b = frame.builder();
  llvm::Type* word = b.getInt64Ty();
  const auto number = [&](int64_t value) { return b.getInt64(value); };
  llvm::Value* tasks = frame.Evaluate(parallel.tasks);
  llvm::Value* workers = EmitWorkers(frame, parallel);
  const int64_t most = frame.facts().RangeOf(parallel.tasks).high;
  const auto start_of = [&](llvm::Value* owner) {
    return b.CreateUDiv(b.CreateMul(owner, tasks), workers);
  };
  const auto end_of = [&](llvm::Value* owner) { return start_of(b.CreateAdd(owner, number(1))); };
  llvm::Value* previous = frame.Allocate(word);
  b.CreateStore(number(-1), previous);
  // Emits a loop over the tasks from `begin` up to `end`, of which there must be at least one.
  const auto emit_run = [&](llvm::Value* begin, llvm::Value* end, llvm::BasicBlock* after) {
    llvm::BasicBlock* before = b.GetInsertBlock();
    llvm::BasicBlock* body = frame.NewBlock();
    b.CreateBr(body);
    b.SetInsertPoint(body);
    llvm::PHINode* task = b.CreatePHI(word, 2);
    task->addIncoming(begin, before);
    frame.Bind(parallel.previous, b.CreateLoad(word, previous), {-1, most - 1});
    frame.Bind(parallel.task, task, {0, most - 1});
    emit_task();
    b.CreateStore(task, previous);
    llvm::Value* next = b.CreateNSWAdd(task, number(1));
    task->addIncoming(next, b.GetInsertBlock());
    b.CreateCondBr(b.CreateICmpNE(next, end), body, after);
  };
  llvm::BasicBlock* done = frame.NewBlock();
  if (parallel.grain == 0) {
    llvm::Value* begin = start_of(worker);
    emit_run(begin, end_of(worker), done);
    return b.SetInsertPoint(done);
  }

  llvm::Value* grain = number(std::clamp(parallel.grain, CeilDiv(most, kMaxClaims), most));
  llvm::Value* distance_slot = frame.Allocate(word);
  b.CreateStore(number(0), distance_slot);
  llvm::BasicBlock* claim = frame.NewBlock();
  llvm::BasicBlock* claimed = frame.NewBlock();
  llvm::BasicBlock* used_up = frame.NewBlock();
  b.CreateBr(claim);

  b.SetInsertPoint(claim);
  llvm::Value* distance = b.CreateLoad(word, distance_slot);
  llvm::Value* own = b.CreateIsNull(distance);
  llvm::Value* owner = b.CreateURem(b.CreateAdd(worker, distance), workers);
  llvm::Value* first = start_of(owner);
  llvm::Value* last = end_of(owner);
  llvm::Value* count =
      b.CreateUDiv(b.CreateAdd(b.CreateSub(last, first), b.CreateSub(grain, number(1))), grain);
  llvm::Value* counter =
      b.CreateAtomicRMW(llvm::AtomicRMWInst::Add,
                        b.CreateGEP(word, claims, b.CreateMul(owner, number(kCounterWords))),
                        b.CreateSelect(own, number(1), number(int64_t{1} << kHalfBits)),
                        llvm::Align(8), llvm::AtomicOrdering::Monotonic);
  llvm::Value* from_front = b.CreateAnd(counter, (int64_t{1} << kHalfBits) - 1);
  llvm::Value* from_back = b.CreateLShr(counter, kHalfBits);
  b.CreateCondBr(b.CreateICmpULT(b.CreateAdd(from_front, from_back), count), claimed, used_up);

  b.SetInsertPoint(used_up);
  b.CreateStore(b.CreateAdd(distance, number(1)), distance_slot);
  b.CreateCondBr(b.CreateICmpULT(distance, number(std::min(parallel.workers - 1, kMaxHelped))),
                 claim, done);

  b.SetInsertPoint(claimed);
  llvm::Value* position =
      b.CreateSelect(own, from_front, b.CreateSub(b.CreateSub(count, number(1)), from_back));
  llvm::Value* begin = b.CreateAdd(first, b.CreateMul(position, grain));
  emit_run(begin, b.CreateBinaryIntrinsic(llvm::Intrinsic::umin, b.CreateAdd(begin, grain), last),
           claim);
  b.SetInsertPoint(done);
}

}  // namespace hone::cpu
