#pragma once

#include <optional>
#include <string>

#include "coordinator/request/planner.h"
#include "coordinator/request/resolved_workload.h"
#include "coordinator/store/store.h"

namespace hone {

// Returns the record's target if `choice` names a record and `text` is empty, and otherwise `text`.
absl::StatusOr<std::string> TargetOfChoice(Store& store, const ResolvedWorkload& resolved,
                                           const v1::ScheduleChoice& choice,
                                           const std::string& text);

struct ChosenSchedule {
  std::string schedule;  // It uses canonical names.
  // It is set if the schedule is this record's, unchanged and on the record's own target.
  std::optional<StoredRecord> record;
  bool is_default = false;
};

// Works out what a request's ScheduleChoice means for one workload on one target.
struct ScheduleChooser {
  // Returns one schedule. A choice that names none starts from `best`, or else from the default.
  absl::StatusOr<ChosenSchedule> ChooseSchedule(const v1::ScheduleChoice& choice,
                                                const std::optional<StoredRecord>& best) const;

  // Returns the template to search within, in the workload's own names, if `choice` gives one.
  absl::StatusOr<std::optional<std::string>> ChooseTemplate(const v1::ScheduleChoice& choice) const;

  // Returns the best record, unless there is none or it is damaged.
  absl::StatusOr<std::optional<StoredRecord>> Best() const;

  // Returns the fastest stored record whose schedule a search within the template could propose.
  absl::StatusOr<std::optional<StoredRecord>> FastestWithin(const std::string& user_template) const;

  // Checks that the text of `choice` parses, and has a step for some stage.
  absl::Status CheckText(const v1::ScheduleChoice& choice) const;

  Store& store;
  const Planner& planner;
  const ResolvedWorkload& resolved;
  const Target& target;
};

}  // namespace hone
