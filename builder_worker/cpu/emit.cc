#include "builder_worker/cpu/emit.h"

#include <cstddef>
#include <utility>

#include "builder_worker/cpu/accumulators.h"
#include "builder_worker/cpu/frame.h"
#include "builder_worker/cpu/machine.h"
#include "builder_worker/cpu/pieces.h"
#include "builder_worker/cpu/tasks.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/kernel/abi.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/raw_ostream.h"

namespace hone::cpu {
namespace {

// The state that all the functions of one kernel share while they are emitted.
struct Unit {
  const tile::TileProgram& program;
  const Target& target;
  const Machine& machine;
  llvm::Module& module;

  // Returns a new function that takes a pointer and, if it is a `task`, a worker's number.
  llvm::Function& NewFunction(const llvm::Twine& name, bool task = false) const {
    llvm::LLVMContext& context = module.getContext();
    llvm::SmallVector<llvm::Type*, 2> parameters = {llvm::PointerType::getUnqual(context)};
    if (task) parameters.push_back(llvm::Type::getInt32Ty(context));
    llvm::Function* function = llvm::Function::Create(
        llvm::FunctionType::get(llvm::Type::getVoidTy(context), parameters, false),
        llvm::GlobalValue::InternalLinkage, name, module);
    machine.Configure(*function);
    return *function;
  }
};

// Emits tile statements as the LLVM IR of one function.
class StatementEmitter {
 public:
  StatementEmitter(const Unit& unit, llvm::Function& function)
      : unit_(unit), frame_(unit.program, unit.target, function), builder_(frame_.builder()) {}

  void EmitFunction(llvm::Value* call, const tile::Block& body) {
    frame_.Enter(call, /*worker=*/nullptr);
    Emit(body);
    builder_.CreateRetVoid();
  }

 private:
  // Emits the statements in order. Facts learned inside one statement are forgotten after it.
  void Emit(const tile::Block& block) {
    for (const tile::Statement& statement : block) {
      const Facts outside = frame_.facts();
      std::visit([&](const auto& kind) { Emit(kind); },
                 static_cast<const tile::Statement::variant&>(statement));
      frame_.facts() = outside;
    }
  }

  void Emit(const tile::For& loop) {
    const Facts& facts = frame_.facts();
    const Range trips = facts.RangeOf(loop.end - loop.begin);
    if (trips.high <= 0) return;
    const Range range{std::max(loop.range.low, facts.RangeOf(loop.begin).low),
                      std::min(loop.range.high, facts.RangeOf(loop.end).high - 1)};
    if (range.size() <= 0) return;
    const Index middle = facts.Simplify(
        loop.begin + FloorDiv(Max(loop.end - loop.begin, 0), loop.unroll) * loop.unroll);
    if (loop.unroll > 1) EmitLoop(loop, range, loop.begin, middle, loop.unroll);
    EmitLoop(loop, range, loop.unroll > 1 ? middle : loop.begin, loop.end, 1);
    frame_.Unbind(loop.var);
  }

  // Emits a loop from `begin` to `end` with `step` copies of the body in each iteration. If
  // `end - begin` is positive, it must be a multiple of `step`.
  void EmitLoop(const tile::For& loop, Range range, const Index& begin, const Index& end,
                int step) {
    const Range trips = frame_.facts().RangeOf(frame_.facts().Simplify(end - begin));
    if (trips.high <= 0) return;
    llvm::Value* first = frame_.Evaluate(begin);
    llvm::Value* limit = frame_.Evaluate(end);
    llvm::BasicBlock* before = builder_.GetInsertBlock();
    llvm::BasicBlock* body = frame_.NewBlock();
    llvm::BasicBlock* after = frame_.NewBlock();
    builder_.CreateCondBr(trips.low > 0 ? builder_.getTrue() : builder_.CreateICmpSLT(first, limit),
                          body, after);
    builder_.SetInsertPoint(body);
    llvm::PHINode* counter = builder_.CreatePHI(builder_.getInt64Ty(), 2);
    counter->addIncoming(first, before);
    for (int copy = 0; copy < step; ++copy) {
      frame_.Bind(loop.var, counter, range, copy);
      Emit(loop.body);
    }
    if (trips.high <= step) {
      builder_.CreateBr(after);
    } else {
      llvm::Value* next = builder_.CreateNSWAdd(counter, builder_.getInt64(step));
      counter->addIncoming(next, builder_.GetInsertBlock());
      builder_.CreateCondBr(builder_.CreateICmpNE(next, limit), body, after);
    }
    after->moveAfter(builder_.GetInsertBlock());
    builder_.SetInsertPoint(after);
  }

