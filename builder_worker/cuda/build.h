#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "builder_worker/cuda/emit.h"
#include "builder_worker/cuda/nvrtc.h"

namespace hone::cuda {

struct Built {
  Module module;
  Compiled compiled;
};

// Emits a program and compiles it with NVRTC. A launch that still spills registers had all that one
// block can have.
absl::StatusOr<Built> Build(const tile::TileProgram& program, const Target& target,
                            const std::string& symbol);

}  // namespace hone::cuda
