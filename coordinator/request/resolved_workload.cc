#include "coordinator/request/resolved_workload.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "common/workload/sizes.h"
#include "common/workload/user_kernel.h"
#include "coordinator/request/ids.h"

namespace hone {
namespace {

std::string ParamsText(const v1::WorkloadSpec& spec) {
  const std::map<std::string, std::string> sorted(spec.params().begin(), spec.params().end());
  return absl::StrJoin(sorted, " ", absl::PairFormatter("="));
}

std::string WithParams(const std::string& name, const v1::WorkloadSpec& spec) {
  return absl::StrCat(name, spec.params().empty() ? "" : " ", ParamsText(spec));
}

// Workloads with the same tensors and axes, whatever their extents, can read each other's
// schedules. A user's kernel can read only those of the same source.
std::string Family(Workload workload) {
  if (workload.user_kernel) return WorkloadKey({.user_kernel = std::move(workload.user_kernel)});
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
  return absl::InvalidArgumentError(absl::StrCat(
      spec.model().plain() ? "a workload with state, or with a size that data decides," : "a model",
      " has a kernel for each task: ask about the workload of one that ListTasks gives"));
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
  MakeModelIfNeeded(resolved.workload, resolved.spec);
  HONE_RETURN_IF_ERROR(RefuseModel(resolved.spec));
  resolved.canonical = WithCanonicalNames(resolved.workload);
  resolved.key = WorkloadKey(resolved.workload);
  resolved.source = {.id = Digest(absl::StrCat(Digest(resolved.spec.source()), ParamsText(spec))),
                     .family = Family(resolved.workload),
                     .operations = CountOperations(resolved.workload),
                     .spec = resolved.spec};
  resolved.source.spec.clear_name();
  // The text alone does not tell such kernels apart, since their headers may differ.
  if (resolved.workload.user_kernel) resolved.source.id = Digest(resolved.source.id + resolved.key);
  if (const auto formula = FormulaOf(resolved.spec, resolved.workload)) {
    HONE_ASSIGN_OR_RETURN(ResolvedWorkload own, Create(*formula));
    resolved.formula = std::make_shared<const ResolvedWorkload>(std::move(own));
  }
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
  *record.mutable_params() = spec.params();
  if (spec.has_user_kernel()) {
    record.mutable_user_kernel()->set_language(spec.user_kernel().language());
    record.mutable_user_kernel()->set_file_name(spec.user_kernel().file_name());
  } else {
    record.set_source(spec.source());
  }
  return record;
}

void ResolvedWorkload::AddCode(v1::Record& record) const {
  record.set_source(spec.source());
  if (spec.has_user_kernel()) *record.mutable_user_kernel() = spec.user_kernel();
}

std::string ResolvedWorkload::language() const {
  return workload.user_kernel ? LanguageName(workload.user_kernel->files.language) : "";
}

std::string ResolvedWorkload::Shapes() const {
  const auto list = [&](const std::vector<TensorId>& ids) {
    return absl::StrJoin(ids, ", ", [&](std::string* text, TensorId id) {
      const Tensor& tensor = workload.tensors[id];
      absl::StrAppend(text, std::string(TypeName(tensor.type)),
                      ShapeText(tensor, workload.sizes, ","));
    });
  };
  std::vector<std::string> operands = {list(workload.WithRole(Role::kInput))};
  if (const std::vector<TensorId> constants = workload.WithRole(Role::kConst); !constants.empty()) {
    const auto bytes = [&](TensorId id) { return workload.tensors[id].bytes(); };
    operands.push_back(list({std::ranges::max(constants, {}, bytes)}));
  }
  std::erase(operands, "");
  return absl::StrCat(absl::StrJoin(operands, " * "), " -> ",
                      list(workload.WithRole(Role::kOutput)));
}

std::string TitleOf(const v1::WorkloadSpec& spec, const std::string& key) {
  return WithParams(spec.name().empty() ? key.substr(0, 12) : spec.name(), spec);
}

std::string ResolvedWorkload::Title() const { return TitleOf(spec, key); }

std::string ResolvedWorkload::TitleWith(const std::string& name) const {
  return WithParams(name, spec);
}

}  // namespace hone