  // Emits the body as a function that each worker calls. An array on the stack passes it the
  // KernelCall, the counters for claiming tasks and the variables of the enclosing loops.
  void Emit(const tile::Parallel& parallel) {
    llvm::Function& function = unit_.NewFunction("task", /*task=*/true);
    StatementEmitter task(unit_, function);
    llvm::Type* word = builder_.getInt64Ty();
    llvm::Value* closure =
        frame_.Allocate(llvm::ArrayType::get(word, frame_.bindings().size() + 2));
    uint64_t slot = 0;
    const auto pass = [&](llvm::Value* value) {
      builder_.CreateStore(value, builder_.CreateConstGEP1_64(word, closure, slot));
      return task.builder_.CreateLoad(
          value->getType(), task.builder_.CreateConstGEP1_64(word, function.getArg(0), slot++));
    };
    llvm::Value* call = pass(frame_.call());
    llvm::Value* claims = pass(EmitClaims(frame_, parallel));
    task.frame_.facts() = frame_.facts();
    for (const auto& [var, binding] : frame_.bindings()) {
      task.frame_.Bind(var, pass(binding.value), frame_.facts().RangeOf(Index::Of(var)),
                       binding.bias);
    }
    llvm::Value* worker = task.builder_.CreateZExt(function.getArg(1), word);
    task.frame_.Enter(call, worker);
    EmitTaskLoop(task.frame_, parallel, worker, claims, [&] { task.Emit(parallel.body); });
    task.builder_.CreateRetVoid();

    llvm::Type* pointer = builder_.getPtrTy();
    builder_.CreateCall(
        llvm::FunctionType::get(builder_.getVoidTy(), {pointer, pointer, builder_.getInt32Ty()},
                                false),
        frame_.CallField(offsetof(KernelCall, parallel_for)),
        {&function, closure,
         builder_.CreateTrunc(EmitWorkers(frame_, parallel), builder_.getInt32Ty())});
  }

  void Emit(const tile::Let& let) {
    frame_.Bind(let.var, frame_.Evaluate(let.value), let.range);
    Emit(let.body);
    frame_.Unbind(let.var);
  }

  void Emit(const tile::Bind& bind) {
    const tile::Shape scalar;
    const auto no_accumulator = [](const Piece&) -> llvm::Value* { HONE_UNREACHABLE(); };
    const auto& [var, value, range] = bind.binding;
    frame_.Bind(var, PieceEmitter(frame_, scalar, no_accumulator).Evaluate(value, {}), range);
    Emit(bind.body);
    frame_.Unbind(var);
  }

  void Emit(const tile::SortRows& rows) {
    static const std::map<Type, SortKey> kKeys = {{Type::kF32, SortKey::kF32},
                                                  {Type::kF64, SortKey::kF64},
                                                  {Type::kI32, SortKey::kI32},
                                                  {Type::kI64, SortKey::kI64}};
    const Sort& sort = rows.sort;
    const std::array<llvm::Value*, 6> arguments = {
        frame_.Pointer(sort.key->id, 0),
        builder_.getInt32(static_cast<uint32_t>(kKeys.at(sort.key->type))),
        frame_.Evaluate(sort.length),
        frame_.Pointer(sort.order.buffer, sort.order.offset),
        frame_.Evaluate(sort.count),
        frame_.Pointer(*sort.work, 0)};
    llvm::SmallVector<llvm::Type*, 6> types;
    for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
    builder_.CreateCall(llvm::FunctionType::get(builder_.getVoidTy(), types, false),
                        frame_.CallField(offsetof(KernelCall, sort)), arguments);
  }

  void Emit(const tile::If& branch) {
    const Facts outside = frame_.facts();
    if (const std::optional<bool> holds = outside.Decide(branch.condition)) {
      return Emit(*holds ? branch.then : branch.otherwise);
    }
    llvm::BasicBlock* then = frame_.NewBlock();
    llvm::BasicBlock* otherwise = frame_.NewBlock();
    llvm::BasicBlock* after = frame_.NewBlock();
    builder_.CreateCondBr(frame_.Evaluate(branch.condition), then, otherwise);
    for (llvm::BasicBlock* arm : {then, otherwise}) {
      builder_.SetInsertPoint(arm);
      frame_.facts() = outside;
      frame_.facts().Assume(arm == then ? branch.condition : branch.condition.Negated());
      Emit(arm == then ? branch.then : branch.otherwise);
      builder_.CreateBr(after);
    }
    builder_.SetInsertPoint(after);
  }

