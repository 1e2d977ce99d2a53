#pragma once

#include <optional>
#include <string>

#include "coordinator/request/planner.h"
#include "coordinator/request/resolved_workload.h"
#include "coordinator/store/store.h"

namespace hone {

// Returns the record's target if `choice` names a record and `text` is empty, and otherwise `text`.
// The record's level of arithmetic is left out, since only the request may loosen that.
absl::StatusOr<std::string> TargetOfChoice(Store& store, const ResolvedWorkload& resolved,
                                           const v1::ScheduleChoice& choice,
                                           const std::string& text);

struct ChosenSchedule {
  std::string schedule;  // It uses canonical names.
  // It is set if the schedule is this record's, unchanged, and the target is the record's own or
  // differs from that only by a looser level of arithmetic.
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

  // Returns whether the default schedule is likely to be faster than `best`, which may serve this
  // target. That can be only if the target's level of arithmetic is looser than the record's.
  absl::StatusOr<bool> DefaultOutruns(const StoredRecord& best) const;

  // Returns the fastest stored record whose schedule a search within the template could propose.
  absl::StatusOr<std::optional<StoredRecord>> FastestWithin(const std::string& user_template) const;

  // InvalidArgument if `choice` names a record of a looser level of arithmetic than the target's.
  absl::Status CheckLevel(const v1::ScheduleChoice& choice) const;

  // Checks that the text of `choice` parses, and has a step for some stage.
  absl::Status CheckText(const v1::ScheduleChoice& choice) const;

  Store& store;
  const Planner& planner;
  const ResolvedWorkload& resolved;
  const Target& target;
};

}  // namespace hone
