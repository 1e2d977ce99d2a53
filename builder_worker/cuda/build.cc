#include "builder_worker/cuda/build.h"

#include <set>

#include "common/base/status.h"

namespace hone::cuda {

absl::StatusOr<Built> Build(const tile::TileProgram& program, const Target& target,
                            const std::string& symbol) {
  Built built;
  HONE_ASSIGN_OR_RETURN(built.module, Emit(program, target, symbol));
  HONE_ASSIGN_OR_RETURN(built.compiled, CompileSource(built.module.source, target));
  // The assembler may choose to spill a little so that one more block fits on a multiprocessor.
  // Launches that spilled are compiled again, with all the registers that one block can have.
  std::set<std::string> full_registers;
  for (const CudaLaunchSpec& launch : built.module.run) {
    const auto found = built.compiled.functions.find(launch.name);
    if (found != built.compiled.functions.end() && found->second.spilled_bytes > 0)
      full_registers.insert(launch.name);
  }
  if (full_registers.empty()) return built;
  HONE_ASSIGN_OR_RETURN(built.module, Emit(program, target, symbol, full_registers));
  HONE_ASSIGN_OR_RETURN(built.compiled, CompileSource(built.module.source, target));
  return built;
}

}  // namespace hone::cuda
