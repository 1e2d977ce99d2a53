#include "tests/builder_worker/operations/harness.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include "builder_worker/cpu/machine.h"
#include "builder_worker/cpu/operations.h"
#include "builder_worker/link/link.h"
#include "llvm/IR/Module.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

llvm::Type* Lanes(llvm::Type* element, int lanes) {
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

void EmitCase(const Case& c, const Setting& setting, llvm::Function& function) {
  llvm::LLVMContext& context = function.getContext();
  llvm::IRBuilder<> builder(llvm::BasicBlock::Create(context, "", &function));
  Target target = setting.target;
  if (setting.emulate_scalef) target.features.insert("avx512f");
  OperationEmitter emitter(builder, target);
  llvm::Type* type = Lanes(LlvmType(context, c.from), setting.lanes);
  std::vector<llvm::Value*> operands = {
      builder.CreateAlignedLoad(type, function.getArg(0), llvm::Align(1))};
  if (c.folded) operands[0] = llvm::ConstantFP::get(type, c.folded->real);
  if (c.constant) {
    operands.push_back(IsFloat(c.from) ? llvm::ConstantFP::get(type, c.constant->real)
                                       : llvm::ConstantInt::get(type, c.constant->integer));
  } else if (!IsUnary(c.op)) {
    operands.push_back(builder.CreateAlignedLoad(type, function.getArg(1), llvm::Align(1)));
  }
  llvm::Value* result = c.op == Op::kCast ? emitter.Cast(operands[0], c.from, c.to)
                                          : emitter.Apply(c.op, c.from, operands);
  if (IsComparison(c.op)) result = emitter.Cast(result, Type::kBool, c.to);
  builder.CreateAlignedStore(result, function.getArg(2), llvm::Align(1));
  builder.CreateRetVoid();
}

void EmulateScalef(llvm::Module& module) {
  llvm::Function* scalef = module.getFunction("llvm.x86.avx512.mask.scalef.ps.512");
  while (scalef != nullptr && !scalef->use_empty()) {
    auto* call = llvm::cast<llvm::CallInst>(scalef->user_back());
    llvm::IRBuilder<> builder(call);
    llvm::Type* integers = Lanes(builder.getInt32Ty(), 16);
    llvm::Value* n = builder.CreateIntrinsic(llvm::Intrinsic::fptosi_sat,
                                             {integers, call->getType()}, {call->getArgOperand(1)});
    call->replaceAllUsesWith(builder.CreateSelect(
        builder.CreateBitCast(call->getArgOperand(3), Lanes(builder.getInt1Ty(), 16)),
        builder.CreateLdexp(call->getArgOperand(0), n), call->getArgOperand(2)));
    call->eraseFromParent();
  }
}

std::unique_ptr<llvm::Module> Emit(const std::vector<Case>& cases, const Setting& setting,
                                   const Machine& machine, llvm::LLVMContext& context) {
  std::unique_ptr<llvm::Module> module = machine.NewModule(context);
  llvm::Type* pointer = llvm::PointerType::get(context, 0);
  auto* type =
      llvm::FunctionType::get(llvm::Type::getVoidTy(context), {pointer, pointer, pointer}, false);
  for (size_t i = 0; i < cases.size(); ++i) {
    auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage,
                                            "case" + std::to_string(i), *module);
    machine.Configure(*function);
    EmitCase(cases[i], setting, *function);
  }
  if (setting.emulate_scalef) EmulateScalef(*module);
  machine.Optimize(*module);
  return module;
}

}  // namespace

bool IsUnary(Op op) {
  return op == Op::kNot || (op >= Op::kNegate && op != Op::kPow && op != Op::kFmod);
}

void Compile(std::vector<Case>& cases, const Setting& setting) {
  llvm::LLVMContext context;
  const Machine machine = Must(Machine::For(setting.target));
  const std::string object = machine.EmitObject(*Emit(cases, setting, machine, context));
  const std::string_view objects[] = {object};
  const std::string shared = Must(LinkSharedObject(objects));
  const int file = memfd_create("cases", 0);  // Stays open, so that its path is never used again.
  HONE_CHECK(write(file, shared.data(), shared.size()) == std::ssize(shared));
  void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (library == nullptr) CheckFailed(__FILE__, __LINE__, dlerror());
  for (size_t i = 0; i < cases.size(); ++i) {
    cases[i].function = reinterpret_cast<decltype(Case::function)>(
        dlsym(library, ("case" + std::to_string(i)).c_str()));
  }
}

std::string AssemblyOf(const std::vector<Case>& cases, const Setting& setting) {
  llvm::LLVMContext context;
  const Machine machine = Must(Machine::For(setting.target));
  return machine.EmitAssembly(*Emit(cases, setting, machine, context));
}

}  // namespace hone
