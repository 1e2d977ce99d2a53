#include "builder_worker/cpu/machine.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "builder_worker/cpu/step_pointers.h"
#include "common/base/check.h"
#include "llvm-c/Target.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Pass.h"
#include "llvm/Support/raw_ostream.h"
#include "llvm/Target/TargetMachine.h"

namespace hone {
namespace {

constexpr const char* kTriple = "x86_64-unknown-linux-gnu";
// This CPU name implies only the features that every x86-64 has. Naming the real model would enable
// all of its features, whether or not the target lists them.
constexpr const char* kBaseline = "x86-64";

constexpr const char* kPasses =
    "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse,simplifycfg)";
constexpr const char* kRecurrencePasses = ",function(loop-simplify,loop-load-elim,dce)";

const llvm::Target& X86() {
  static const llvm::Target* const kTarget = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    std::string error;
    const llvm::Target* target = llvm::TargetRegistry::lookupTarget(kTriple, error);
    HONE_CHECK(target != nullptr);
    return target;
  }();
  return *kTarget;
}

// A pass manager that leaves out LLVM's loop strength reduction. That pass weighs every way to form
// every address, which for a large tile takes several times as long as all the others together.
// StepPointers does the part of it that kernels need.
class CodePasses : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override {
    std::unique_ptr<llvm::Pass> owned(pass);
    if (owned->getPassName() != "Loop Strength Reduction") PassManager::add(owned.release());
  }
};

std::string Emit(llvm::TargetMachine& machine, llvm::Module& module, llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  {
    llvm::raw_svector_ostream stream(bytes);
    CodePasses passes;
    HONE_CHECK(!machine.addPassesToEmitFile(passes, stream, nullptr, type));
    passes.run(module);
  }
  return std::string(bytes.str());
}

}  // namespace

absl::StatusOr<Machine> Machine::For(const Target& target) {
  if (target.device != Device::kCpu) return absl::InvalidArgumentError("the target is not a CPU");
  const std::unique_ptr<llvm::MCSubtargetInfo> known(
      X86().createMCSubtargetInfo(kTriple, kBaseline, ""));
  std::string features = "+sse2";
  for (const std::string& feature : target.features) {
    if (std::ranges::none_of(known->getAllProcessorFeatures(),
                             [&](const auto& entry) { return feature == entry.Key; })) {
      return absl::InvalidArgumentError(absl::StrCat("unknown CPU feature '", feature, "'"));
    }
    absl::StrAppend(&features, ",+", feature);
  }
  if (target.Has("avx512f")) features += ",+evex512";

  llvm::TargetOptions options;
  options.LoopAlignment = 32;
  options.MCOptions.AsmVerbose = true;
  std::unique_ptr<llvm::TargetMachine> machine(
      X86().createTargetMachine(kTriple, kBaseline, features, options, llvm::Reloc::PIC_));
  return Machine(std::move(machine),
                 known->isCPUStringValid(target.model) ? target.model : "generic");
}

Machine::Machine(std::unique_ptr<llvm::TargetMachine> machine, std::string tuning)
    : machine_(std::move(machine)), tuning_(std::move(tuning)) {}
Machine::Machine(Machine&&) noexcept = default;
Machine::~Machine() = default;

std::unique_ptr<llvm::Module> Machine::NewModule(llvm::LLVMContext& context) const {
  auto module = std::make_unique<llvm::Module>("hone", context);
  module->setTargetTriple(kTriple);
  module->setDataLayout(machine_->createDataLayout());
  module->setPICLevel(llvm::PICLevel::BigPIC);
  return module;
}

void Machine::Configure(llvm::Function& function) const {
  function.addFnAttr("target-cpu", kBaseline);
  function.addFnAttr("tune-cpu", tuning_);
  function.addFnAttr("target-features", machine_->getTargetFeatureString());
  function.addFnAttr("prefer-vector-width", "512");
  function.addFnAttr("min-legal-vector-width", "512");
  function.addFnAttr(llvm::Attribute::NoUnwind);
  // With this alignment, a loop falls on cache lines in the same way wherever the kernel is linked.
  function.setAlignment(llvm::Align(64));
}

void Machine::Optimize(llvm::Module& module, bool recurs) const {
  HONE_CHECK(!llvm::verifyModule(module, &llvm::errs()));
  // The C interface runs the same pipelines as PassBuilder, whose header is very slow to compile.
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  const std::string passes = absl::StrCat(kPasses, recurs ? kRecurrencePasses : "");
  HONE_CHECK(LLVMRunPasses(llvm::wrap(&module), passes.c_str(),
                           reinterpret_cast<LLVMTargetMachineRef>(machine_.get()),
                           options) == nullptr);
  LLVMDisposePassBuilderOptions(options);
  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) StepPointers(function);
  }
}

std::string Machine::EmitObject(llvm::Module& module) const {
  return Emit(*machine_, module, llvm::CodeGenFileType::ObjectFile);
}

std::string Machine::EmitAssembly(llvm::Module& module) const {
  return Emit(*machine_, module, llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace hone
