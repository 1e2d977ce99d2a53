#include "coordinator/request/planner.h"

#include <ctime>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/interruption.h"
#include "common/base/status.h"

namespace hone {
namespace {

constexpr const char* kTimeoutMessage = "planning this workload takes more than the limit of ";

thread_local bool has_turn = false;

absl::Duration ThreadTime() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

}  // namespace

PlanningTurn::PlanningTurn() {
  if (!std::exchange(has_turn, true)) lock_.emplace(CoreLock::ForWork());
}

PlanningTurn::~PlanningTurn() {
  if (lock_) has_turn = false;
}

bool IsPlanningTimeout(const absl::Status& status) {
  return absl::IsInvalidArgument(status) && absl::StartsWith(status.message(), kTimeoutMessage);
}

std::vector<Rewrites> VariantsBeyond(Math stricter, const Workload& workload,
                                     const Target& target) {
  if (target.math <= stricter || workload.user_kernel) return {};
  std::vector<Rewrites> variants = Variants(workload, target);
  std::erase_if(variants, [&](const Rewrites& steps) { return LevelOf(steps) <= stricter; });
  return variants;
}

absl::Status Planner::WithinLimit(absl::FunctionRef<absl::Status()> step) const {
  const auto poll = [this, deadline = ThreadTime() + time_limit] {
    if (ThreadTime() < deadline) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        kTimeoutMessage, absl::ToDoubleSeconds(time_limit), " s; split it into smaller workloads"));
  };
  const InterruptionScope scope(poll, InterruptionScope::kCostlyPollInterval);
  const absl::Status status = step();
  return scope.status().ok() ? status : scope.status();
}

absl::Status Planner::OnIdleCores(absl::FunctionRef<absl::Status()> step) const {
  return WithinLimit([&] {
    const PlanningTurn turn;
    HONE_RETURN_IF_ERROR(CheckInterruption());
    return step();
  });
}

absl::StatusOr<std::string> Planner::PlanDefault(
    const Workload& workload, const Target& target,
    const std::optional<std::string>& user_template) const {
  absl::StatusOr<std::string> schedule;
  HONE_RETURN_IF_ERROR(OnIdleCores(
      [&] { return (schedule = default_schedule(workload, target, user_template)).status(); }));
  return schedule;
}

absl::StatusOr<double> Planner::EstimateDefault(const Workload& workload, const Target& target,
                                                const Rewrites& variant, int most_plans) const {
  absl::StatusOr<double> seconds;
  HONE_RETURN_IF_ERROR(OnIdleCores(
      [&] { return (seconds = default_seconds(workload, target, variant, most_plans)).status(); }));
  return seconds;
}

absl::StatusOr<std::string> Planner::PlanBaseline(const Workload& workload, Target target) const {
  target.math = Math::kIeee;
  return PlanDefault(workload, target);
}

absl::StatusOr<std::vector<Template>> Planner::PlanSpace(
    const Workload& workload, const Target& target,
    const std::optional<std::string>& user_template) const {
  std::optional<Template> given;
  if (user_template || workload.user_kernel) {
    HONE_ASSIGN_OR_RETURN(given, Template::Parse(user_template.value_or(""), workload, target));
  }
  if (given && workload.user_kernel) return std::vector{*given};
  std::vector<Template> space;
  HONE_RETURN_IF_ERROR(OnIdleCores([&] {
    space = generate_space(workload, target, given ? &*given : nullptr);
    return absl::OkStatus();
  }));
  return space;
}

absl::StatusOr<std::unique_ptr<Search>> Planner::PlanSearch(const Workload& workload,
                                                            const Target& target,
                                                            const SearchOptions& options) const {
  absl::StatusOr<std::unique_ptr<Search>> search;
  HONE_RETURN_IF_ERROR(
      OnIdleCores([&] { return (search = create_search(workload, target, options)).status(); }));
  return search;
}

}  // namespace hone
