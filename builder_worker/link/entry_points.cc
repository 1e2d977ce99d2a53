#include "builder_worker/link/entry_points.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "builder_worker/cpu/machine.h"
#include "builder_worker/runtime/library.h"
#include "common/base/status.h"
#include "common/index/products.h"
#include "common/kernel/weights.h"
#include "common/target/x86.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/sizes.h"
#include "common/workload/state.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

namespace hone {
namespace {

using llvm::Constant;
using Constants = std::vector<Constant*>;
using Place = TableBinding::Place;
using Types = std::vector<llvm::Type*>;

// Writes a program's LibraryTable, field by field, and the functions that hand it to the runtime.
class EntryWriter {
 public:
  EntryWriter(const Program& program, const std::string& name, llvm::Module& module)
      : program_(program),
        name_(name),
        module_(module),
        builder_(module.getContext()),
        pointer_(builder_.getPtrTy()) {
    for (const std::vector<TensorId>* ids : {&constants_, &arguments_}) {
      for (int64_t i = 0; i < std::ssize(*ids); ++i) positions_[(*ids)[i]] = i;
    }
  }

  void Write() {
    Constant* table = Table();
    Constant* null = Null();
    llvm::Type* status = builder_.getInt32Ty();
    const size_t streams = program_.TakesDevicePointers() ? 1 : 0;
    const auto stream_of = [&](llvm::Function& function) -> llvm::Value* {
      if (streams == 0) return null;
      return function.getArg(function.arg_size() - 1);
    };

    llvm::Function* function = Begin("_create_from", pointer_, Pointers(1));
    Return("HoneV5Create", {table, function->getArg(0)});

    if (program_.weights_key) {
      function = Begin("_create", pointer_, Pointers(1));
      Return("HoneV5CreateFromFile", {table, function->getArg(0)});
    } else {
      function = Begin("_create", pointer_, Pointers(constants_.size()));
      Return("HoneV5Create", {table, ArrayOfArguments(*function, 0)});
    }

    // With sizes, each function that runs takes them after the handle.
    const auto size_count = static_cast<unsigned>(CallersSizes(program_.sizes).size());
    const unsigned sized = size_count > 0 ? 1 : 0;
    const auto sizes_of = [&](llvm::Function& of) -> llvm::Value* {
      if (sized == 0) return null;
      return of.getArg(1);
    };
    function = Begin("_run_with", status, Pointers(2 + sized + streams));
    Return("HoneV5Run", {table, function->getArg(0), sizes_of(*function),
                         function->getArg(1 + sized), stream_of(*function)});

    Types parameters = Pointers(1 + arguments_.size() + streams);
    parameters.insert(parameters.begin() + 1, size_count, builder_.getInt64Ty());
    function = Begin("_run", status, parameters);
    llvm::Value* all = ArrayOfArguments(*function, 1);
    Return("HoneV5Run",
           {table, function->getArg(0), all, builder_.CreateConstGEP1_32(pointer_, all, size_count),
            stream_of(*function)});

    if (!GivenSizes(program_.sizes).empty()) {
      function = Begin("_shape", status, {pointer_, status, pointer_});
      Return("HoneV5Shape", {table, function->getArg(0), function->getArg(1), function->getArg(2)});
      function = Begin("_find_sizes", status, Pointers(2));
      Return("HoneV5FindSizes", {table, function->getArg(0), function->getArg(1)});
    }

    if (HasState(program_.sizes)) {
      function = Begin("_reset", status, Pointers(1));
      Return("HoneV5Truncate", {table, function->getArg(0), Word(0)});
      function = Begin("_truncate", status, {pointer_, builder_.getInt64Ty()});
      Return("HoneV5Truncate", {table, function->getArg(0), function->getArg(1)});
      function = Begin("_length", builder_.getInt64Ty(), Pointers(1));
      Return("HoneV5Length", {table, function->getArg(0)});
    }

    if (GivenSizes(program_.sizes).size() < program_.sizes.size()) {
      function = Begin("_last_shape", status, {pointer_, status, pointer_});
      Return("HoneV5LastShape",
             {table, function->getArg(0), function->getArg(1), function->getArg(2)});
    }

    if (program_.TakesDevicePointers() && !program_.index_checks.empty()) {
      function = Begin("_check_indices", status, Pointers(2));
      Return("HoneV5CheckIndices", {table, function->getArg(0), function->getArg(1)});
    }

    function = Begin("_run_on_host", status, Pointers(2 + sized));
    Return("HoneV5RunOnHost",
           {table, function->getArg(0), sizes_of(*function), function->getArg(1 + sized), null});

    function = Begin("_time_layers", status, Pointers(3 + sized));
    Return("HoneV5RunOnHost", {table, function->getArg(0), sizes_of(*function),
                               function->getArg(1 + sized), function->getArg(2 + sized)});

    Begin("_layer_count", status, {});
    builder_.CreateRet(builder_.getInt32(program_.calls.size()));

    function = Begin("_layer_name", pointer_, {status});
    Return("HoneV5LayerName", {table, function->getArg(0)});

    Begin("_description", pointer_, {});
    builder_.CreateRet(Text(program_.description));

    function = Begin("_destroy", builder_.getVoidTy(), Pointers(1));
    Return("HoneV5Destroy", {function->getArg(0)});
  }

