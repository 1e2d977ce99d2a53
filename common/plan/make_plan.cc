#include "common/plan/make_plan.h"

#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/plan/core/nests.h"
#include "common/plan/cpu/rules.h"
#include "common/plan/gpu/rules.h"

namespace hone {
namespace {

absl::StatusOr<Plan> PlanStages(const Workload& workload, const Schedule& schedule,
                                const Target& target) {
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

}  // namespace

absl::StatusOr<Plan> MakePlan(const Workload& workload, const Schedule& schedule,
                              const Target& target) {
  HONE_RETURN_IF_ERROR(CheckInterruption());
  if (schedule.rewrites.empty()) return PlanStages(workload, schedule, target);
  HONE_RETURN_IF_ERROR(CheckLevel(schedule.rewrites, target));
  HONE_ASSIGN_OR_RETURN(const Workload variant, ApplyRewrites(workload, schedule.rewrites));
  HONE_ASSIGN_OR_RETURN(Plan plan, PlanStages(variant, schedule, target));
  // Callers pass the outputs by the workload's own ids. Their buffers are in the same order.
  const std::vector<TensorId> outputs = workload.WithRole(Role::kOutput);
  auto output = outputs.begin();
  for (Buffer& buffer : plan.buffers) {
    if (buffer.scope == BufferScope::kArgument && variant.tensors[buffer.tensor].stage) {
      buffer.tensor = *output++;
    }
  }
  return plan;
}

}  // namespace hone
