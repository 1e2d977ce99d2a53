#include "builder_worker/link/entry_points.h"

#include <algorithm>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "builder_worker/cpu/machine.h"
#include "builder_worker/runtime/library.h"
#include "common/base/status.h"
#include "common/target/x86.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

namespace hone {
namespace {

using llvm::Constant;
using Constants = std::vector<Constant*>;

// Writes a program's LibraryTable, field by field, and the functions that hand it to the runtime.
class EntryWriter {
 public:
  EntryWriter(const Program& program, const std::string& name, llvm::Module& module)
      : program_(program),
        name_(name),
        memory_(PlanMemory(program)),
        module_(module),
        builder_(module.getContext()),
        pointer_(builder_.getPtrTy()) {}

  void Write() {
    llvm::Function* error = WriteError();
    Constant* table =
        Global(Record({error, Word(program_.target.threads), Word(memory_.constant_bytes),
                       Word(memory_.arena_bytes), Features(), Calls(), NullComplaints(constants_),
                       NullComplaints(arguments_)}));
    llvm::Type* status = builder_.getInt32Ty();

    llvm::Function* function = Begin("_create_from", pointer_, 1);
    builder_.CreateRet(Call("HoneV1Create", pointer_, {table, function->getArg(0)}));

    function = Begin("_create", pointer_, constants_.size());
    builder_.CreateRet(Call("HoneV1Create", pointer_, {table, ArrayOfArguments(*function, 0)}));

    function = Begin("_run_with", status, 2);
    builder_.CreateRet(
        Call("HoneV1Run", status, {table, function->getArg(0), function->getArg(1)}));

    function = Begin("_run", status, 1 + arguments_.size());
    builder_.CreateRet(
        Call("HoneV1Run", status, {table, function->getArg(0), ArrayOfArguments(*function, 1)}));

    function = Begin("_destroy", builder_.getVoidTy(), 1);
    Call("HoneV1Destroy", builder_.getVoidTy(), {function->getArg(0)});
    builder_.CreateRetVoid();
  }

 private:
  // Returns the function that gives the address of this thread's message.
  llvm::Function* WriteError() {
    auto* message = new llvm::GlobalVariable(module_, pointer_, /*isConstant=*/false,
                                             llvm::GlobalValue::InternalLinkage, Text(""), "error",
                                             nullptr, llvm::GlobalValue::GeneralDynamicTLSModel);
    Begin("_error", pointer_, 0);
    builder_.CreateRet(builder_.CreateLoad(pointer_, builder_.CreateThreadLocalAddress(message)));

    llvm::Function* address = Begin("_error_address", pointer_, 0);
    address->setLinkage(llvm::GlobalValue::InternalLinkage);
    builder_.CreateRet(builder_.CreateThreadLocalAddress(message));
    return address;
  }

  Constant* Features() {
    Constants features;
    for (const CpuFeature& feature : CpuFeatures()) {
      if (!program_.target.Has(feature.name)) continue;
      features.push_back(
          Record({Word(feature.leaf), Word(feature.subleaf), Word(static_cast<int>(feature.word)),
                  Word(feature.bit), Word(feature.saved_state),
                  Text(absl::StrCat("lib", name_, " was built for ", program_.target.model,
                                    " and needs ", std::string(feature.name),
                                    ", which this CPU lacks; build it again for this machine"))}));
    }
    return List(features);
  }

  Constant* Calls() {
    Constants calls;
    for (size_t step = 0; step < program_.calls.size(); ++step) {
      const Program::Call& call = program_.calls[step];
      Constants bindings;
      for (const std::optional<TensorId>& id : call.tensors) {
        const TableBinding binding = id ? Bind(*id) : TableBinding{};
        bindings.push_back(
            Record({Word(static_cast<int64_t>(binding.place)), Word(binding.position)}));
      }
      calls.push_back(Record({Import(call.kernel.symbol + "_prepare", builder_.getVoidTy(), 1),
                              Import(call.kernel.symbol + "_run", builder_.getVoidTy(), 1),
                              Word(memory_.constant_offsets[step]),
                              Word(memory_.scratch_offsets[step]), List(bindings)}));
    }
    return List(calls);
  }

