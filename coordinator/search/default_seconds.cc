#include "coordinator/search/default_seconds.h"

#include "common/base/status.h"
#include "coordinator/search/descent.h"
#include "coordinator/space/template_space.h"

namespace hone {

absl::StatusOr<double> DefaultSeconds(const Workload& workload, const Target& target,
                                      std::optional<int> most_plans) {
  HONE_ASSIGN_OR_RETURN(const auto space, MakeTemplateSpace(workload, target, std::nullopt));
  HONE_ASSIGN_OR_RETURN(const auto optima,
                        AnalyticOptima(*space, most_plans.value_or(kDescentPlans)));
  return optima[0]->estimate.seconds;
}

}  // namespace hone
