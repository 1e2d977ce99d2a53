#pragma once

#include <vector>

#include "common/schedule/schedule.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone::space {

// Returns the choices of which stages to inline and which to make epilogues. Each is `given`, with
// its stages unchanged, plus only such steps. The choices differ in whether they store cheap stages
// that are read many times, such as a padding.
std::vector<Schedule> InliningChoices(const Workload& workload, const Schedule& given,
                                      Device device);

std::vector<bool> InlinedStages(const Workload& workload, const Schedule& schedule);

}  // namespace hone::space
