#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "common/plan/core/plan.h"

// These are the rules for a register tile that all devices share.
namespace hone {

// Counts the vectors, or scalars, in one thread's tile. `results_only` leaves out reduced loops.
int64_t TileVectors(const Nest& nest, const Plan& plan, bool results_only = false);

int ReducedRegisterLoops(const Nest& nest, const Plan& plan);

// Gives the nest's reduction the instruction that one of the steps names, and returns that step, or
// null if there is none. The target must have the instruction, and it must compute the nest's term.
absl::StatusOr<const Step*> SelectInstruction(Nest& nest, std::span<const Step> steps,
                                              const Target& target);

// Checks that a reduction's accumulators fit in the registers, and that the nest does not unroll
// into too much code. `around` are the loops around the nest.
absl::Status CheckTileSize(const Nest& nest, int64_t accumulators, int64_t registers,
                           std::span<const Step> steps, std::span<const Var> around,
                           const Plan& plan, const Target& target);

}  // namespace hone
