#include "coordinator/jobs/totals.h"

#include <algorithm>

#include "coordinator/tuning/task_trials.h"

namespace hone {
namespace {

void SetShownRecord(v1::JobKind kind, v1::Progress& part) {
  const bool measures = kind == v1::JOB_KIND_MEASURE;
  const v1::Record& shown = measures || part.task().has_schedule() ? part.job_best() : part.best();
  part.clear_shown();
  if (shown.outcome() != v1::OUTCOME_OK) return;
  *part.mutable_shown() = shown;
  part.mutable_shown()->set_shown_seconds(ShownSeconds(shown, shown, part.has_task()));
  if (!measures && part.has_job_best() && part.job_best().id() != shown.id()) {
    part.mutable_job_best()->set_shown_seconds(
        ShownSeconds(part.job_best(), shown, part.has_task()));
  }
}

void AddPart(const v1::Progress& part, v1::Totals& sum) {
  // The target has ended when all its tasks have, for the reason of the one that ended last.
  if (sum.tasks() == 0 ||
      (!sum.end_reason().empty() &&
       (part.end_reason().empty() || part.elapsed_seconds() > sum.elapsed_seconds()))) {
    sum.set_end_reason(part.end_reason());
  }
  sum.set_tasks(sum.tasks() + 1);
  sum.set_trials_done(sum.trials_done() + part.trials_done());
  sum.set_earlier_trials(sum.earlier_trials() + part.earlier_trials());
  sum.set_disturbed_trials(sum.disturbed_trials() + part.disturbed_trials());
  sum.set_elapsed_seconds(std::max(sum.elapsed_seconds(), part.elapsed_seconds()));
  if (!part.waiting_for().empty()) sum.set_waiting_for(part.waiting_for());
  for (const v1::FailureCount& kind : part.failures()) AddFailures(kind, *sum.mutable_failures());
  if (!part.has_shown()) return;

  const int calls = part.has_task() ? part.task().weight() : 1;
  const double seconds = calls * part.shown().shown_seconds();
  // The gain is that of the best, which a task with a template of its own may not be showing.
  const bool compared = part.gain() > 0 && part.shown().id() == part.best().id();
  sum.set_timed_tasks(sum.timed_tasks() + 1);
  sum.set_operations(sum.operations() + (calls * part.operations()));
  sum.set_seconds(sum.seconds() + seconds);
  sum.set_first_seconds(sum.first_seconds() + (seconds * (compared ? part.gain() : 1)));
  if (compared || sum.gain() > 0) sum.set_gain(sum.first_seconds() / sum.seconds());
  if (part.gain_disturbed()) sum.set_gain_disturbed(true);
}

}  // namespace

void AddTotals(v1::Job& job) {
  auto& totals = *job.mutable_totals();
  totals.Clear();
  job.clear_estimates();
  for (v1::Progress& part : *job.mutable_progress()) {
    SetShownRecord(job.kind(), part);
    const auto known = std::ranges::find(totals, part.target(), &v1::Totals::target);
    v1::Totals& sum = known == totals.end() ? *totals.Add() : *known;
    sum.set_target(part.target());
    sum.set_of_model(part.has_task());
    AddPart(part, sum);
  }
  for (v1::Totals& sum : totals) {
    const double of_trials = job.trials() > 0 ? 1.0 * sum.trials_done() / job.trials() : 0;
    const double of_time = job.time_seconds() > 0 ? sum.elapsed_seconds() / job.time_seconds() : 0;
    sum.set_budget_used(std::min(std::max(of_trials, of_time), 1.0));
    if (!sum.of_model()) continue;
    v1::Estimate& estimate = *job.add_estimates();
    estimate.set_target(sum.target());
    estimate.set_tasks(sum.tasks());
    estimate.set_timed_tasks(sum.timed_tasks());
    estimate.set_seconds(sum.seconds());
    estimate.set_first_seconds(sum.first_seconds());
  }
}

}  // namespace hone