  TableBinding Bind(TensorId id) const {
    const Role role = program_.tensors[id].role;
    if (role == Role::kIntermediate)
      return {TableBinding::Place::kArena, memory_.tensor_offsets[id]};
    const bool constant = role == Role::kConst;
    const std::vector<TensorId>& given = constant ? constants_ : arguments_;
    return {constant ? TableBinding::Place::kConstant : TableBinding::Place::kArgument,
            std::ranges::find(given, id) - given.begin()};
  }

  Constant* NullComplaints(std::span<const TensorId> ids) {
    Constants complaints;
    for (const TensorId id : ids) {
      complaints.push_back(Text("the pointer to '" + program_.tensors[id].name + "' is null"));
    }
    return List(complaints);
  }

  Constant* Word(int64_t value) { return builder_.getInt64(value); }
  Constant* Record(const Constants& fields) {
    return llvm::ConstantStruct::getAnon(module_.getContext(), fields);
  }
  Constant* Global(Constant* value) {
    return new llvm::GlobalVariable(module_, value->getType(), /*isConstant=*/true,
                                    llvm::GlobalValue::PrivateLinkage, value);
  }
  Constant* Text(const std::string& text) {
    return Global(llvm::ConstantDataArray::getString(module_.getContext(), text));
  }
  Constant* List(const Constants& items) {
    return Record({Global(Record(items)), Word(std::ssize(items))});
  }

  // All parameters are pointers.
  llvm::Function* Declare(const std::string& symbol, llvm::Type* result, size_t parameters) {
    auto* type = llvm::FunctionType::get(result, std::vector(parameters, pointer_), false);
    return llvm::cast<llvm::Function>(module_.getOrInsertFunction(symbol, type).getCallee());
  }

  llvm::Function* Import(const std::string& symbol, llvm::Type* result, size_t parameters) {
    llvm::Function* function = Declare(symbol, result, parameters);
    function->setVisibility(llvm::GlobalValue::HiddenVisibility);
    return function;
  }

  llvm::Function* Begin(const char* suffix, llvm::Type* result, size_t parameters) {
    llvm::Function* function = Declare(name_ + suffix, result, parameters);
    function->setUWTableKind(llvm::UWTableKind::Async);
    builder_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "", function));
    return function;
  }

  llvm::Value* Call(const char* symbol, llvm::Type* result,
                    llvm::ArrayRef<llvm::Value*> arguments) {
    return builder_.CreateCall(Import(symbol, result, arguments.size()), arguments);
  }

  llvm::Value* ArrayOfArguments(llvm::Function& function, unsigned first) {
    llvm::Value* array =
        builder_.CreateAlloca(llvm::ArrayType::get(pointer_, function.arg_size() - first));
    for (unsigned i = first; i < function.arg_size(); ++i) {
      builder_.CreateStore(function.getArg(i),
                           builder_.CreateConstGEP1_32(pointer_, array, i - first));
    }
    return array;
  }

  const Program& program_;
  const std::string& name_;
  const MemoryPlan memory_;
  const std::vector<TensorId> constants_ = program_.Constants();
  const std::vector<TensorId> arguments_ = program_.Arguments();
  llvm::Module& module_;
  llvm::IRBuilder<> builder_;
  llvm::Type* pointer_;
};

}  // namespace

absl::StatusOr<std::string> CompileEntryPoints(const Program& program, const std::string& name) {
  HONE_ASSIGN_OR_RETURN(const Machine machine, Machine::For(Target{}));
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = machine.NewModule(context);
  EntryWriter(program, name, *module).Write();
  machine.Optimize(*module);
  return machine.EmitObject(*module);
}

}  // namespace hone
