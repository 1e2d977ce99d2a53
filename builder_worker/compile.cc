#include "builder_worker/compile.h"

#include "absl/strings/str_cat.h"
#include "builder_worker/cpu/emit.h"
#include "builder_worker/tile/lower.h"
#include "common/base/status.h"
#include "common/plan/plan.h"
#include "llvm/Support/xxhash.h"

namespace hone {
namespace {

// Libraries that hold equal kernels share them when they are linked into one program, so the name
// covers all that decides the code and the layout of its memory.
std::string SymbolOf(const tile::Program& program, const Workload& workload, const Target& target) {
  const std::string identity =
      absl::StrCat(WorkloadKey(workload), TargetText(target), tile::ProgramText(program));
  return absl::StrCat("hone_", absl::Hex(llvm::xxh3_64bits(identity), absl::kZeroPad16));
}

absl::StatusOr<tile::Program> LowerSchedule(const Workload& workload, const Schedule& schedule,
                                            const Target& target) {
  HONE_ASSIGN_OR_RETURN(const Plan plan, MakePlan(workload, schedule, target));
  return tile::Lower(plan, target);
}

}  // namespace

absl::StatusOr<KernelObject> CompileKernel(const Workload& workload, const Schedule& schedule,
                                           const Target& target) {
  HONE_ASSIGN_OR_RETURN(const tile::Program program, LowerSchedule(workload, schedule, target));
  KernelObject kernel{.symbol = SymbolOf(program, workload, target),
                      .constant_bytes = program.constant_bytes,
                      .scratch_bytes = program.scratch_bytes};
  HONE_ASSIGN_OR_RETURN(kernel.code,
                        cpu::Emit(program, target, kernel.symbol, cpu::Output::kObject));
  return kernel;
}

absl::StatusOr<std::string> ShowKernel(const Workload& workload, const Schedule& schedule,
                                       const Target& target, KernelForm form) {
  HONE_ASSIGN_OR_RETURN(const tile::Program program, LowerSchedule(workload, schedule, target));
  if (form == KernelForm::kLoops) return tile::ProgramText(program);
  if (form == KernelForm::kCuda) {
    return absl::InvalidArgumentError("a CPU kernel has no CUDA form; show 'llvm' or 'asm'");
  }
  return cpu::Emit(program, target, SymbolOf(program, workload, target),
                   form == KernelForm::kLlvm ? cpu::Output::kLlvm : cpu::Output::kAssembly);
}

}  // namespace hone
