#pragma once

#include "common/plan/core/plan.h"

// These functions decide how a CPU's register tile uses vector registers.
namespace hone {

// Returns how many elements of the nest's widest data fill a vector, or fewer if its vector loop is
// short.
int LanesOf(const Nest& nest, const Plan& plan, const Target& target);

// Returns whether a step of a reduction leaves what it has loaded in registers, so that the
// unrolled steps after it need not load the same values again.
bool KeepsLoads(const Value& term, int64_t accumulators, int registers);

}  // namespace hone
