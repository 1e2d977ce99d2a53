#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/schedule/template.h"
#include "common/target/target.h"
#include "common/workload/workload.h"
#include "coordinator/store/store.h"

namespace hone {

// The workload of a request, under both its own names and the canonical ones that the store keeps.
struct ResolvedWorkload {
  // A model is refused, since it has a workload for each of its kernels.
  static absl::StatusOr<ResolvedWorkload> Create(const v1::WorkloadSpec& spec);

  absl::StatusOr<std::string> InOwnNames(const std::string& canonical_schedule,
                                         const Target& target) const;

  // Parses the schedule of a stored record of this key. If that or the record's target does not
  // parse, the record is to be skipped: the log names it, and so does the DataLoss that is
  // returned.
  absl::StatusOr<Template> ScheduleOf(const v1::Record& record) const;
  bool IsDamaged(const v1::Record& record) const {
    return absl::IsDataLoss(ScheduleOf(record).status());
  }

  // Returns such a record as if it had been made from this source. Anybody may see the result, so
  // it lacks the code of a user's kernel.
  absl::StatusOr<v1::Record> Present(v1::Record record) const;
  // Gives a presented record that code.
  void AddCode(v1::Record& record) const;

  // Returns the workload whose generated kernel others are checked against. That is this one,
  // except for a user's kernel that has a formula.
  const ResolvedWorkload& OfBaseline() const { return formula ? *formula : *this; }
  // Returns the language of a user's kernel as WorkerInfo spells it, and otherwise nothing.
  std::string language() const;

  // Returns the name and the parameters that were set: "matmul M=70 N=50".
  std::string Title() const;
  std::string TitleWith(const std::string& name) const;
  // Returns text like "f32[56,56,64] * f32[64,64,3,3] -> f32[56,56,64]". Of the constants, only the
  // largest is shown.
  std::string Shapes() const;

  v1::WorkloadSpec spec;  // Its source is filled in.
  Workload workload;
  Workload canonical;
  std::string key;
  StoredSource source;
  std::shared_ptr<const ResolvedWorkload> formula;  // Only a user's kernel may have one.
};

std::string TitleOf(const v1::WorkloadSpec& spec, const std::string& key);

absl::Status RefuseModel(const v1::WorkloadSpec& spec);

// Returns the `shown_seconds` of a good record. A model's tasks are shown at their ranked times,
// which are free of the machine's drift. Any other record is put on the scale of the time that was
// measured for `best`.
double ShownSeconds(const v1::Record& record, const v1::Record& best, bool of_model);

}  // namespace hone
