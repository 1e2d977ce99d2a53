#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "builder_worker/cpu/frame.h"

// This file emits the code by which the workers of a Parallel statement get their tasks.
namespace hone::cpu {

// Emits, in the calling function, the counters through which workers claim tasks, and returns their
// address. That is a null pointer if no worker takes over another's tasks.
llvm::Value* EmitClaims(Frame& frame, const tile::Parallel& parallel);

// Emits, in the worker's function, the loops over its tasks. `emit_task` is called once to emit
// their body, with the statement's variables bound.
void EmitTaskLoop(Frame& frame, const tile::Parallel& parallel, llvm::Value* worker,
                  llvm::Value* claims, absl::FunctionRef<void()> emit_task);

// Returns how many workers this call uses, as an i64.
llvm::Value* EmitWorkers(Frame& frame, const tile::Parallel& parallel);

}  // namespace hone::cpu
