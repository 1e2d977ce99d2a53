#pragma once

#include <vector>

#include "common/schedule/schedule.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone::space {

// Ways to inline stages and make epilogues of them, each a schedule of only such steps added to
// `given`. The stages of `given` stay as they are. The ways differ in whether cheap stages that are
// read many times, such as a padding, are stored.
std::vector<Schedule> InliningChoices(const Workload& workload, const Schedule& given,
                                      Device device);

std::vector<bool> InlinedStages(const Workload& workload, const Schedule& schedule);

}  // namespace hone::space
