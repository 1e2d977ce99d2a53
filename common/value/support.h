#pragma once

#include <vector>

#include "common/value/value.h"
#include "common/workload/workload.h"

namespace hone {

// Returns conditions outside which `term` is the identity of a reduction by `op`. It looks through
// one read of another stage, so that padding and the zeros of a transposed convolution are known
// even when they are stored.
std::vector<Condition> SupportOf(const Workload& workload, const Value& term, Op op,
                                 const Facts& facts);

// Returns conditions outside which none of the values uses the accumulator, as masked scores do
// not. The reduction may be skipped there.
std::vector<Condition> WhereAccumulatorIsUsed(std::span<const Value> values);

}  // namespace hone
