#include "coordinator/request/choice.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "coordinator/request/targets.h"

namespace hone {
namespace {

constexpr int kMaxRecordsToMatch = 5'000;
// A tuned kernel is about this many times as fast as the default schedule of its own level.
constexpr double kUsualGainOfTuning = 1.15;
// A descent of this many plans ends within a few percent of the default schedule's estimate.
constexpr int kPlansToCompareLevels = 150;

absl::StatusOr<StoredRecord> FindRecord(Store& store, const ResolvedWorkload& resolved,
                                        const std::string& id) {
  if (id.empty()) return absl::InvalidArgumentError("a record's id cannot be empty");
  HONE_ASSIGN_OR_RETURN(std::vector<StoredRecord> found, store.ListRecords({.id = id}, 1));
  if (found.empty()) return absl::NotFoundError(absl::StrCat("there is no record '", id, "'"));
  if (found[0].record.workload_key() != resolved.key) {
    return absl::InvalidArgumentError(absl::StrCat(
        "record '", id, "' is of another workload, or has other parameters: its key is ",
        found[0].record.workload_key(), ", and this one's is ", resolved.key));
  }
  return std::move(found[0]);
}

// Returns whether `schedule` is `space` with each knob held at one of its values.
bool IsPointOf(const Template& space, const Template& schedule, const Workload& workload) {
  if (space.knobs().size() != schedule.knobs().size()) return false;
  const std::vector<int64_t> values = schedule.InitialValues();
  for (int i = 0; i < values.size(); ++i) {
    if (!std::ranges::binary_search(space.knobs()[i].values, values[i])) return false;
  }
  return space.Fixed(values).Text(workload) == schedule.Text(workload);
}

}  // namespace

absl::StatusOr<std::string> TargetOfChoice(Store& store, const ResolvedWorkload& resolved,
                                           const v1::ScheduleChoice& choice,
                                           const std::string& text) {
  if (!choice.has_record_id()) return text;
  HONE_ASSIGN_OR_RETURN(const StoredRecord stored, FindRecord(store, resolved, choice.record_id()));
  if (!text.empty()) return text;
  HONE_ASSIGN_OR_RETURN(Target target, ParseTarget(stored.record.target()));
  target.math = Math::kIeee;
  return TargetText(target);
}

absl::Status ScheduleChooser::CheckLevel(const v1::ScheduleChoice& choice) const {
  if (!choice.has_record_id()) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const StoredRecord stored, FindRecord(store, resolved, choice.record_id()));
  HONE_ASSIGN_OR_RETURN(const Target own, ParseTarget(stored.record.target()));
  if (own.math <= target.math) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "record '", choice.record_id(), "' was made under --math ", std::string(MathName(own.math)),
      ", and never serves the stricter ", std::string(MathName(target.math))));
}

absl::Status ScheduleChooser::CheckText(const v1::ScheduleChoice& choice) const {
  const std::string name = choice.file_name().empty() ? "<schedule>" : choice.file_name();
  HONE_ASSIGN_OR_RETURN(const Template given,
                        Template::Parse(choice.text(), resolved.workload, target, name));
  if (!given.rewrites().empty() || resolved.workload.user_kernel) return absl::OkStatus();
  for (TensorId stage = 0; stage < std::ssize(resolved.workload.tensors); ++stage) {
    if (given.Mentions(stage)) return absl::OkStatus();
  }
  return absl::InvalidArgumentError(name + " has no step for any stage");
}

absl::StatusOr<ChosenSchedule> ScheduleChooser::ChooseSchedule(
    const v1::ScheduleChoice& choice, const std::optional<StoredRecord>& best) const {
  const Workload& workload = resolved.workload;
  ChosenSchedule chosen;
  if (choice.has_record_id()) {
    HONE_RETURN_IF_ERROR(CheckLevel(choice));
    HONE_ASSIGN_OR_RETURN(chosen.record, FindRecord(store, resolved, choice.record_id()));
  } else if (choice.has_text()) {
    HONE_RETURN_IF_ERROR(CheckText(choice));
    HONE_ASSIGN_OR_RETURN(chosen.schedule, planner.PlanDefault(workload, target, choice.text()));
  } else if (best && !choice.default_schedule()) {
    chosen.record = best;
  } else {
    HONE_ASSIGN_OR_RETURN(chosen.schedule, planner.PlanDefault(workload, target));
    chosen.is_default = true;
  }
  if (chosen.record) chosen.schedule = chosen.record->record.schedule();
  const auto is_own = [&](const Target& level) {
    return level.math <= target.math && TargetText(level) == chosen.record->record.target();
  };
  const bool moved = chosen.record && std::ranges::none_of(AtEachLevel(target), is_own);
  if (choice.knobs().empty() && !moved) return chosen;

  HONE_ASSIGN_OR_RETURN(const Template base,
                        Template::Parse(chosen.schedule, resolved.canonical, target));
  HONE_ASSIGN_OR_RETURN(const Template changed,
                        base.WithKnobs({choice.knobs().begin(), choice.knobs().end()}));
  // Planning a fixed schedule only checks that it is legal.
  HONE_ASSIGN_OR_RETURN(std::string schedule,
                        planner.PlanDefault(workload, target, changed.Text(workload)));
  return ChosenSchedule{.schedule = std::move(schedule)};
}

