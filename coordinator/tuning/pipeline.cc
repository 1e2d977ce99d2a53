#include "coordinator/tuning/pipeline.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "common/schedule/schedule.h"
#include "coordinator/dispatch/batches.h"

namespace hone {
namespace {

// A runner hands back the rest of a batch after this long, so that other jobs get their turn soon.
constexpr double kBatchSeconds = 2;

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

}  // namespace

Pipeline::Pipeline(WorkQueue& queue, const ResolvedWorkload& resolved, Target target,
                   Options options)
    : queue_(queue),
      resolved_(resolved),
      target_(std::move(target)),
      options_(std::move(options)) {}

void Pipeline::Add(Candidate candidate) {
  BuildReferences();
  if (candidate.trial.kernel != nullptr) {
    candidate.record().set_compiler(CompilerOf(*candidate.trial.kernel, target_));
    ready_.push_back(std::move(candidate));
  } else {
    SubmitBuild({.role = Role::kCandidate, .candidate = std::move(candidate)});
  }
}

void Pipeline::SetIncumbent(const std::optional<Trial>& best) {
  incumbent_.reset();
  building_incumbent_ = false;
  if (best) {
    // A kernel that has to be built was never checked here.
    incumbent_ = {.trial = *best,
                  .purpose = best->kernel == nullptr ? v1::PURPOSE_CHECK : v1::PURPOSE_TRIAL,
                  .is_new = false};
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

std::vector<Candidate> Pipeline::Take(std::span<LeaseEvent> events) {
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
  return std::exchange(ended_, {});
}

void Pipeline::Abandon() {
  builds_.clear();
  ready_.clear();
  batches_.clear();
  building_baseline_ = building_incumbent_ = false;
}

v1::Lease Pipeline::NewLease(const ResolvedWorkload& workload) const {
  v1::Lease lease;
  *lease.mutable_workload() = workload.spec;
  *lease.mutable_options() = options_.measure;
  return lease;
}

// Starts the builds of the baseline and the incumbent, if they are lacking.
void Pipeline::BuildReferences() {
  if (baseline_ == nullptr && !std::exchange(building_baseline_, true)) {
    Build build{.role = Role::kBaseline, .candidate = {.of_formula = true}};
    build.candidate.record().set_schedule(baseline_is_plain_
                                              ? ScheduleText({}, resolved_.OfBaseline().canonical)
                                              : options_.baseline);
    SubmitBuild(std::move(build));
  }
  if (incumbent_ && incumbent_->trial.kernel == nullptr &&
      !std::exchange(building_incumbent_, true)) {
    SubmitBuild({.role = Role::kIncumbent, .candidate = *incumbent_});
  }
}

void Pipeline::SubmitBuild(Build build) {
  const ResolvedWorkload& workload =
      build.candidate.of_formula ? resolved_.OfBaseline() : resolved_;
  absl::StatusOr<std::string> schedule =
      workload.InOwnNames(build.candidate.record().schedule(), target_);
  status_.Update(schedule.status());
  if (!schedule.ok()) return;
  v1::Lease lease = NewLease(workload);
  if (build.role != Role::kCandidate) lease.clear_options();  // A job's limits are for its trials.
  lease.mutable_compile()->set_schedule(*std::move(schedule));
  builds_.emplace(queue_.Submit(std::move(lease)), std::move(build));
}

void Pipeline::Submit() {
  if (!ready_.empty()) BuildReferences();
  if (!status_.ok()) return queue_.Wake();  // The caller must not wait for events that never come.
  if (baseline_ == nullptr || (incumbent_ && incumbent_->trial.kernel == nullptr)) return;
  while (ready_.size() >= options_.batch_size || (!ready_.empty() && builds_.empty())) {
    Batch batch{.baseline = baseline_, .incumbent = incumbent_};
    v1::Lease lease = NewLease(resolved_);
    v1::BatchWork& work = *lease.mutable_batch();
    work.set_seed(options_.seed);
    work.set_time_limit_seconds(kBatchSeconds);
    *work.mutable_baseline() = BatchMember(kBaselineId, *baseline_, target_);
    for (; !ready_.empty() && batch.unreported.size() < options_.batch_size; ready_.pop_front()) {
      const Candidate& candidate = batch.unreported.emplace_back(std::move(ready_.front()));
      *work.add_candidates() =
          BatchMember(candidate.record().id(), *candidate.trial.kernel, target_, candidate.purpose);
    }
    if (incumbent_) {
      *work.mutable_incumbent() =
          BatchMember(incumbent_->record().id(), *incumbent_->trial.kernel, target_);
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
  candidate.record().set_compiler(CompilerOf(*event.worker, resolved_.language(), target_));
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
  switch (build.role) {
    case Role::kCandidate:
      if (failed) {
        ended_.push_back(std::move(candidate));
      } else {
        ready_.push_back(std::move(candidate));
      }
      break;
    case Role::kBaseline:
      baseline_ = candidate.trial.kernel;
      building_baseline_ = false;
      if (failed) OnBaselineFailure(candidate.record().outcome(), candidate.record().message());
      break;
    case Role::kIncumbent:
      if (failed) {
        OnIncumbentFailure(std::move(candidate));
      } else if (incumbent_ && candidate.record().id() == incumbent_->record().id()) {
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
  const bool handed_back = batch.has_result && !event.report.has_error();
  // A runner takes its candidates in order, so only the first that is left can be to blame.
  if (!batch.unreported.empty() && !handed_back && !batch.baseline_failed &&
      !TryAgain(batch.unreported.front(), event)) {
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
      batch.baseline_failed = true;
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
  batch.has_result = true;
  SetMeasurement(measurement, runner, candidate.record());
  candidate.won = measurement.confirmed();
}

void Pipeline::OnBaselineFailure(v1::Outcome outcome, const std::string& message) {
  const std::string why = absl::StrCat(OutcomeText(outcome), ": ", message);
  if (resolved_.OfBaseline().workload.user_kernel) {
    status_.Update(absl::FailedPreconditionError(absl::StrCat(
        "without a formula, the kernel at its knobs' initial values is the reference for all "
        "others, and it failed (",
        OutcomeText(outcome), "):\n", message)));
    return;
  }
  if (std::exchange(baseline_is_plain_, true)) {
    status_.Update(absl::FailedPreconditionError(absl::StrCat(
        "there is nothing to check kernels against: the default schedule failed, and so did the "
        "plain one (",
        why, ")")));
    return;
  }
  Log(Severity::kWarning, "the default schedule failed; checking against the plain one",
      {{"workload", resolved_.Title()}, {"reason", why}});
  baseline_ = nullptr;
  BuildReferences();
}

void Pipeline::OnIncumbentFailure(Candidate incumbent) {
  if (incumbent.purpose != v1::PURPOSE_CHECK && IsCircumstantial(incumbent.record().outcome())) {
    return;
  }
  if (incumbent_ && incumbent.record().id() == incumbent_->record().id()) incumbent_.reset();
  ended_.push_back(std::move(incumbent));
}

}  // namespace hone