  // LLVM aligns the slots of spilled vectors only if the stack was aligned beforehand.
  void ExpectSpills() {
    llvm::Function& function = *builder_.GetInsertBlock()->getParent();
    function.addFnAttr(llvm::Attribute::getWithStackAlignment(
        function.getContext(), llvm::Align(HardwareOf(unit_.target).vector_bytes)));
  }

  void Emit(const tile::Reduce& reduce) {
    if (accumulators_) ExpectSpills();
    Accumulators own(frame_, reduce);
    Accumulators* outer = std::exchange(accumulators_, &own);
    Emit(reduce.body);
    accumulators_ = outer;
  }

  void Emit(const tile::Accumulate& accumulate) { accumulators_->Add(accumulate); }
  void Emit(const tile::Subtotal& subtotal) { accumulators_->TakeSubtotal(subtotal); }

  void Emit(const tile::Write& write) {
    const auto fold = [&](const Piece& piece) { return accumulators_->Fold(write.shape, piece); };
    if (!accumulators_ && 2 * std::ssize(PieceEmitter::PiecesOf(write.shape)) >=
                              HardwareOf(unit_.target).vector_registers) {
      ExpectSpills();
    }
    PieceEmitter pieces(frame_, write.shape, fold);
    for (const Assignment& store : write.stores) pieces.Store(store, write.mask);
  }

  void Emit(const tile::Prefetch& prefetch) {
    llvm::Value* pointer = frame_.Pointer(prefetch.address.buffer, prefetch.address.offset);
    llvm::Value* for_reading = builder_.getInt32(0);
    llvm::Value* nearness = builder_.getInt32(prefetch.distant ? 2 : 3);
    llvm::Value* of_data = builder_.getInt32(1);
    builder_.CreateIntrinsic(llvm::Intrinsic::prefetch, {pointer->getType()},
                             {pointer, for_reading, nearness, of_data});
  }

  static void Emit(const tile::Sync& /*for_a_gpu*/) { HONE_UNREACHABLE(); }
  static void Emit(const tile::Fetch& /*for_a_gpu*/) { HONE_UNREACHABLE(); }

  const Unit& unit_;
  Frame frame_;
  llvm::IRBuilder<>& builder_;
  Accumulators* accumulators_ = nullptr;
};

// Emits `prepare` or `run`. Buffers of different blocks may share memory, yet LLVM is told that no
// two buffers alias, so each block becomes a function of its own.
void EmitEntry(const Unit& unit, const std::string& name, std::span<const tile::Block> blocks) {
  llvm::Function& entry = unit.NewFunction(name);
  entry.setLinkage(llvm::GlobalValue::WeakAnyLinkage);
  if (blocks.size() == 1) {
    return StatementEmitter(unit, entry).EmitFunction(entry.getArg(0), blocks[0]);
  }
  llvm::IRBuilder<> builder(llvm::BasicBlock::Create(entry.getContext(), "", &entry));
  for (const tile::Block& block : blocks) {
    llvm::Function& function = unit.NewFunction("nest");
    StatementEmitter(unit, function).EmitFunction(function.getArg(0), block);
    builder.CreateCall(&function, {entry.getArg(0)});
  }
  builder.CreateRetVoid();
}

}  // namespace

absl::StatusOr<std::string> Emit(const tile::TileProgram& program, const Target& target,
                                 const std::string& symbol, Output output) {
  HONE_ASSIGN_OR_RETURN(const Machine machine, Machine::For(target));
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = machine.NewModule(context);
  const Unit unit{program, target, machine, *module};
  EmitEntry(unit, symbol + "_prepare", program.prepare);
  EmitEntry(unit, symbol + "_run", program.run);
  const auto recurs = [](const tile::Block& block) { return !tile::UpdatedBuffers(block).empty(); };
  machine.Optimize(*module, std::ranges::any_of(program.run, recurs));
  if (output == Output::kObject) return machine.EmitObject(*module);
  if (output == Output::kAssembly) return machine.EmitAssembly(*module);
  std::string text;
  llvm::raw_string_ostream(text) << *module;
  return text;
}

}  // namespace hone::cpu