 private:
  Constant* Table() {
    int threads = 1;
    for (const Program::Kernel& kernel : program_.kernels) {
      threads = std::max(threads, kernel.target.threads);
    }
    int64_t file_bytes = sizeof(WeightsHeader);
    Constants constants;
    for (const TensorId id : constants_) {
      const Tensor& tensor = program_.tensors[id];
      constants.push_back(Describe(tensor, file_bytes));
      file_bytes += int64_t{sizeof(WeightsChecksum)} + tensor.bytes();
    }
    Constants arguments;
    for (const TensorId id : arguments_) arguments.push_back(Describe(program_.tensors[id], 0));
    Constants sizes;
    Constants decisions;
    for (const Size& size : program_.sizes) {
      Constant* range = Record({Text(size.name), Word(size.low), Word(size.high)});
      if (const std::optional<TensorId> id = size.decided_by) {
        decisions.push_back(Record({range, BindWhereWritten(*id), Word(*writers_[*id])}));
      } else {
        sizes.push_back(range);
      }
    }
    Constants size_checks;
    for (const auto& [left, right, node] : program_.size_checks) {
      size_checks.push_back(Record({Formula(left), Formula(right), Text(node),
                                    Word(std::max(DecidingCall(left), DecidingCall(right)))}));
    }
    Constants checks;
    int last_check_call = -1;
    for (const auto& [id, lowest, extent, node, need] : program_.index_checks) {
      checks.push_back(
          Record({BindWhereWritten(id), Formula(lowest), Formula(extent), Text(node), Text(need)}));
      last_check_call =
          std::max({last_check_call, *writers_[id], DecidingCall(lowest), DecidingCall(extent)});
    }
    const auto is_input = [&](TensorId id) { return program_.tensors[id].role == Role::kInput; };
    return Global(Record({WriteError(),
                          Text(name_),
                          Word(threads),
                          Word(program_.TakesDevicePointers() ? 1 : 0),
                          Memory(host_),
                          Gpu(),
                          Features(),
                          Kernels(),
                          Calls(),
                          PrepareOrder(),
                          List(constants),
                          List(arguments),
                          Word(std::ranges::count_if(arguments_, is_input)),
                          Text(program_.weights_key.value_or("")),
                          Word(file_bytes),
                          List(checks),
                          Word(last_check_call),
                          List(sizes),
                          List(size_checks),
                          List(decisions),
                          State()}));
  }

  Constant* State() {
    if (program_.appends.empty())
      return Record(Constants(sizeof(TableState) / sizeof(int64_t), Word(0)));
    Workload states;
    for (const Append& append : program_.appends)
      states.tensors.push_back(program_.tensors[append.state]);
    Constants row_sizes;
    for (const int size : UsedSizes(states)) {
      if (!program_.sizes[size].is_state_length) row_sizes.push_back(Word(size));
    }
    return Record({Formula(program_.tensors[program_.appends[0].rows].Length(0)), List(row_sizes),
                   Word(host_.states_offset)});
  }

  // Returns the call after which all of a length's sizes are known, or -1 if the caller gives them.
  int DecidingCall(const Index& length) const {
    int call = -1;
    for (const int size : DecidedSizesIn(length, program_.sizes)) {
      call = std::max(call, *writers_[*program_.sizes[size].decided_by]);
    }
    return call;
  }

  Constant* Shape(const Tensor& tensor) {
    Constants shape;
    for (const Axis& axis : tensor.Axes()) shape.push_back(Formula(axis.Length()));
    return List(shape);
  }

  Constant* Describe(const Tensor& tensor, int64_t file_offset) {
    return Record({Text(tensor.name), Word(tensor.bytes()), Word(file_offset),
                   Word(SizeOf(tensor.type)), Shape(WithRoom(tensor, program_.sizes)),
                   Text(ShapeText(tensor, program_.sizes)), Word(tensor.is_given()),
                   Shape(tensor)});
  }

  Constant* Formula(const Index& index) {
    Constants steps;
    for (const auto& [kind, number] : FormulaOf(index)) {
      steps.push_back(Record({Word(static_cast<int64_t>(kind)), Word(number)}));
    }
    return List(steps);
  }

