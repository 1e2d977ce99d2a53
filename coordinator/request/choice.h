#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/request/environment.h"
#include "coordinator/request/resolved_workload.h"

namespace hone {

// What a request's words for a target, a record and a schedule mean. Schedules come back in
// canonical names.

// The target of a request that needs no runner: a machine's, else that of a best for this
// workload (with no key, of any record), else what the text gives. NotFound if it is only "cpu" and
// nothing says which.
absl::StatusOr<Target> LookUpTarget(const Environment& env, const std::string& workload_key,
                                    const std::string& text, const v1::TargetOptions& options);

// The record's target if `choice` is a record and the request names no target, else `text`.
absl::StatusOr<std::string> TargetOfChoice(const Environment& env, const ResolvedWorkload& resolved,
                                           const v1::ScheduleChoice& choice,
                                           const std::string& text);

// The best for `target`; with `nearest`, else that of the nearest target whose kernels run on it,
// with a warning. NotFound lists the near targets.
absl::StatusOr<StoredRecord> LookUpBest(const Environment& env, const std::string& workload_key,
                                        const Target& target, bool nearest,
                                        std::vector<std::string>& warnings);

// Takes its turn on the cores. `user_template` is in the workload's own names.
absl::StatusOr<std::string> PlanDefault(const Environment& env, const ResolvedWorkload& resolved,
                                        const Target& target,
                                        const std::optional<std::string>& user_template = {});

absl::StatusOr<Template> ParseChoice(const v1::ScheduleChoice& choice,
                                     const ResolvedWorkload& resolved, const Target& target);

struct Chosen {
  std::string schedule;
  std::optional<StoredRecord> record;  // If it is this record's, unchanged and on its own target.
  bool is_default = false;
};

// One schedule. A choice that names none starts from `best`, or else from the default.
absl::StatusOr<Chosen> ChooseSchedule(const Environment& env, const ResolvedWorkload& resolved,
                                      const Target& target, const v1::ScheduleChoice& choice,
                                      const std::optional<StoredRecord>& best);

// The template to search within, in the workload's own names, if `choice` gives one.
absl::StatusOr<std::optional<std::string>> ChooseTemplate(const Environment& env,
                                                          const ResolvedWorkload& resolved,
                                                          const Target& target,
                                                          const v1::ScheduleChoice& choice);

// The fastest stored record whose schedule a search within `user_template` could propose.
absl::StatusOr<std::optional<StoredRecord>> FastestWithin(const Environment& env,
                                                          const ResolvedWorkload& resolved,
                                                          const Target& target,
                                                          const std::string& user_template);

}  // namespace hone
