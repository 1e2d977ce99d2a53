#pragma once

#include <span>

#include "absl/status/status.h"
#include "common/plan/plan.h"

namespace hone {

// How many elements of the nest's widest data fill a vector, or fewer if its vector loop is short.
int LanesOf(const Nest& nest, const Plan& plan, const Target& target);

// The vectors, or scalars, that make up one thread's tile; `results_only` leaves out reduced loops.
int64_t TileVectors(const Nest& nest, const Plan& plan, bool results_only = false);

// Selects the instruction that `steps` name, if any, and checks that the tile suits it, fits in the
// registers and does not unroll into too much code. `around` are the loops around the nest.
absl::Status FinishTile(Nest& nest, std::span<const Step> steps, std::span<const Var> around,
                        const Plan& plan, const Target& target);

// Whether on a CPU a step of a reduction leaves what it has loaded in registers, for unrolled steps
// after it that load the same.
bool KeepsLoads(const Value& term, int64_t accumulators, int registers);

}  // namespace hone
