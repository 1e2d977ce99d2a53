#include "builder_worker/link/joined_kernel.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "builder_worker/cpu/machine.h"
#include "builder_worker/link/link.h"
#include "common/base/status.h"
#include "common/kernel/abi.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

namespace hone {
namespace {

constexpr const char* kJoinedSymbol = "hone_program";

// Writes the KernelFunction with this suffix, which calls that of each kernel in turn.
void WriteJoinedFunction(const Program& program, const MemoryPlan& memory,
                         const std::string& suffix, llvm::Module& module) {
  llvm::IRBuilder<> builder(module.getContext());
  llvm::Type* pointer = builder.getPtrTy();
  auto* type = llvm::FunctionType::get(builder.getVoidTy(), {pointer}, false);
  auto* function =
      llvm::Function::Create(type, llvm::Function::ExternalLinkage, kJoinedSymbol + suffix, module);
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", function));
  const auto at = [&](llvm::Value* base, int64_t bytes) {
    return builder.CreateConstGEP1_64(builder.getInt8Ty(), base, bytes);
  };
  const auto load = [&](llvm::Value* base, int64_t bytes) {
    return builder.CreateLoad(pointer, at(base, bytes));
  };
  const auto allocate = [&](size_t bytes) {
    return builder.CreateAlloca(llvm::ArrayType::get(pointer, bytes / sizeof(void*)));
  };
  size_t most_tensors = 0;
  for (const Program::Call& call : program.calls) {
    most_tensors = std::max(most_tensors, call.tensors.size());
  }
  llvm::Value* inner = allocate(sizeof(KernelCall));
  llvm::Value* tensors = allocate(most_tensors * sizeof(void*));
  llvm::Value* sizes = allocate(program.sizes.size() * sizeof(int64_t));
  llvm::Value* outer = function->getArg(0);
  llvm::Value* arguments = load(outer, offsetof(KernelCall, tensors));
  llvm::Value* constants = load(outer, offsetof(KernelCall, constants));
  llvm::Value* scratch = load(outer, offsetof(KernelCall, scratch));
  builder.CreateMemCpy(inner, {}, outer, {}, sizeof(KernelCall));
  builder.CreateStore(tensors, at(inner, offsetof(KernelCall, tensors)));
  builder.CreateStore(sizes, at(inner, offsetof(KernelCall, sizes)));

  for (size_t step = 0; step < program.calls.size(); ++step) {
    const Program::Call& call = program.calls[step];
    for (size_t i = 0; i < call.tensors.size(); ++i) {
      if (!call.tensors[i]) continue;
      const std::optional<int64_t> offset = memory.tensor_offsets[*call.tensors[i]];
      builder.CreateStore(
          offset ? at(scratch, *offset) : load(arguments, *call.tensors[i] * sizeof(void*)),
          at(tensors, i * sizeof(void*)));
    }
    for (size_t i = 0; i < call.sizes.size() && suffix == "_run"; ++i) {
      llvm::Value* all = load(outer, offsetof(KernelCall, sizes));
      builder.CreateStore(load(all, call.sizes[i] * sizeof(int64_t)),
                          at(sizes, i * sizeof(int64_t)));
    }
    builder.CreateStore(at(constants, memory.constant_offsets[step]),
                        at(inner, offsetof(KernelCall, constants)));
    builder.CreateStore(at(scratch, memory.scratch_offsets[step]),
                        at(inner, offsetof(KernelCall, scratch)));
    builder.CreateCall(
        module.getOrInsertFunction(program.KernelOf(call).object.symbol + suffix, type), {inner});
  }
  builder.CreateRetVoid();
}

}  // namespace

absl::StatusOr<KernelObject> JoinCpuKernels(const Program& program) {
  const MemoryPlan memory = PlanMemory(program, Device::kCpu);
  HONE_ASSIGN_OR_RETURN(const Machine machine, Machine::For(Target{}));
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = machine.NewModule(context);
  WriteJoinedFunction(program, memory, "_prepare", *module);
  WriteJoinedFunction(program, memory, "_run", *module);
  const std::string calls = machine.EmitObject(*module);

  std::vector<std::string_view> objects = {calls};
  for (const Program::Kernel& kernel : program.kernels) objects.emplace_back(kernel.object.code);
  HONE_ASSIGN_OR_RETURN(std::string shared_object, LinkSharedObject(objects));
  return KernelObject{.symbol = kJoinedSymbol,
                      .code = std::move(shared_object),
                      .constant_bytes = memory.constant_bytes,
                      .scratch_bytes = memory.arena_bytes};
}

}  // namespace hone
