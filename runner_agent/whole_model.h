#pragma once

#include "runner_agent/runner.h"

namespace hone {

// Opens a sandbox for a batch whose one candidate is a whole model, with seeded inputs and weights
// of the usual sizes. Returns InvalidArgument if the model is too large for memory.
absl::StatusOr<std::unique_ptr<Sandbox>> OpenWholeModel(const Backend& backend, const Batch& batch);

// Times that candidate in a tight loop. The caller holds the device.
absl::StatusOr<Timing> TimeWholeModel(Sandbox& sandbox, const Batch& batch, RetimingBudget& budget);

}  // namespace hone
