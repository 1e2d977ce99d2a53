#include "common/plan/make_plan.h"

#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/plan/core/nests.h"
#include "common/plan/cpu/rules.h"
#include "common/plan/gpu/rules.h"

namespace hone {

absl::StatusOr<Plan> MakePlan(const Workload& workload, const Schedule& schedule,
                              const Target& target) {
  HONE_RETURN_IF_ERROR(CheckInterruption());
  Plan plan;
  const std::unique_ptr<DeviceRules> rules = target.device == Device::kCpu
                                                 ? MakeCpuRules(workload, target, plan)
                                                 : MakeGpuRules(workload, target, plan);
  HONE_ASSIGN_OR_RETURN(const std::vector<Group> groups, FormGroups(workload, schedule));
  HONE_ASSIGN_OR_RETURN(const std::vector<Placement> placements,
                        PlaceGroups(workload, groups, *rules, plan));
  HONE_RETURN_IF_ERROR(AddNests(workload, placements, target, *rules, plan));
  return plan;
}

}  // namespace hone
