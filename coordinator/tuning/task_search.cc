#include "coordinator/tuning/task_search.h"

#include <algorithm>

#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "coordinator/dispatch/batches.h"
#include "coordinator/request/choice.h"
#include "coordinator/request/task_graph.h"

namespace hone {
namespace {

// With no budget of trials, a task is given up when it has had this many and none was good.
constexpr int kHopelessTrials = 64;

}  // namespace

absl::Status TaskSearch::Open(SimilarSchedules& similar) {
  const v1::WorkloadSpec& spec =
      progress_.has_task() ? progress_.task().workload() : context_.job.request().workload();
  HONE_ASSIGN_OR_RETURN(resolved_, ResolvedWorkload::Create(spec));
  can_pass_compute_limit_ =
      !VariantsBeyond(Math::kIeee, resolved_.workload, context_.target).empty();
  absl::Status status = context_.job.Persist([&] { return ReadPast(similar); });
  // A template's fault is best told at once, and an interrupted task may owe a confirmation.
  if (status.ok() && (search_options_.user_template || progress_.trials_done() > 0)) {
    status = Start();
  }
  return IsPlanningTimeout(status) ? Fail(status) : status;
}

absl::Status TaskSearch::ReadPast(SimilarSchedules& similar) {
  const v1::SubmitJobRequest& request = context_.job.request();
  const ScheduleChooser chooser{context_.store, context_.planner, resolved_, context_.target};
  search_options_ = {.strategy = request.search(), .seed = request.seed()};
  HONE_ASSIGN_OR_RETURN(search_options_.user_template,
                        chooser.ChooseTemplate(progress_.has_task() ? progress_.task().schedule()
                                                                    : request.schedule()));
  past_ = std::make_unique<PastTrials>(context_, claims_, resolved_);
  HONE_ASSIGN_OR_RETURN(search_options_.hints, past_->Load(similar));
  HONE_ASSIGN_OR_RETURN(search_options_.related, past_->LoadRelated());
  progress_.set_earlier_trials(past_->earlier_trials());
  HONE_ASSIGN_OR_RETURN(const auto best, chooser.Best());
  if (best) {
    HONE_ASSIGN_OR_RETURN(*progress_.mutable_best(), resolved_.Present(best->record));
  }
  if (!search_options_.user_template || progress_.has_job_best()) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const auto earlier, chooser.FastestWithin(*search_options_.user_template));
  if (earlier) {
    HONE_ASSIGN_OR_RETURN(*progress_.mutable_job_best(), resolved_.Present(earlier->record));
  }
  return absl::OkStatus();
}

absl::Status TaskSearch::Start() {
  const PlanningTurn turn;
  HONE_ASSIGN_OR_RETURN(trials_, TaskTrials::Start(context_, resolved_, progress_,
                                                   {.part = part_, .batch_size = batch_size_}));
  HONE_ASSIGN_OR_RETURN(
      search_, context_.planner.PlanSearch(resolved_.workload, context_.target, search_options_));
  return absl::OkStatus();
}

absl::StatusOr<int> TaskSearch::Propose(int count) {
  absl::StatusOr<int> started = StartTrials(count);
  if (!absl::IsInvalidArgument(started.status())) return started;
  HONE_RETURN_IF_ERROR(Fail(started.status()));
  return 0;
}

absl::StatusOr<int> TaskSearch::StartTrials(int count) {
  std::optional<PlanningTurn> first_turn;
  if (trials_ == nullptr) {
    first_turn.emplace();
    HONE_RETURN_IF_ERROR(Start());
  }
  HONE_RETURN_IF_ERROR(context_.job.Persist([&] { return past_->CatchUp(); }));
  HONE_RETURN_IF_ERROR(trials_->Refresh());
  HONE_ASSIGN_OR_RETURN(std::vector<std::string> schedules, past_->Propose(*search_, count));
  // What was held back may be free now, and no event will say so.
  if (past_->stale()) context_.queue.Wake();
  // While results are still to come, the search may yet find more.
  const bool found_nothing = schedules.empty() && !past_->awaits_others();
  exhausted_ = found_nothing && in_flight() == 0;
  if (found_nothing) trials_at_empty_proposal_ = progress_.trials_done();
  if (!schedules.empty()) trials_->Rematch();
  for (std::string& schedule : schedules) HONE_RETURN_IF_ERROR(trials_->Try(std::move(schedule)));
  return static_cast<int>(schedules.size());
}

