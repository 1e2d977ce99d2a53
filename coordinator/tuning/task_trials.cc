#include "coordinator/tuning/task_trials.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "coordinator/request/ids.h"
#include "coordinator/tuning/generated_rival.h"
#include "coordinator/tuning/past_trials.h"

namespace hone {
namespace {

// A job's first good trial is looked for among this many of its records.
constexpr int kFirstRecords = 100;
// The fastest record that is not damaged is looked for among this many.
constexpr int kFastestRecords = 8;

}  // namespace

TaskTrials::TaskTrials(const JobContext& context, const ResolvedWorkload& resolved,
                       v1::Progress& progress, const Options& options, std::string baseline)
    : context_(context),
      resolved_(resolved),
      progress_(progress),
      part_(options.part),
      purpose_(options.measured_schedule ? v1::PURPOSE_MEASURE : v1::PURPOSE_TRIAL),
      pipeline_(context.queue, resolved, context.target,
                {.baseline = std::move(baseline),
                 .measure = context.job.request().measure_options(),
                 .seed = context.job.request().seed(),
                 .batch_size = options.batch_size}),
      tournament_(context.job.id(), options.measured_schedule, context.queue.inputs_digest()) {}

absl::StatusOr<std::unique_ptr<TaskTrials>> TaskTrials::Start(const JobContext& context,
                                                              const ResolvedWorkload& resolved,
                                                              v1::Progress& progress,
                                                              Options options) {
  HONE_ASSIGN_OR_RETURN(std::string baseline, context.planner.PlanBaseline(
                                                  resolved.OfBaseline().workload, context.target));
  std::unique_ptr<TaskTrials> trials(
      new TaskTrials(context, resolved, progress, options, std::move(baseline)));
  HONE_RETURN_IF_ERROR(trials->Refresh());
  return trials;
}

absl::Status TaskTrials::Try(std::string schedule, const std::string& same_as) {
  Candidate candidate{.trial = {.keep_kernel = purpose_ == v1::PURPOSE_MEASURE},
                      .purpose = purpose_};
  candidate.trial.stored.source_id = resolved_.source.id;
  if (!same_as.empty()) {
    HONE_ASSIGN_OR_RETURN(candidate.trial.kernel, FindKernel(same_as));
  }
  v1::Record& record = candidate.record();
  record.set_id(RandomId(16));
  record.set_job_id(context_.job.id());
  record.set_workload_key(resolved_.key);
  record.set_target(progress_.target());
  record.set_schedule(std::move(schedule));
  record.set_hone_version(std::string(HoneVersion()));
  record.set_operations(resolved_.source.operations);
  record.set_inputs_digest(context_.queue.inputs_digest());
  pipeline_.Add(std::move(candidate));
  ++in_flight_;
  return absl::OkStatus();
}

void TaskTrials::Rematch() {
  if (std::optional<Candidate> former = tournament_.TakeRematch()) pipeline_.Add(*former);
}

absl::Status TaskTrials::CompareWithFirst() {
  HONE_RETURN_IF_ERROR(Refresh());
  absl::StatusOr<std::vector<StoredRecord>> own;
  HONE_RETURN_IF_ERROR(context_.job.Persist([&] {
    own = context_.store.ListRecords(
        {.job_id = context_.job.id(), .workload_key = resolved_.key, .target = progress_.target()},
        kFirstRecords);
    return own.status();
  }));
  const auto first = std::ranges::find_if(
      *own, [](const StoredRecord& stored) { return stored.record.outcome() == v1::OUTCOME_OK; });
  if (first == own->end() || !progress_.has_best()) return absl::OkStatus();
  if (first->record.id() == progress_.best().id()) {
    progress_.set_gain(1);
    return absl::OkStatus();
  }
  HONE_ASSIGN_OR_RETURN(auto kernel, FindKernel(first->record.id()));
  pipeline_.Add(tournament_.Compare({.stored = *first, .kernel = std::move(kernel)}));
  return absl::OkStatus();
}

absl::Status TaskTrials::CompareWithGenerated() {
  if (!resolved_.formula || !progress_.has_best()) return absl::OkStatus();
  return context_.job.Persist([&]() -> absl::Status {
    HONE_ASSIGN_OR_RETURN(Candidate rival, GeneratedRival(context_, *resolved_.formula));
    pipeline_.Add(std::move(rival));
    awaits_generated_ = true;
    return absl::OkStatus();
  });
}

absl::Status TaskTrials::Refresh() {
  return context_.job.Persist([&]() -> absl::Status {
    HONE_RETURN_IF_ERROR(ReadBest());
    std::optional<StoredRecord> fastest;
    if (tournament_.wants_fastest()) {
      HONE_ASSIGN_OR_RETURN(
          const std::vector<StoredRecord> ranking,
          context_.store.Ranking(resolved_.key, progress_.target(), kFastestRecords));
      for (const StoredRecord& stored : ranking) {
        const bool on_same_data = stored.record.inputs_digest() == context_.queue.inputs_digest();
        if (!fastest && on_same_data && !resolved_.IsDamaged(stored.record)) fastest = stored;
      }
    }
    for (Candidate& challenger : tournament_.TakeChallenges(fastest)) {
      pipeline_.Add(std::move(challenger));
    }
    return absl::OkStatus();
  });
}

absl::Status TaskTrials::ReadBest() {
  HONE_ASSIGN_OR_RETURN(std::optional<StoredRecord> best,
                        context_.store.FindBest(resolved_.key, progress_.target()));
  if (best && resolved_.IsDamaged(best->record)) {
    // Nothing could beat it, so it gives up its place. The damage may be in its target.
    best->record.set_target(progress_.target());
    HONE_RETURN_IF_ERROR(context_.store.AddCheck({.stored = *best, .only_deposed = true}));
    best.reset();
  }
  const std::optional<Trial>& known = tournament_.best();
  if (!best) progress_.clear_best();
  if (best ? known && known->stored.record.id() == best->record.id() : !known) {
    return absl::OkStatus();
  }
  std::optional<Trial> trial;
  if (best) {
    const v1::Record& record = best->record;
    HONE_ASSIGN_OR_RETURN(auto kernel, FindKernel(record.id()));
    trial = {.stored = *best, .kernel = std::move(kernel)};
    HONE_ASSIGN_OR_RETURN(*progress_.mutable_best(), resolved_.Present(record));
    if (record.job_id() == context_.job.id() || record.id() == progress_.job_best().id()) {
      *progress_.mutable_job_best() = progress_.best();
    }
  }
  tournament_.SetBest(std::move(trial));
  pipeline_.SetIncumbent(tournament_.Incumbent());
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const v1::Kernel>> TaskTrials::FindKernel(
    const std::string& record_id) const {
  absl::StatusOr<std::shared_ptr<const v1::Kernel>> kernel;
  HONE_RETURN_IF_ERROR(context_.job.Persist(
      [&] { return (kernel = context_.store.FindKernel(record_id)).status(); }));
  return *kernel && context_.queue.capacity().IsCurrent(**kernel) ? *kernel : nullptr;
}

absl::StatusOr<std::vector<Candidate>> TaskTrials::Absorb(std::span<LeaseEvent> events) {
  std::vector<Candidate> results = pipeline_.Take(events);
  if (const auto rival = std::ranges::find_if(results, &Candidate::of_formula);
      rival != results.end()) {
    awaits_generated_ = false;
    HONE_ASSIGN_OR_RETURN(*progress_.mutable_generated(),
                          PresentRival(*resolved_.formula, rival->record()));
    results.erase(rival);
  }
  results = tournament_.Judge(std::move(results));
  if (results.empty()) return results;
  v1::Progress progress = progress_;
  std::vector<Trial> trials;
  for (Candidate& result : results) {
    v1::Record& record = result.record();
    if (result.is_new) {
      --in_flight_;
      *record.mutable_create_time() = ToTimestamp(context_.clock());
      record.set_timeout_seconds(
          TimeoutSeconds(record.outcome(), context_.job.request().measure_options()));
    } else if (record.outcome() != v1::OUTCOME_OK) {
      Log(Severity::kWarning, "a stored record failed",
          {{"record", record.id()}, {"reason", record.message()}});
    }
    HONE_RETURN_IF_ERROR(Count(result, progress));
    trials.push_back(result.trial);
  }
  HONE_RETURN_IF_ERROR(context_.job.Persist(
      [&] { return context_.store.AddTrials(trials, context_.job.id(), part_, progress); }));
  progress_ = std::move(progress);
  HONE_RETURN_IF_ERROR(Refresh());
  return results;
}

absl::Status TaskTrials::Count(const Candidate& result, v1::Progress& progress) const {
  const v1::Record& record = result.record();
  const bool good = record.outcome() == v1::OUTCOME_OK;
  if (!result.is_new) {
    if (!good && record.id() == progress.job_best().id()) progress.clear_job_best();
    if (good && result.purpose == v1::PURPOSE_COMPARE) {
      progress.set_gain(result.won ? 1 : record.ratio());  // A winner is now the best itself.
      progress.set_gain_disturbed(record.disturbed());
    }
    return absl::OkStatus();
  }
  const bool faster = good && (!progress.has_job_best() ||
                               RankedSeconds(record) < RankedSeconds(progress.job_best()));
  if (faster || result.purpose == v1::PURPOSE_MEASURE) {
    HONE_ASSIGN_OR_RETURN(*progress.mutable_job_best(), resolved_.Present(record));
  }
  progress.set_trials_done(progress.trials_done() + 1);
  if (record.disturbed()) progress.set_disturbed_trials(progress.disturbed_trials() + 1);
  if (good) {
    if (progress.first_seconds() == 0) progress.set_first_seconds(record.seconds());
    return absl::OkStatus();
  }
  v1::FailureCount failure;
  failure.set_outcome(record.outcome());
  failure.set_count(1);
  failure.set_message(record.message());
  AddFailures(failure, *progress.mutable_failures());
  return absl::OkStatus();
}

void TaskTrials::Abandon() {
  in_flight_ = 0;
  awaits_generated_ = false;
  tournament_.ForgetChallenges();
  pipeline_.Abandon();
}

void AddFailures(const v1::FailureCount& more,
                 google::protobuf::RepeatedPtrField<v1::FailureCount>& failures) {
  const auto known = std::ranges::find(failures, more.outcome(), &v1::FailureCount::outcome);
  if (known == failures.end()) {
    *failures.Add() = more;
  } else {
    known->set_count(known->count() + more.count());
  }
}

absl::Status RequireGoodTrial(const v1::Progress& progress) {
  if (progress.trials_done() == 0 || progress.first_seconds() > 0) return absl::OkStatus();
  std::string why = progress.trials_done() == 1
                        ? "the only trial failed"
                        : absl::StrCat("all ", progress.trials_done(), " trials failed");
  for (const v1::FailureCount& failure : progress.failures()) {
    absl::StrAppend(&why, "\n  ", OutcomeText(failure.outcome()), " (", failure.count(),
                    "): ", failure.message());
  }
  return absl::FailedPreconditionError(why);
}

}  // namespace hone
