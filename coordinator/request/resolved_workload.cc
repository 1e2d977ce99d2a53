#include "coordinator/request/resolved_workload.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "coordinator/request/ids.h"

namespace hone {
namespace {

std::string ParamsText(const v1::WorkloadSpec& spec) {
  const std::map<std::string, std::string> sorted(spec.params().begin(), spec.params().end());
  return absl::StrJoin(sorted, " ", absl::PairFormatter("="));
}

// Workloads with the same tensors and axes, whatever their extents, can read each other's
// schedules.
std::string Family(const Workload& workload) {
  std::string outline;
  for (const Tensor& tensor : workload.tensors) {
    absl::StrAppend(&outline, static_cast<int>(tensor.role), ",", tensor.rank(), ",",
                    tensor.stage ? tensor.stage->axes.size() : 0, ";");
  }
  return Digest(outline);
}

}  // namespace

absl::Status RefuseModel(const v1::WorkloadSpec& spec) {
  if (!spec.has_model()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "a model has a kernel for each task: ask about the workload of one that ListTasks gives");
}

double ShownSeconds(const v1::Record& record, const v1::Record& best, bool of_model) {
  // Records may have been timed at different points of a range, which no one scale relates.
  if (!record.points().empty() && !of_model) return record.seconds();
  if (of_model) return RankedSeconds(record);
  return best.seconds() * (RankedSeconds(record) / RankedSeconds(best));
}

absl::StatusOr<ResolvedWorkload> ResolvedWorkload::Create(const v1::WorkloadSpec& spec) {
  HONE_RETURN_IF_ERROR(RefuseModel(spec));
  ResolvedWorkload resolved;
  HONE_ASSIGN_OR_RETURN(resolved.spec, WithSource(spec));
  HONE_ASSIGN_OR_RETURN(resolved.workload, ResolveWorkload(resolved.spec));
  resolved.canonical = WithCanonicalNames(resolved.workload);
  resolved.key = WorkloadKey(resolved.workload);
  resolved.source = {.id = Digest(absl::StrCat(Digest(resolved.spec.source()), ParamsText(spec))),
                     .family = Family(resolved.workload),
                     .operations = CountOperations(resolved.workload),
                     .spec = resolved.spec};
  resolved.source.spec.clear_name();
  return resolved;
}

absl::StatusOr<std::string> ResolvedWorkload::InOwnNames(const std::string& canonical_schedule,
                                                         const Target& target) const {
  HONE_ASSIGN_OR_RETURN(const Template parsed,
                        Template::Parse(canonical_schedule, canonical, target));
  return parsed.Text(workload);
}

absl::StatusOr<Template> ResolvedWorkload::ScheduleOf(const v1::Record& record) const {
  const absl::StatusOr<Target> target = ParseTarget(record.target());
  absl::StatusOr<Template> schedule =
      target.ok() ? Template::Parse(record.schedule(), canonical, *target) : target.status();
  if (schedule.ok()) return schedule;
  HONE_RETURN_IF_ERROR(CheckInterruption());
  const std::string notice =
      absl::StrCat("record ", record.id(), " is damaged in the database, and is skipped");
  Log(Severity::kWarning, "unreadable row",
      {{"reason", notice}, {"cause", schedule.status().message()}});
  return absl::DataLossError(notice);
}

absl::StatusOr<v1::Record> ResolvedWorkload::Present(v1::Record record) const {
  HONE_ASSIGN_OR_RETURN(const Template schedule, ScheduleOf(record));
  record.set_schedule(schedule.Text(workload));
  record.clear_shown_seconds();
  record.set_source(spec.source());
  *record.mutable_params() = spec.params();
  return record;
}

std::string ResolvedWorkload::Title() const {
  return absl::StrCat(spec.name().empty() ? key.substr(0, 12) : spec.name(),
                      spec.params().empty() ? "" : " ", ParamsText(spec));
}

}  // namespace hone
