#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "builder_worker/link/program.h"

namespace hone {

// Returns the ELF object that defines the functions of NAME.h. It refers to the runtime and to each
// call's kernel. It runs on any x86-64 CPU, so that it can say when the kernels cannot.
absl::StatusOr<std::string> CompileEntryPoints(const Program& program, const std::string& name);

}  // namespace hone
