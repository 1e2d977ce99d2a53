#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "coordinator/space/space.h"

namespace hone {

// Returns OK if the knobs may have these values together, and otherwise the reason.
using KnobCheck = std::function<absl::Status(std::span<const int64_t> values)>;

// Returns a space of one family that has only knobs and constraints, and no estimate. A user's own
// kernel has such a space. Its candidates are stored as FixedKnobsText writes them.
std::unique_ptr<Space> MakeKnobSpace(std::vector<Knob> knobs, KnobCheck check);

}  // namespace hone
