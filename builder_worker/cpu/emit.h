#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "builder_worker/tile/tile.h"
#include "common/target/target.h"

namespace hone::cpu {

enum class Output : uint8_t { kLlvm, kAssembly, kObject };

// Compiles the program into the functions `<symbol>_prepare` and `<symbol>_run`.
absl::StatusOr<std::string> Emit(const tile::TileProgram& program, const Target& target,
                                 const std::string& symbol, Output output);

}  // namespace hone::cpu
