#pragma once

#include <vector>

#include "common/schedule/template.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// Returns the templates worth searching, made from the workload's structure and the target's sizes.
// Each mentions every stage. Some knob values give schedules that MakePlan refuses, but the last
// template is legal at its initial values. If the user's template is `given`, its stages stay as
// written and only the others are generated; the templates are then legal only as far as it is.
// Otherwise the best templates of the workload's Variants come first.
std::vector<Template> GenerateSpace(const Workload& workload, const Target& target,
                                    const Template* given = nullptr);

}  // namespace hone
