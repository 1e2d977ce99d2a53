#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "builder_worker/tile/tile.h"

namespace hone::cuda {

// One `extern "C" __global__` function and how to start it. Grids and blocks have one dimension.
struct Launch {
  std::string name;
  int64_t blocks;
  int64_t threads;                // In each block.
  std::vector<BufferId> buffers;  // The function takes a device pointer to each.
};

struct Module {
  std::string source;           // CUDA C++ that includes no header.
  std::vector<Launch> prepare;  // Each launch must have ended before the next starts.
  std::vector<Launch> run;
};

// Unimplemented, with the reason, for a legal plan that Emit cannot yet do.
absl::Status CheckSupported(const Plan& plan);

// A launch for each outermost nest of a supported plan. InvalidArgument if no GPU could start one.
absl::StatusOr<Module> Emit(const tile::Program& program, const std::string& symbol);

}  // namespace hone::cuda
