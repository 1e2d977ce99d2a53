#pragma once

#include "common/target/target.h"
#include "coordinator/estimate/cpu/nest_work.h"

namespace hone::estimate {

// The time that a thread spends on a nest's own instructions, with all its data in L1.
struct IssueCost {
  double step_cycles = 0;  // These cycles go to adding terms to accumulators.
  double tile_cycles = 0;  // These go to starting, folding and storing tiles.
  double loop_cycles = 0;  // These go to entering and leaving loops.
  double code_size = 0;    // One version of the unrolled body has this many micro-operations.
  double versions = 1;     // Peeling borders makes this many versions of the body.
  double accumulators = 0;
  double loads_per_operation = 0;

  double cycles() const { return step_cycles + tile_cycles + loop_cycles; }
};

IssueCost EstimateIssue(const Plan& plan, const NestWork& work, const Target& target);

}  // namespace hone::estimate
