#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "builder_worker/tile/tile.h"
#include "common/kernel/write.h"

namespace hone::cuda {

struct Module {
  std::string source;  // The source is CUDA C++, and includes no header.
  std::vector<CudaLaunchSpec> prepare;
  std::vector<CudaLaunchSpec> run;
};

// Returns the program's source, with one launch for each outermost nest, or InvalidArgument if a
// launch would take too many buffers. The assembler may give the launches named in `full_registers`
// all the registers that one block can have.
absl::StatusOr<Module> Emit(const tile::TileProgram& program, const Target& target,
                            const std::string& symbol,
                            const std::set<std::string>& full_registers = {});

}  // namespace hone::cuda
