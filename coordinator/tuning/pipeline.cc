#include "coordinator/tuning/pipeline.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "common/schedule/schedule.h"

namespace hone {
namespace {

constexpr const char* kBaselineId = "(baseline)";
// A best is ranked at no less than this share of the least time that any best has taken.
constexpr double kLeastRankedShare = 0.85;
constexpr double kLeastGain = 0.999;

void SetOutcome(v1::Record& record, v1::Outcome outcome, const std::string& message) {
  record.set_outcome(outcome);
  record.set_message(message);
}

// Counts a lease that ended with no result for `candidate`, and returns whether to try again.
bool TryAgain(Candidate& candidate, const LeaseEvent& event) {
  if (event.excused || ++candidate.attempts < kMaxAttempts) return true;
  SetOutcome(candidate.record(), v1::OUTCOME_WORKER_LOST,
             absl::StrCat("set aside after ", kMaxAttempts, " attempts; the last: ",
                          event.report.has_error() ? event.report.error().message() : "no result"));
  return false;
}

void Describe(const std::string& id, const v1::Kernel& kernel, const Target& target,
              v1::Candidate& message) {
  message.set_id(id);
  *message.mutable_kernel() = kernel;
  if (target.device == Device::kCpu) message.mutable_kernel()->clear_object();
}

}  // namespace

bool IsCircumstantial(v1::Outcome outcome) {
  return outcome == v1::OUTCOME_TIMEOUT || outcome == v1::OUTCOME_COMPILE_TIMEOUT ||
         outcome == v1::OUTCOME_OUT_OF_MEMORY || outcome == v1::OUTCOME_WORKER_LOST;
}

void SetMeasurement(const v1::Measurement& measurement, const v1::WorkerInfo& runner,
                    v1::Record& record) {
  SetOutcome(record, measurement.outcome(), measurement.message());
  record.set_seconds(measurement.seconds());
  *record.mutable_samples() = measurement.samples();
  record.set_ratio(measurement.ratio());
  record.set_reference_id(measurement.reference_id());
  record.set_disturbed(measurement.disturbed());
  if (measurement.has_limits()) *record.mutable_limits() = measurement.limits();
  record.set_runner(runner.name());
  record.set_driver(runner.driver());
}

Pipeline::Pipeline(WorkQueue& queue, const ResolvedWorkload& resolved, Target target,
                   Options options)
    : queue_(queue), resolved_(resolved), target_(std::move(target)), options_(std::move(options)) {
  BuildBaseline(options_.baseline);
}

Pipeline::~Pipeline() { queue_.CancelAll(); }

void Pipeline::Add(Candidate candidate) {
  if (candidate.trial.kernel != nullptr) {
    ready_.push_back(std::move(candidate));
  } else {
    SubmitBuild({.part = Part::kCandidate, .candidate = std::move(candidate)});
  }
}

void Pipeline::SetIncumbent(const std::optional<StoredRecord>& best,
                            std::shared_ptr<const v1::Kernel> kernel) {
  best_id_ = best ? best->record.id() : "";
  incumbent_.reset();
  if (best) {
    least_seconds_ = std::min(least_seconds_, best->record.seconds());
    // One that has to be built was never checked here.
    const v1::Purpose purpose = kernel == nullptr ? v1::PURPOSE_CHECK : v1::PURPOSE_TRIAL;
    incumbent_ = {.trial = {.stored = *best, .kernel = std::move(kernel)},
                  .purpose = purpose,
                  .is_new = false};
    if (purpose == v1::PURPOSE_CHECK) {
      SubmitBuild({.part = Part::kIncumbent, .candidate = *incumbent_});
    }
  }
  for (auto batch = batches_.begin(); batch != batches_.end();) {
    if (queue_.Withdraw(batch->first)) {
      TakeBack(batch->second);
      batch = batches_.erase(batch);
    } else {
      ++batch;
    }
  }
}

absl::StatusOr<std::vector<Candidate>> Pipeline::Take(std::span<LeaseEvent> events) {
  HONE_RETURN_IF_ERROR(status_);
  for (LeaseEvent& event : events) {
    if (!builds_.contains(event.lease_id) && !batches_.contains(event.lease_id)) continue;
    const absl::Status error = FromError(event.report.error());
    if (IsRefusal(error)) {
      status_.Update(error);
    } else if (builds_.contains(event.lease_id)) {
      OnBuildEvent(event);
    } else {
      OnBatchEvent(event);
    }
  }
  // Results come out before an error does.
  if (ended_.empty()) HONE_RETURN_IF_ERROR(status_);
  return std::exchange(ended_, {});
}

v1::Lease Pipeline::NewLease() const {
  v1::Lease lease;
  *lease.mutable_workload() = resolved_.spec;
  *lease.mutable_options() = options_.measure;
  return lease;
}

void Pipeline::BuildBaseline(const std::string& schedule) {
  baseline_ = nullptr;
  Build build{.part = Part::kBaseline};
  build.candidate.record().set_schedule(schedule);
  SubmitBuild(std::move(build));
}

void Pipeline::SubmitBuild(Build build) {
  absl::StatusOr<std::string> schedule =
      resolved_.InOwnNames(build.candidate.record().schedule(), target_);
  status_.Update(schedule.status());
  if (!schedule.ok()) return;
  v1::Lease lease = NewLease();
  if (build.part != Part::kCandidate) lease.clear_options();  // A job's limits are for its trials.
  lease.mutable_compile()->set_schedule(*std::move(schedule));
  builds_.emplace(queue_.Submit(std::move(lease)), std::move(build));
}

void Pipeline::Submit() {
  if (!status_.ok()) return queue_.Wake();  // For Take to report it.
  if (baseline_ == nullptr || (incumbent_ && incumbent_->trial.kernel == nullptr)) return;
  while (ready_.size() >= options_.batch_size || (!ready_.empty() && builds_.empty())) {
    Batch batch{.baseline = baseline_, .incumbent = incumbent_};
    v1::Lease lease = NewLease();
    v1::BatchWork& work = *lease.mutable_batch();
    work.set_seed(options_.seed);
    Describe(kBaselineId, *baseline_, target_, *work.mutable_baseline());
    for (; !ready_.empty() && batch.unreported.size() < options_.batch_size; ready_.pop_front()) {
      const Candidate& candidate = batch.unreported.emplace_back(std::move(ready_.front()));
      v1::Candidate& message = *work.add_candidates();
      Describe(candidate.record().id(), *candidate.trial.kernel, target_, message);
      message.set_purpose(candidate.purpose);
    }
    if (incumbent_) {
      const v1::Record& best = incumbent_->record();
      Describe(best.id(), *incumbent_->trial.kernel, target_, *work.mutable_incumbent());
      batch.ranked_seconds[best.id()] = RankedSeconds(best);
    }
    batches_.emplace(queue_.Submit(std::move(lease)), std::move(batch));
  }
}

void Pipeline::TakeBack(Batch& batch) {
  ready_.insert(ready_.begin(), batch.unreported.begin(), batch.unreported.end());
}

void Pipeline::OnBuildEvent(LeaseEvent& event) {
  v1::Report& report = event.report;
  if (!report.has_kernel() && !report.has_compile_failure() && !report.finished()) return;
  Build build = std::move(builds_.extract(event.lease_id).mapped());
  Candidate& candidate = build.candidate;
  candidate.record().set_compiler(CompilerOf(*event.worker, target_));
  if (report.has_kernel()) {
    candidate.trial.kernel = std::make_shared<v1::Kernel>(std::move(*report.mutable_kernel()));
  } else if (report.has_compile_failure()) {
    SetOutcome(candidate.record(), report.compile_failure().outcome(),
               report.compile_failure().message());
  } else if (TryAgain(candidate, event)) {
    SubmitBuild(std::move(build));
    return;
  }
  OnBuilt(std::move(build));
}

void Pipeline::OnBuilt(Build build) {
  Candidate& candidate = build.candidate;
  const bool failed = candidate.trial.kernel == nullptr;
  switch (build.part) {
    case Part::kCandidate:
      if (failed) {
        ended_.push_back(std::move(candidate));
      } else {
        ready_.push_back(std::move(candidate));
      }
      break;
    case Part::kBaseline:
      baseline_ = candidate.trial.kernel;
      if (failed) OnBaselineFailure(candidate.record().outcome(), candidate.record().message());
      break;
    case Part::kIncumbent:
      if (failed) {
        OnIncumbentFailure(std::move(candidate));
      } else if (incumbent_ && candidate.record().id() == best_id_) {
        incumbent_->trial.kernel = candidate.trial.kernel;
      }
      break;
  }
}

void Pipeline::OnBatchEvent(const LeaseEvent& event) {
  started_ = true;
  Batch& batch = batches_.at(event.lease_id);
  if (event.report.has_measurement()) {
    OnMeasurement(batch, event.report.measurement(), *event.worker);
  }
  if (!event.report.finished()) return;
  // A runner takes its candidates in order, so only the first that is left can be to blame.
  if (!batch.unreported.empty() && !batch.excused && !TryAgain(batch.unreported.front(), event)) {
    ended_.push_back(std::move(batch.unreported.front()));
    batch.unreported.pop_front();
  }
  TakeBack(batch);
  batches_.erase(event.lease_id);
}

void Pipeline::OnMeasurement(Batch& batch, const v1::Measurement& measurement,
                             const v1::WorkerInfo& runner) {
  const std::string& id = measurement.candidate_id();
  const auto found = std::ranges::find_if(
      batch.unreported, [&](const Candidate& candidate) { return candidate.record().id() == id; });
  if (found == batch.unreported.end()) {
    if (measurement.outcome() == v1::OUTCOME_OK) return;
    if (id == kBaselineId) {
      batch.excused = true;
      if (batch.baseline == baseline_) {
        OnBaselineFailure(measurement.outcome(), measurement.message());
      }
    } else if (batch.incumbent && id == batch.incumbent->record().id()) {
      SetOutcome(batch.incumbent->record(), measurement.outcome(), measurement.message());
      OnIncumbentFailure(*std::exchange(batch.incumbent, std::nullopt));
    }
    return;
  }
  Candidate& candidate = ended_.emplace_back(std::move(*found));
  batch.unreported.erase(found);
  v1::Record& record = candidate.record();
  SetMeasurement(measurement, runner, record);
  const auto reference = batch.ranked_seconds.find(measurement.reference_id());
  const bool compared = reference != batch.ranked_seconds.end() && measurement.ratio() > 0;
  record.set_ranked_seconds(compared ? measurement.ratio() * reference->second
                                     : measurement.seconds());
  candidate.trial.beat.reset();
  if (!measurement.confirmed() || measurement.outcome() != v1::OUTCOME_OK) return;
  candidate.trial.beat = measurement.reference_id();
  least_seconds_ = std::min(least_seconds_, measurement.seconds());
  if (compared) {
    // Wins in different states of the machine multiply to more than was gained. Unchecked, that
    // would rank every later trial ahead of every earlier one.
    const double floor =
        std::min(kLeastRankedShare * least_seconds_, kLeastGain * reference->second);
    record.set_ranked_seconds(std::max(record.ranked_seconds(), floor));
  }
  batch.ranked_seconds[id] = record.ranked_seconds();
}

void Pipeline::OnBaselineFailure(v1::Outcome outcome, const std::string& message) {
  const std::string why = absl::StrCat(OutcomeText(outcome), ": ", message);
  if (std::exchange(baseline_is_plain_, true)) {
    status_.Update(absl::FailedPreconditionError(absl::StrCat(
        "there is nothing to check kernels against: the default schedule failed, and so did the "
        "plain one (",
        why, ")")));
    return;
  }
  Log(Severity::kWarning, "the default schedule failed; checking against the plain one",
      {{"workload", resolved_.Title()}, {"reason", why}});
  BuildBaseline(ScheduleText({}, resolved_.canonical));
}

void Pipeline::OnIncumbentFailure(Candidate incumbent) {
  if (incumbent.purpose != v1::PURPOSE_CHECK && IsCircumstantial(incumbent.record().outcome())) {
    return;
  }
  if (incumbent.record().id() == best_id_) incumbent_.reset();
  ended_.push_back(std::move(incumbent));
}

}  // namespace hone
