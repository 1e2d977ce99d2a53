#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "builder_worker/cpu/frame.h"

// How the workers of a Parallel come by their tasks.
namespace hone::cpu {

// In the caller: what the workers share to claim tasks. Null if each keeps to its own.
llvm::Value* EmitClaims(Frame& frame, const tile::Parallel& parallel);

// In a worker: calls `emit_task` once, inside loops that bind the statement's variables.
void EmitTaskLoop(Frame& frame, const tile::Parallel& parallel, llvm::Value* worker,
                  llvm::Value* claims, absl::FunctionRef<void()> emit_task);

}  // namespace hone::cpu
