#include "coordinator/dispatch/batches.h"

namespace hone {

v1::Candidate BatchMember(const std::string& id, const v1::Kernel& kernel, const Target& target,
                          v1::Purpose purpose) {
  v1::Candidate member;
  member.set_id(id);
  member.set_purpose(purpose);
  *member.mutable_kernel() = kernel;
  if (target.device == Device::kCpu) member.mutable_kernel()->clear_object();
  return member;
}

bool IsCircumstantial(v1::Outcome outcome) {
  return outcome == v1::OUTCOME_TIMEOUT || outcome == v1::OUTCOME_COMPILE_TIMEOUT ||
         outcome == v1::OUTCOME_OUT_OF_MEMORY || outcome == v1::OUTCOME_WORKER_LOST;
}

void SetMeasurement(const v1::Measurement& measurement, const v1::WorkerInfo& runner,
                    v1::Record& record) {
  record.set_outcome(measurement.outcome());
  record.set_message(measurement.message());
  record.set_seconds(measurement.seconds());
  *record.mutable_samples() = measurement.samples();
  record.set_ratio(measurement.ratio());
  record.set_reference_id(measurement.reference_id());
  record.set_disturbed(measurement.disturbed());
  *record.mutable_points() = measurement.points();
  if (measurement.has_limits()) *record.mutable_limits() = measurement.limits();
  record.set_runner(runner.name());
  record.set_driver(runner.driver());
}

}  // namespace hone
