#include "builder_worker/compile.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "builder_worker/cpu/emit.h"
#include "builder_worker/cuda/build.h"
#include "builder_worker/tile/lower.h"
#include "common/base/status.h"
#include "common/plan/make_plan.h"
#include "llvm/Support/xxhash.h"

namespace hone {
namespace {

// Returns the kernel's symbol. The linker keeps one copy of kernels that share a symbol, so the
// hash covers everything that decides the code and the layout of its memory.
std::string SymbolOf(const tile::TileProgram& program, const Workload& workload,
                     const Target& target) {
  const std::string identity =
      absl::StrCat(WorkloadKey(workload), TargetText(target), tile::ProgramText(program));
  return absl::StrCat("hone_", absl::Hex(llvm::xxh3_64bits(identity), absl::kZeroPad16));
}

absl::StatusOr<tile::TileProgram> LowerSchedule(const Workload& workload, const Schedule& schedule,
                                                const Target& target) {
  HONE_ASSIGN_OR_RETURN(const Plan plan, MakePlan(workload, schedule, target));
  return tile::Lower(plan, target);
}

// Returns the requested form of the kernel as text, or its object file if `form` is empty.
absl::StatusOr<std::string> EmitCpu(const tile::TileProgram& program, const Target& target,
                                    const std::string& symbol, std::optional<KernelForm> form) {
  if (form == KernelForm::kCuda) {
    return absl::InvalidArgumentError("a CPU kernel has no CUDA form; show 'llvm' or 'asm'");
  }
  const cpu::Output text = form == KernelForm::kLlvm ? cpu::Output::kLlvm : cpu::Output::kAssembly;
  return cpu::Emit(program, target, symbol, form ? text : cpu::Output::kObject);
}

// Refuses a kernel that spills registers: it is never the fastest, so it is not worth device time.
// The launches of `prepare` are not timed, so they may spill.
absl::Status CheckNoSpills(const cuda::Module& module, const cuda::Compiled& compiled) {
  for (size_t i = 0; i < module.run.size(); ++i) {
    const auto found = compiled.functions.find(module.run[i].name);
    if (found == compiled.functions.end()) {
      return absl::InternalError("NVRTC does not report the registers that a kernel uses");
    }
    if (found->second.spilled_bytes == 0) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "launch %d spills %d bytes from the %d registers that each of its %d threads has; use a "
        "smaller register tile, less unrolling or fewer threads",
        i + 1, found->second.spilled_bytes, found->second.registers, module.run[i].block[0]));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> EmitCuda(const tile::TileProgram& program, const Target& target,
                                     const std::string& symbol, std::optional<KernelForm> form) {
  if (form == KernelForm::kLlvm) {
    return absl::InvalidArgumentError("a CUDA kernel has no LLVM form; show 'cuda' or 'asm'");
  }
  if (form == KernelForm::kCuda || (!form && target.emulated)) {
    HONE_ASSIGN_OR_RETURN(cuda::Module module, cuda::Emit(program, target, symbol));
    if (form) return std::move(module.source);
    return WriteCudaImage({module.source}, module.prepare, module.run);
  }
  HONE_ASSIGN_OR_RETURN(cuda::Built built, cuda::Build(program, target, symbol));
  if (form) return std::move(built.compiled.ptx);
  HONE_RETURN_IF_ERROR(CheckNoSpills(built.module, built.compiled));
  return WriteCudaImage({built.compiled.cubin}, built.module.prepare, built.module.run);
}

auto EmitterOf(const Target& target) { return target.device == Device::kCpu ? EmitCpu : EmitCuda; }

}  // namespace

absl::StatusOr<KernelObject> CompileKernel(const Workload& workload, const Schedule& schedule,
                                           const Target& target) {
  HONE_ASSIGN_OR_RETURN(const tile::TileProgram program, LowerSchedule(workload, schedule, target));
  KernelObject kernel{.symbol = SymbolOf(program, workload, target),
                      .constant_bytes = program.constant_bytes,
                      .scratch_bytes = program.scratch_bytes};
  HONE_ASSIGN_OR_RETURN(kernel.code, EmitterOf(target)(program, target, kernel.symbol, {}));
  return kernel;
}

absl::StatusOr<std::string> ShowKernel(const Workload& workload, const Schedule& schedule,
                                       const Target& target, KernelForm form) {
  HONE_ASSIGN_OR_RETURN(const tile::TileProgram program, LowerSchedule(workload, schedule, target));
  if (form == KernelForm::kLoops) return tile::ProgramText(program);
  return EmitterOf(target)(program, target, SymbolOf(program, workload, target), form);
}

}  // namespace hone
