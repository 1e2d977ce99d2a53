#include "coordinator/tuning/generated_rival.h"

#include <utility>

#include "common/base/status.h"
#include "coordinator/request/choice.h"

namespace hone {
namespace {

// A member of a batch needs an id, and the default schedule has no record.
constexpr const char* kDefaultRivalId = "(generated)";

}  // namespace

absl::StatusOr<Candidate> GeneratedRival(const JobContext& context,
                                         const ResolvedWorkload& formula) {
  Target target = context.target;
  target.math = Math::kIeee;
  const ScheduleChooser chooser{context.store, context.planner, formula, target};
  HONE_ASSIGN_OR_RETURN(const auto best, chooser.Best());
  HONE_ASSIGN_OR_RETURN(ChosenSchedule chosen, chooser.ChooseSchedule({}, best));
  Candidate rival{.purpose = v1::PURPOSE_COMPARE, .is_new = false, .of_formula = true};
  rival.record().set_id(best ? best->record.id() : kDefaultRivalId);
  rival.record().set_workload_key(formula.key);
  rival.record().set_target(TargetText(target));
  rival.record().set_schedule(std::move(chosen.schedule));
  rival.record().set_operations(formula.source.operations);
  return rival;
}

absl::StatusOr<v1::Record> PresentRival(const ResolvedWorkload& formula, v1::Record result) {
  if (result.id() == kDefaultRivalId) result.clear_id();
  return formula.Present(std::move(result));
}

}  // namespace hone