absl::StatusOr<bool> TaskSearch::Absorb(std::span<LeaseEvent> events) {
  const std::string former_best = progress_.best().id();
  HONE_ASSIGN_OR_RETURN(const std::vector<Candidate> results, trials_->Absorb(events));
  if (progress_.best().id() != former_best) trials_at_last_gain_ = progress_.trials_done();
  absl::Status status = trials_->pipeline().status();
  for (const Candidate& result : results) {
    if (!result.is_new && IsCircumstantial(result.record().outcome())) continue;
    if (status.ok()) status = Observe(context_.planner, *search_, result.record());
  }
  HONE_RETURN_IF_ERROR(IsRefusal(status) ? Fail(status) : status);
  return !results.empty();
}

const char* TaskSearch::ReasonToStop() const {
  const v1::SubmitJobRequest& request = context_.job.request();
  if (exhausted_) return "the space is used up";
  if (request.trials() > 0) return nullptr;
  if (progress_.first_seconds() == 0 && progress_.trials_done() >= kHopelessTrials) {
    return kFailedReason;
  }
  const bool converged = request.time_seconds() == 0 && search_ && search_->Converged();
  return converged ? "gains have stopped" : nullptr;
}

bool TaskSearch::WantsTrials() const {
  return !ended() && ReasonToStop() == nullptr &&
         progress_.trials_done() != trials_at_empty_proposal_;
}

bool TaskSearch::LacksTime() const {
  const bool timed =
      search_options_.user_template ? progress_.has_job_best() : progress_.has_best();
  return !timed && progress_.trials_done() < kHopelessTrials;
}

TaskStanding TaskSearch::Standing() const {
  const v1::Record& best = progress_.best();
  const v1::Limits& limits = best.limits();
  TaskStanding standing{
      .calls = progress_.task().weight(),
      .seconds = RankedSeconds(best),
      .trials = progress_.earlier_trials() + progress_.trials_done() + in_flight(),
      .trials_since_gain = progress_.trials_done() - trials_at_last_gain_};
  if (limits.operations_per_second() > 0 && limits.bytes_per_second() > 0) {
    const double operations = can_pass_compute_limit_ ? 0 : best.operations();
    standing.limit_seconds = std::max(operations / limits.operations_per_second(),
                                      limits.bytes() / limits.bytes_per_second());
  }
  return standing;
}

absl::Status TaskSearch::End(const std::string& reason) {
  if (const absl::Status good = RequireGoodTrial(progress_); !good.ok()) return Fail(good);
  if (search_ != nullptr && progress_.earlier_trials() + progress_.trials_done() > 1) {
    const absl::Status status = context_.planner.OnIdleCores([&] {
      progress_.set_cost_model_accuracy(search_->ModelAccuracy().value_or(0));
      return absl::OkStatus();
    });
    if (!status.ok()) return IsPlanningTimeout(status) ? Fail(status) : status;
  }
  progress_.set_end_reason(reason);
  progress_.clear_waiting_for();
  return Save();
}

absl::Status TaskSearch::Fail(const absl::Status& why) {
  failure_ = AboutTask(progress_.task(), why);
  trials_.reset();
  past_.reset();  // Another task of the job may be waiting for the schedules that this has claimed.
  progress_.set_end_reason(kFailedReason);
  progress_.clear_waiting_for();
  return Save();
}

}  // namespace hone