absl::StatusOr<std::optional<std::string>> ScheduleChooser::ChooseTemplate(
    const v1::ScheduleChoice& choice) const {
  if (choice.knobs().empty()) {
    if (choice.from_case() == v1::ScheduleChoice::FROM_NOT_SET) return std::nullopt;
    if (choice.has_text()) {
      HONE_RETURN_IF_ERROR(CheckText(choice));
      return choice.text();
    }
  }
  if (resolved.workload.user_kernel && !choice.has_record_id() && !choice.default_schedule()) {
    // Its other knobs are still to be searched.
    HONE_RETURN_IF_ERROR(CheckText(choice));
    HONE_ASSIGN_OR_RETURN(const Template all,
                          Template::Parse(choice.text(), resolved.workload, target));
    HONE_ASSIGN_OR_RETURN(const Template held,
                          all.Holding({choice.knobs().begin(), choice.knobs().end()}));
    return held.Text(resolved.workload);
  }
  HONE_ASSIGN_OR_RETURN(const auto best, Best());
  HONE_ASSIGN_OR_RETURN(const ChosenSchedule chosen, ChooseSchedule(choice, best));
  HONE_ASSIGN_OR_RETURN(std::string text, resolved.InOwnNames(chosen.schedule, target));
  return text;
}

absl::StatusOr<std::optional<StoredRecord>> ScheduleChooser::Best() const {
  HONE_ASSIGN_OR_RETURN(auto best, store.FindBest(resolved.key, TargetText(target)));
  if (best && resolved.IsDamaged(best->record)) return std::nullopt;
  return best;
}

// The default schedule is the estimate's favourite, so its estimate is hardly ever above a tuned
// schedule's, even where that is faster. The record is therefore stood for by the default schedule
// of its own level, which it has beaten.
absl::StatusOr<bool> ScheduleChooser::DefaultOutruns(const StoredRecord& best) const {
  HONE_ASSIGN_OR_RETURN(const Target own, ParseTarget(best.record.target()));
  const Workload& workload = resolved.workload;
  if (VariantsBeyond(own.math, workload, target).empty()) return false;
  Target stricter = target;
  stricter.math = own.math;
  const PlanningTurn turn;
  HONE_ASSIGN_OR_RETURN(const double before,
                        planner.EstimateDefault(workload, stricter, {}, kPlansToCompareLevels));
  HONE_ASSIGN_OR_RETURN(const double after,
                        planner.EstimateDefault(workload, target, {}, kPlansToCompareLevels));
  return before > kUsualGainOfTuning * after;
}

absl::StatusOr<std::optional<StoredRecord>> ScheduleChooser::FastestWithin(
    const std::string& user_template) const {
  HONE_ASSIGN_OR_RETURN(std::vector<StoredRecord> ranking,
                        store.Ranking(resolved.key, TargetText(target), kMaxRecordsToMatch));
  if (ranking.empty()) return std::nullopt;
  HONE_ASSIGN_OR_RETURN(const std::vector<Template> space,
                        planner.PlanSpace(resolved.workload, target, user_template));
  for (StoredRecord& stored : ranking) {
    HONE_RETURN_IF_ERROR(CheckInterruption());
    const absl::StatusOr<Template> schedule = resolved.ScheduleOf(stored.record);
    if (absl::IsDataLoss(schedule.status())) continue;
    HONE_RETURN_IF_ERROR(schedule.status());
    for (const Template& part : space) {
      if (IsPointOf(part, *schedule, resolved.canonical)) return std::move(stored);
    }
  }
  return std::nullopt;
}

}  // namespace hone
