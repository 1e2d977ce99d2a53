#pragma once

#include <vector>

#include "common/schedule/template.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// The templates worth searching, made from the workload's structure and the target's sizes. Each
// mentions every stage. Some knob values give schedules that MakePlan refuses, but the last
// template is legal at its initial values.
//
// With `given`, a user's template, its stages stay as written and only the others are generated;
// then the templates are legal only as far as `given` is.
std::vector<Template> GenerateSpace(const Workload& workload, const Target& target,
                                    const Template* given = nullptr);

}  // namespace hone
