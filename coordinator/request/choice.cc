#include "coordinator/request/choice.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/host/core_lock.h"
#include "coordinator/request/targets.h"

namespace hone {
namespace {

constexpr int kMaxNearTargets = 8;
constexpr int kMaxRecordsToMatch = 5'000;

// A later release may have stored a model that this one does not know.
std::vector<Target> KnownTargets(const std::vector<std::string>& texts) {
  std::vector<Target> targets;
  for (const std::string& text : texts) {
    if (absl::StatusOr<Target> target = ParseTarget(text); target.ok()) targets.push_back(*target);
  }
  return targets;
}

absl::StatusOr<std::vector<Target>> TargetsWithBest(Store& store, const std::string& key) {
  HONE_ASSIGN_OR_RETURN(const std::vector<std::string> texts, store.TargetsWithBest(key));
  return KnownTargets(texts);
}

absl::StatusOr<std::vector<Target>> AllTargets(Store& store) {
  HONE_ASSIGN_OR_RETURN(const std::vector<v1::TargetSummary> summaries, store.ListTargets());
  std::vector<std::string> texts;
  texts.reserve(summaries.size());
  for (const v1::TargetSummary& summary : summaries) texts.push_back(summary.target());
  return KnownTargets(texts);
}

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

absl::StatusOr<Chosen> ChooseBeforeKnobs(const Environment& env, const ResolvedWorkload& resolved,
                                         const Target& target, const v1::ScheduleChoice& choice,
                                         const std::optional<StoredRecord>& best) {
  Chosen chosen;
  if (choice.has_record_id()) {
    HONE_ASSIGN_OR_RETURN(chosen.record, FindRecord(env.store, resolved, choice.record_id()));
  } else if (choice.has_text()) {
    HONE_RETURN_IF_ERROR(ParseChoice(choice, resolved, target).status());
    HONE_ASSIGN_OR_RETURN(chosen.schedule, PlanDefault(env, resolved, target, choice.text()));
  } else if (best && !choice.default_schedule()) {
    chosen.record = best;
  } else {
    HONE_ASSIGN_OR_RETURN(chosen.schedule, PlanDefault(env, resolved, target));
    chosen.is_default = true;
  }
  if (chosen.record) chosen.schedule = chosen.record->record.schedule();
  return chosen;
}

// Whether `schedule` is `space` with each knob held at one of its values.
bool IsPointOf(const Template& space, const Template& schedule, const Workload& workload) {
  if (space.knobs().size() != schedule.knobs().size()) return false;
  const std::vector<int64_t> values = schedule.InitialValues();
  for (int i = 0; i < values.size(); ++i) {
    if (!std::ranges::binary_search(space.knobs()[i].values, values[i])) return false;
  }
  return space.Fixed(values).Text(workload) == schedule.Text(workload);
}

}  // namespace

absl::StatusOr<Target> LookUpTarget(const Environment& env, const std::string& workload_key,
                                    const std::string& text, const v1::TargetOptions& options) {
  HONE_ASSIGN_OR_RETURN(std::optional<Target> target, ResolveTarget(text, options, env.Machines()));
  if (target) return *target;
  HONE_ASSIGN_OR_RETURN(
      const std::vector<Target> stored,
      workload_key.empty() ? AllTargets(env.store) : TargetsWithBest(env.store, workload_key));
  HONE_ASSIGN_OR_RETURN(target, ResolveTarget(text, options, stored));
  if (target) return *target;
  if (text.find(':') != std::string::npos) return ParseTarget(text, options);
  return absl::NotFoundError(absl::StrCat(
      "no runner and no record of this workload says which '", text.empty() ? "cpu" : text,
      "' is meant; name a model, as in cpu:znver3 or cuda:sm_90"));
}

absl::StatusOr<std::string> TargetOfChoice(const Environment& env, const ResolvedWorkload& resolved,
                                           const v1::ScheduleChoice& choice,
                                           const std::string& text) {
  if (!choice.has_record_id()) return text;
  HONE_ASSIGN_OR_RETURN(const StoredRecord stored,
                        FindRecord(env.store, resolved, choice.record_id()));
  return text.empty() ? stored.record.target() : text;
}

absl::StatusOr<StoredRecord> LookUpBest(const Environment& env, const std::string& workload_key,
                                        const Target& target, bool nearest,
                                        std::vector<std::string>& warnings) {
  HONE_ASSIGN_OR_RETURN(std::optional<StoredRecord> best,
                        env.store.FindBest(workload_key, TargetText(target)));
  if (best) return *std::move(best);
  std::string miss = absl::StrCat("no record of this workload for ", TargetText(target));
  HONE_ASSIGN_OR_RETURN(std::vector<Target> near, TargetsWithBest(env.store, workload_key));
  near = NearTargets(target, std::move(near));
  if (nearest && !near.empty() && CanRun(target, near[0])) {
    warnings.push_back(absl::StrCat(miss, "; using the best for ", TargetText(near[0])));
    return LookUpBest(env, workload_key, near[0], /*nearest=*/false, warnings);
  }
  if (!near.empty()) miss += "; near targets that have one (--nearest takes the first that runs):";
  for (int i = 0; i < near.size() && i < kMaxNearTargets; ++i) {
    absl::StrAppend(&miss, "\n  ", TargetText(near[i]),
                    CanRun(target, near[i]) ? "" : " (cannot run there)");
  }
  return absl::NotFoundError(miss);
}

absl::StatusOr<std::string> PlanDefault(const Environment& env, const ResolvedWorkload& resolved,
                                        const Target& target,
                                        const std::optional<std::string>& user_template) {
  const CoreLock turn = CoreLock::ForWork();
  return env.planner.default_schedule(resolved.workload, target, user_template);
}

absl::StatusOr<Template> ParseChoice(const v1::ScheduleChoice& choice,
                                     const ResolvedWorkload& resolved, const Target& target) {
  const std::string name = choice.file_name().empty() ? "<schedule>" : choice.file_name();
  HONE_ASSIGN_OR_RETURN(Template given,
                        Template::Parse(choice.text(), resolved.workload, target, name));
  for (TensorId stage = 0; stage < std::ssize(resolved.workload.tensors); ++stage) {
    if (given.Mentions(stage)) return given;
  }
  return absl::InvalidArgumentError(name + " has no step for any stage");
}

absl::StatusOr<Chosen> ChooseSchedule(const Environment& env, const ResolvedWorkload& resolved,
                                      const Target& target, const v1::ScheduleChoice& choice,
                                      const std::optional<StoredRecord>& best) {
  HONE_ASSIGN_OR_RETURN(Chosen chosen, ChooseBeforeKnobs(env, resolved, target, choice, best));
  const bool moved = chosen.record && chosen.record->record.target() != TargetText(target);
  if (choice.knobs().empty() && !moved) return chosen;
  HONE_ASSIGN_OR_RETURN(const Template base,
                        Template::Parse(chosen.schedule, resolved.canonical, target));
  HONE_ASSIGN_OR_RETURN(const Template changed,
                        base.WithKnobs({choice.knobs().begin(), choice.knobs().end()}));
  // Planning a fixed schedule only checks that it is legal.
  HONE_ASSIGN_OR_RETURN(std::string schedule,
                        PlanDefault(env, resolved, target, changed.Text(resolved.workload)));
  return Chosen{.schedule = std::move(schedule)};
}

absl::StatusOr<std::optional<std::string>> ChooseTemplate(const Environment& env,
                                                          const ResolvedWorkload& resolved,
                                                          const Target& target,
                                                          const v1::ScheduleChoice& choice) {
  if (choice.knobs().empty()) {
    if (choice.from_case() == v1::ScheduleChoice::FROM_NOT_SET) return std::nullopt;
    if (choice.has_text()) {
      HONE_RETURN_IF_ERROR(ParseChoice(choice, resolved, target).status());
      return choice.text();
    }
  }
  HONE_ASSIGN_OR_RETURN(const auto best, env.store.FindBest(resolved.key, TargetText(target)));
  HONE_ASSIGN_OR_RETURN(const Chosen chosen, ChooseSchedule(env, resolved, target, choice, best));
  HONE_ASSIGN_OR_RETURN(std::string text, resolved.InOwnNames(chosen.schedule, target));
  return text;
}

absl::StatusOr<std::optional<StoredRecord>> FastestWithin(const Environment& env,
                                                          const ResolvedWorkload& resolved,
                                                          const Target& target,
                                                          const std::string& user_template) {
  HONE_ASSIGN_OR_RETURN(std::vector<StoredRecord> ranking,
                        env.store.Ranking(resolved.key, TargetText(target), kMaxRecordsToMatch));
  if (ranking.empty()) return std::nullopt;
  HONE_ASSIGN_OR_RETURN(const Template given,
                        Template::Parse(user_template, resolved.workload, target));
  const CoreLock turn = CoreLock::ForWork();
  const std::vector<Template> space = env.planner.generate_space(resolved.workload, target, &given);
  for (StoredRecord& stored : ranking) {
    HONE_ASSIGN_OR_RETURN(const Template schedule,
                          Template::Parse(stored.record.schedule(), resolved.canonical, target));
    for (const Template& part : space) {
      if (IsPointOf(part, schedule, resolved.canonical)) return std::move(stored);
    }
  }
  return std::nullopt;
}

}  // namespace hone
