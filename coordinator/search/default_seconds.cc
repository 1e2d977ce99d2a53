#include "coordinator/search/default_seconds.h"

#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/schedule/builder.h"
#include "coordinator/search/descent.h"
#include "coordinator/space/template_space.h"

namespace hone {

absl::StatusOr<double> DefaultSeconds(const Workload& workload, const Target& target,
                                      const Rewrites& variant, int most_plans) {
  std::optional<std::string> within;
  if (!variant.empty()) within = TemplateBuilder(variant).Build().Text(workload);
  HONE_ASSIGN_OR_RETURN(const auto space, MakeTemplateSpace(workload, target, within));
  HONE_ASSIGN_OR_RETURN(const auto optima, AnalyticOptima(*space, most_plans));
  return optima[0]->estimate.seconds;
}

}  // namespace hone