  // Returns the function that gives this thread's ErrorMessage, whose address is that of its text.
  llvm::Function* WriteError() {
    llvm::Type* type = llvm::ArrayType::get(builder_.getInt8Ty(), sizeof(ErrorMessage));
    auto* message = new llvm::GlobalVariable(
        module_, type, /*isConstant=*/false, llvm::GlobalValue::InternalLinkage,
        Constant::getNullValue(type), "error", nullptr, llvm::GlobalValue::GeneralDynamicTLSModel);
    Begin("_error", pointer_, {});
    builder_.CreateRet(builder_.CreateThreadLocalAddress(message));

    // This copy is internal, so that no other library's symbol can take its place.
    llvm::Function* address = Begin("_error_address", pointer_, {});
    address->setLinkage(llvm::GlobalValue::InternalLinkage);
    builder_.CreateRet(builder_.CreateThreadLocalAddress(message));
    return address;
  }

  Constant* Memory(const MemoryPlan& plan) {
    return Record({Word(plan.constant_bytes), Word(plan.arena_bytes)});
  }

  Constant* Gpu() {
    for (const auto& [object, target] : program_.kernels) {
      if (target.device != Device::kCuda) continue;
      const int least = ComputeCapability(target.model).value_or(0);
      int most = least;
      for (Target later = target;; ++most) {
        later.model = absl::StrCat("sm_", most + 1);
        if (!CanRun(later, target)) break;
      }
      return Record({Import("HoneV5OpenGpu", pointer_, {pointer_, pointer_}), Text(target.model),
                     Word(least), Word(most), Word(target.emulated ? 1 : 0), Memory(gpu_)});
    }
    return Record(Constants(sizeof(TableGpu) / sizeof(int64_t), Word(0)));
  }

  Constant* Features() {
    Constants features;
    for (const CpuFeature& feature : CpuFeatures()) {
      const auto needing = std::ranges::find_if(
          program_.kernels,
          [&](const Program::Kernel& kernel) { return kernel.target.Has(feature.name); });
      if (needing == program_.kernels.end()) continue;
      features.push_back(
          Record({Word(feature.leaf), Word(feature.subleaf), Word(static_cast<int>(feature.word)),
                  Word(feature.bit), Word(feature.saved_state),
                  Text(absl::StrCat("lib", name_, " was built for ", needing->target.model,
                                    " and needs ", std::string(feature.name),
                                    ", which this CPU lacks; build it again for this machine"))}));
    }
    return List(features);
  }

  Constant* Kernels() {
    Constants kernels;
    for (const auto& [object, target] : program_.kernels) {
      if (target.device == Device::kCuda) {
        llvm::GlobalVariable* image = Text(object.code);
        image->setAlignment(llvm::Align(kKernelAlignment));
        kernels.push_back(Record({Null(), Null(), image}));
      } else {
        kernels.push_back(
            Record({Import(object.symbol + "_prepare", builder_.getVoidTy(), {pointer_}),
                    Import(object.symbol + "_run", builder_.getVoidTy(), {pointer_}), Null()}));
      }
    }
    return List(kernels);
  }

  Constant* Calls() {
    const std::vector<Copies> copies = PlanCopies(program_);
    Constants calls;
    for (size_t step = 0; step < program_.calls.size(); ++step) {
      const Program::Call& call = program_.calls[step];
      const Device device = program_.DeviceOf(call);
      Constants bindings;
      for (const std::optional<TensorId>& id : call.tensors) {
        bindings.push_back(id ? Bind(*id, device) : Binding(Place::kNowhere, 0));
      }
      Constants sizes;
      for (const int size : call.sizes) sizes.push_back(Word(size));
      const MemoryPlan& memory = MemoryOn(device);
      Constants after = CopiesFrom(device, copies[step].after);
      for (const Append& append : program_.appends) {
        if (std::cmp_equal(*writers_[append.rows], step) && gpu_.tensor_offsets[append.state] &&
            !gpu_.in_place.contains(append.rows)) {
          after.push_back(
              Copy(append.rows, Bind(append.rows, Device::kCuda), EndOf(append, Device::kCuda)));
        }
      }
      calls.push_back(
          Record({Text(call.layer), Word(call.kernel), Word(memory.constant_offsets[step]),
                  Word(memory.scratch_offsets[step]), List(bindings),
                  List(CopiesFrom(Device::kCpu, copies[step].before)), List(after), List(sizes)}));
    }
    return List(calls);
  }

  Constant* Copy(TensorId id, Constant* from, Constant* to) {
    Index bytes = SizeOf(program_.tensors[id].type);
    for (const Axis& axis : program_.tensors[id].Axes()) bytes = Product(bytes, axis.Length());
    return Record({from, to, Formula(bytes)});
  }

