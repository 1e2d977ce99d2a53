#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "common/host/core_lock.h"
#include "common/rewrite/rewrites.h"
#include "common/schedule/template.h"
#include "coordinator/search/search.h"

namespace hone {

// Holds the host's core lock for this thread's planning, so that no timing is disturbed. Turns
// nest, and only the outermost takes the lock. Each wait for it can last a whole trial, so steps
// that follow each other should share a turn.
class PlanningTurn {
 public:
  PlanningTurn();
  PlanningTurn(const PlanningTurn&) = delete;
  PlanningTurn& operator=(const PlanningTurn&) = delete;
  ~PlanningTurn();

 private:
  std::optional<CoreLock> lock_;
};

// Returns whether `status` says that a step of planning passed its time limit.
bool IsPlanningTimeout(const absl::Status& status);

// Returns the variants of the workload that the target's level of arithmetic allows and `stricter`
// does not. This plans nothing, and so is quick.
std::vector<Rewrites> VariantsBeyond(Math stricter, const Workload& workload, const Target& target);

// The source of all schedules. The program fills it with DefaultSchedule, Search::Create,
// GenerateSpace and DefaultSeconds; tests put stand-ins there.
struct Planner {
  // Runs one step of planning, which stops early if it passes `time_limit` (InvalidArgument) or if
  // this thread's work is interrupted. After an error, discard whatever the step computed.
  absl::Status WithinLimit(absl::FunctionRef<absl::Status()> step) const;

  // Does the same within a PlanningTurn.
  absl::Status OnIdleCores(absl::FunctionRef<absl::Status()> step) const;

  // Returns the default schedule, or the estimate's favourite within `user_template`. The template
  // is in the workload's own names, and the result is in canonical names.
  absl::StatusOr<std::string> PlanDefault(
      const Workload& workload, const Target& target,
      const std::optional<std::string>& user_template = {}) const;

  // Returns the estimated time of about the default schedule, as DefaultSeconds does.
  absl::StatusOr<double> EstimateDefault(const Workload& workload, const Target& target,
                                         const Rewrites& variant, int most_plans) const;

  // Returns the schedule whose kernel others are compared with. It is the default under `ieee`,
  // because the workload's own bounds hold only for such a kernel.
  absl::StatusOr<std::string> PlanBaseline(const Workload& workload, Target target) const;

  // Returns the templates that a search would go through.
  absl::StatusOr<std::vector<Template>> PlanSpace(
      const Workload& workload, const Target& target,
      const std::optional<std::string>& user_template) const;

  absl::StatusOr<std::unique_ptr<Search>> PlanSearch(const Workload& workload, const Target& target,
                                                     const SearchOptions& options) const;

  std::function<absl::StatusOr<std::string>(const Workload&, const Target&,
                                            const std::optional<std::string>& user_template)>
      default_schedule;
  std::function<absl::StatusOr<std::unique_ptr<Search>>(const Workload&, const Target&,
                                                        const SearchOptions&)>
      create_search;
  std::function<std::vector<Template>(const Workload&, const Target&, const Template* given)>
      generate_space;
  std::function<absl::StatusOr<double>(const Workload&, const Target&, const Rewrites& variant,
                                       int most_plans)>
      default_seconds;

  // This counts the planning thread's processor time, so a busy machine fails no request.
  absl::Duration time_limit = absl::Minutes(1);
};

}  // namespace hone
