#include "common/rpc/applied_steps.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "common/schedule/template.h"

namespace hone {
namespace {

absl::StatusOr<std::string> InstantiatedText(const v1::Record& record) {
  if (record.has_user_kernel()) return record.schedule().substr(record.schedule().find('\n') + 1);
  v1::WorkloadSpec spec;
  spec.set_source(record.source());
  *spec.mutable_params() = record.params();
  HONE_ASSIGN_OR_RETURN(const Workload workload, ResolveWorkload(spec));
  HONE_ASSIGN_OR_RETURN(const Target target, ParseTarget(record.target()));
  HONE_ASSIGN_OR_RETURN(const Template fixed, Template::Parse(record.schedule(), workload, target));
  HONE_ASSIGN_OR_RETURN(const Schedule schedule, fixed.Instantiate(fixed.InitialValues()));
  std::string knobs;
  for (const Knob& knob : fixed.knobs()) absl::StrAppend(&knobs, " ", knob.name, "=", knob.initial);
  return (knobs.empty() ? "" : "# Knobs:" + knobs + "\n") + ScheduleText(schedule, workload);
}

}  // namespace

std::string AppliedSteps(const v1::Record& record) {
  return InstantiatedText(record).value_or(record.schedule());
}

}  // namespace hone
