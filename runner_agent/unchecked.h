#pragma once

#include "runner_agent/runner.h"

namespace hone {

// A sandbox that holds a batch's one candidate, a whole model, with seeded inputs and weights of
// the usual sizes. InvalidArgument if it is too large for memory.
absl::StatusOr<std::unique_ptr<Sandbox>> OpenUnchecked(const Backend& backend, const Batch& batch);

// Times that candidate in a tight loop. The caller holds the device.
absl::StatusOr<Timing> TimeUnchecked(Sandbox& sandbox, const Batch& batch, RetimingBudget& budget);

}  // namespace hone
