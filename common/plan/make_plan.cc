#include "common/plan/make_plan.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/plan/core/nests.h"
#include "common/plan/core/repeated_sums.h"
#include "common/plan/cpu/rules.h"
#include "common/plan/gpu/rules.h"
#include "common/workload/sizes.h"

namespace hone {
namespace {

absl::Status AddStages(const Workload& workload, const Schedule& schedule, const Target& target,
                       Plan& plan) {
  const std::unique_ptr<DeviceRules> rules = target.device == Device::kCpu
                                                 ? MakeCpuRules(workload, target, plan)
                                                 : MakeGpuRules(workload, target, plan);
  HONE_ASSIGN_OR_RETURN(const std::vector<Group> groups, FormGroups(workload, schedule));
  HONE_RETURN_IF_ERROR(CheckRepeatedSums(workload, groups));
  HONE_ASSIGN_OR_RETURN(const std::vector<Placement> placements,
                        PlaceGroups(workload, groups, *rules, plan));
  return AddNests(workload, placements, target, *rules, plan);
}

// Adds nests that run only in the calls whose value of `size` is within `range`.
absl::Status AddPartOfRange(const Workload& workload, int size, Range range,
                            const Schedule& schedule, const Target& target, Plan& plan) {
  const Workload part = Narrowed(workload, size, range);
  const Size& whole = workload.sizes[size];
  if (std::ranges::count(part.tensors, 0, &Tensor::elements) > 0) {
    return absl::InvalidArgumentError(absl::StrCat("a tensor is empty all through ", whole.name,
                                                   "=", range.low, "..", range.high,
                                                   ", so that cannot be a bucket"));
  }
  const size_t first = plan.run.size();
  HONE_RETURN_IF_ERROR(AddStages(part, schedule, target, plan));
  const Index value = Index::OfSize(size, whole.low, whole.high);
  for (const NestId id : std::span(plan.run).subspan(first)) {
    std::vector<Condition>& domain = plan.nests[id].domain;
    domain.insert(domain.begin(),
                  {Condition::AtMost(range.low, value), Condition::AtMost(value, range.high)});
  }
  return absl::OkStatus();
}

absl::StatusOr<Plan> PlanStages(const Workload& workload, const Schedule& schedule,
                                const Target& target) {
  Plan plan;
  if (schedule.buckets.empty()) {
    HONE_RETURN_IF_ERROR(AddStages(workload, schedule, target, plan));
    return plan;
  }
  if (target.device != Device::kCpu)
    return absl::InvalidArgumentError("buckets are only for a CPU");
  const int size = schedule.buckets[0].size;
  Range rest{workload.sizes[size].low, workload.sizes[size].high};
  for (const Bucket& bucket : schedule.buckets) {
    HONE_RETURN_IF_ERROR(AddPartOfRange(workload, size, {rest.low, bucket.most},
                                        {.stages = bucket.stages}, target, plan));
    rest.low = bucket.most + 1;
  }
  HONE_RETURN_IF_ERROR(AddPartOfRange(workload, size, rest, schedule, target, plan));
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
