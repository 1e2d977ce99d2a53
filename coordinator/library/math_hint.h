#pragma once

#include <span>
#include <string>

#include "coordinator/request/planner.h"
#include "hone/v1/tuning.pb.h"

namespace hone {

// One task of a request under `ieee`.
struct HintedTask {
  const Workload& workload;
  const Target& target;
  const v1::ScheduleChoice& choice;  // A schedule of the user's own gains nothing from any level.
  int calls = 1;
};

// Returns a line that names the looser levels of arithmetic which are estimated to make the tasks,
// taken together, over 1.2 times as fast. The line is empty if there is no such level, or if a task
// cannot be planned. Nothing is planned unless a looser level can rewrite some task.
std::string MathHint(const Planner& planner, std::span<const HintedTask> tasks);

}  // namespace hone