  Constants CopiesFrom(Device from, std::span<const TensorId> ids) {
    const Device to = from == Device::kCpu ? Device::kCuda : Device::kCpu;
    Constants copies;
    for (const TensorId id : ids) copies.push_back(Copy(id, Bind(id, from), Bind(id, to)));
    return copies;
  }

  // Lists the calls with the largest constants first, which lowers the peak of memory. A call's
  // constants are held twice while it is prepared, when the memory of later calls is not in use
  // yet.
  Constant* PrepareOrder() {
    std::vector<int> order(program_.calls.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater<>(), [&](int step) {
      return program_.KernelOf(program_.calls[step]).object.constant_bytes;
    });
    Constants steps;
    for (const int step : order) steps.push_back(Word(step));
    return List(steps);
  }

  const MemoryPlan& MemoryOn(Device device) const { return device == Device::kCpu ? host_ : gpu_; }

  static Place ArenaOf(Device device) {
    return device == Device::kCpu ? Place::kArena : Place::kGpuArena;
  }

  // Binds the place at which a state ends before the call.
  Constant* EndOf(const Append& append, Device device) {
    const Tensor& state = program_.tensors[append.state];
    return Binding(ArenaOf(device), *MemoryOn(device).tensor_offsets[append.state],
                   Formula(Product(RowBytes(state), state.Length(0))));
  }

  Constant* Bind(TensorId id, Device device) {
    if (MemoryOn(device).in_place.contains(id)) {
      return EndOf(*std::ranges::find(program_.appends, id, &Append::rows), device);
    }
    if (const std::optional<int64_t> offset = MemoryOn(device).tensor_offsets[id]) {
      return Binding(ArenaOf(device), *offset);
    }
    const bool constant = program_.tensors[id].role == Role::kConst;
    return Binding(constant ? Place::kConstant : Place::kArgument, positions_.at(id));
  }

  Constant* BindWhereWritten(TensorId id) {
    return Bind(id, program_.DeviceOf(program_.calls[*writers_[id]]));
  }

  Constant* Binding(Place place, int64_t position, Constant* shift = nullptr) {
    return Record({Word(static_cast<int64_t>(place)), Word(position),
                   shift != nullptr ? shift : Record({Null(), Word(0)})});
  }

  Constant* Null() { return Constant::getNullValue(pointer_); }
  Constant* Word(int64_t value) { return builder_.getInt64(value); }
  Constant* Record(const Constants& fields) {
    return llvm::ConstantStruct::getAnon(module_.getContext(), fields);
  }
  llvm::GlobalVariable* Global(Constant* value) {
    return new llvm::GlobalVariable(module_, value->getType(), /*isConstant=*/true,
                                    llvm::GlobalValue::PrivateLinkage, value);
  }
  llvm::GlobalVariable* Text(const std::string& text) {
    return Global(llvm::ConstantDataArray::getString(module_.getContext(), text));
  }
  Constant* List(const Constants& items) {
    return Record({Global(Record(items)), Word(std::ssize(items))});
  }

  llvm::Function* Declare(const std::string& symbol, llvm::Type* result, const Types& parameters) {
    auto* type = llvm::FunctionType::get(result, parameters, false);
    return llvm::cast<llvm::Function>(module_.getOrInsertFunction(symbol, type).getCallee());
  }

  llvm::Function* Import(const std::string& symbol, llvm::Type* result, const Types& parameters) {
    llvm::Function* function = Declare(symbol, result, parameters);
    function->setVisibility(llvm::GlobalValue::HiddenVisibility);
    return function;
  }

  llvm::Function* Begin(const char* suffix, llvm::Type* result, const Types& parameters) {
    llvm::Function* function = Declare(name_ + suffix, result, parameters);
    function->setUWTableKind(llvm::UWTableKind::Async);
    builder_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "", function));
    return function;
  }

  Types Pointers(size_t count) const { return Types(count, pointer_); }

  // Ends the function that is being written with a call to the runtime.
  void Return(const char* symbol, llvm::ArrayRef<llvm::Value*> arguments) {
    Types types;
    for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
    llvm::Type* result = builder_.getCurrentFunctionReturnType();
    llvm::Value* value = builder_.CreateCall(Import(symbol, result, types), arguments);
    result->isVoidTy() ? builder_.CreateRetVoid() : builder_.CreateRet(value);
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
  const MemoryPlan host_ = PlanMemory(program_, Device::kCpu);
  const MemoryPlan gpu_ = PlanMemory(program_, Device::kCuda);
  const std::vector<TensorId> constants_ = program_.Constants();
  const std::vector<TensorId> arguments_ = program_.Arguments();
  // This is where each tensor is in one of those two lists.
  std::map<TensorId, int64_t> positions_;
  const std::vector<std::optional<int>> writers_ = FirstCalls(program_);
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
