#include "coordinator/tuning/ledger.h"

#include <algorithm>
#include <set>

#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "coordinator/request/ids.h"
#include "coordinator/tuning/past_trials.h"

namespace hone {
namespace {

constexpr int kMaxChallenges = 3;
// Ratios to different references differ by about this much through noise alone.
constexpr double kRankingNoise = 1.03;

}  // namespace

Candidate Ledger::NewCandidate(std::string schedule) const {
  Candidate candidate{.purpose = owner_.measures ? v1::PURPOSE_MEASURE : v1::PURPOSE_TRIAL};
  candidate.trial.stored.source_id = resolved_.source.id;
  v1::Record& record = candidate.record();
  record.set_id(RandomId(16));
  record.set_job_id(owner_.job_id);
  record.set_workload_key(resolved_.key);
  record.set_target(progress_.target());
  record.set_schedule(std::move(schedule));
  record.set_hone_version(std::string(HoneVersion()));
  record.set_operations(resolved_.source.operations);
  return candidate;
}

Trial Ledger::ToTrial(const Candidate& result) const {
  Trial trial = result.trial;
  v1::Record& record = trial.stored.record;
  if (!result.is_new) {
    trial.only_deposed = IsCircumstantial(record.outcome());
    return trial;
  }
  *record.mutable_create_time() = ToTimestamp(env_.clock());
  record.set_timeout_seconds(TimeoutSeconds(record.outcome(), owner_.limits));
  trial.keep_kernel = owner_.measures;
  if (best_ && best_->record.schedule() == exempt_ && record.outcome() == v1::OUTCOME_OK) {
    trial.beat.reset();
    record.set_ranked_seconds(RankedSeconds(best_->record));
  }
  return trial;
}

absl::Status Ledger::Count(const Candidate& result, const v1::Record& record,
                           v1::Progress& progress) const {
  const bool good = record.outcome() == v1::OUTCOME_OK;
  const bool is_job_best = record.id() == progress.job_best().id();
  const bool faster = good && (!progress.has_job_best() ||
                               RankedSeconds(record) < RankedSeconds(progress.job_best()));
  if (result.is_new && (faster || owner_.measures)) {
    HONE_ASSIGN_OR_RETURN(*progress.mutable_job_best(), resolved_.Present(record));
  } else if (is_job_best && !good) {
    progress.clear_job_best();
  }
  if (!result.is_new) return absl::OkStatus();
  progress.set_trials_done(progress.trials_done() + 1);
  if (good) {
    if (progress.first_seconds() == 0) progress.set_first_seconds(record.seconds());
    return absl::OkStatus();
  }
  auto& failures = *progress.mutable_failures();
  const auto known = std::ranges::find(failures, record.outcome(), &v1::FailureCount::outcome);
  v1::FailureCount& count = known == failures.end() ? *failures.Add() : *known;
  count.set_outcome(record.outcome());
  count.set_count(count.count() + 1);
  if (count.count() == 1) count.set_message(record.message());
  return absl::OkStatus();
}

// A measurement of the best is a record of its own, but a fault that it shows is the best's too.
std::optional<Candidate> Ledger::BestCondemnedBy(const Candidate& result) const {
  const v1::Record& record = result.record();
  if (!best_ || !result.is_new || !owner_.measures || best_->record.schedule() != exempt_ ||
      record.outcome() == v1::OUTCOME_OK || IsCircumstantial(record.outcome())) {
    return std::nullopt;
  }
  const auto& kernel = result.trial.kernel;
  if (best_kernel_ && !(kernel && kernel->object() == best_kernel_->object())) return std::nullopt;
  Candidate best{.trial = {.stored = *best_}, .is_new = false};
  best.record().set_outcome(record.outcome());
  best.record().set_message(record.message());
  return best;
}

absl::Status Ledger::Commit(const std::vector<Candidate>& results) {
  std::vector<Candidate> telling;
  for (const Candidate& result : results) {
    const bool challenged_in_vain =
        result.challenges > 0 && IsCircumstantial(result.record().outcome());
    if (!challenged_in_vain) telling.push_back(result);
    if (std::optional<Candidate> best = BestCondemnedBy(result)) telling.push_back(*best);
  }
  v1::Progress progress = progress_;
  std::vector<Trial> trials;
  for (const Candidate& result : telling) {
    HONE_RETURN_IF_ERROR(
        Count(result, trials.emplace_back(ToTrial(result)).stored.record, progress));
  }
  HONE_RETURN_IF_ERROR(env_.store.AddTrials(trials, owner_.job_id, owner_.part, progress));
  progress_ = std::move(progress);
  for (const Candidate& result : results) challenges_ -= result.challenges > 0 ? 1 : 0;
  for (int i = 0; i < telling.size(); ++i) {
    const Candidate& result = telling[i];
    if (trials[i].beat) winners_.emplace_back(result).trial = std::move(trials[i]);
    if (!result.is_new && result.record().outcome() != v1::OUTCOME_OK) {
      seek_heir_ = true;
      rematches_.Forget(result.record().id());
      Log(Severity::kWarning, "a stored record failed",
          {{"record", result.record().id()}, {"reason", result.record().message()}});
    }
  }
  return absl::OkStatus();
}

absl::Status Ledger::Refresh() {
  HONE_ASSIGN_OR_RETURN(const std::optional<StoredRecord> best,
                        env_.store.FindBest(resolved_.key, progress_.target()));
  if (!best) progress_.clear_best();
  if ((best ? best->record.id() : "") != (best_ ? best_->record.id() : "")) {
    HONE_RETURN_IF_ERROR(Adopt(best));
  }
  if (seek_heir_ && !owner_.measures) {
    HONE_ASSIGN_OR_RETURN(const std::vector<StoredRecord> fastest,
                          env_.store.Ranking(resolved_.key, progress_.target(), 1));
    // A best that was found for want of one has no reference.
    const bool unopposed =
        !best || (best->record.reference_id().empty() && best->record.job_id() == owner_.job_id);
    if (!fastest.empty() && (unopposed || RankedSeconds(fastest[0].record) * kRankingNoise <
                                              RankedSeconds(best->record))) {
      Challenge({.trial = {.stored = fastest[0]}});
    }
    seek_heir_ = false;
  }
  std::set<std::string> beaten = {best ? best->record.reference_id() : ""};
  for (const Candidate& winner : winners_) beaten.insert(winner.record().reference_id());
  for (Candidate& winner : std::exchange(winners_, {})) {
    if (!beaten.contains(winner.record().id())) Challenge(std::move(winner));
  }
  return absl::OkStatus();
}

absl::Status Ledger::Adopt(const std::optional<StoredRecord>& best) {
  std::shared_ptr<const v1::Kernel> kernel;
  if (best) {
    HONE_ASSIGN_OR_RETURN(kernel, env_.store.FindKernel(best->record.id()));
    HONE_ASSIGN_OR_RETURN(*progress_.mutable_best(), resolved_.Present(best->record));
    if (best->record.job_id() == owner_.job_id || best->record.id() == progress_.job_best().id()) {
      *progress_.mutable_job_best() = progress_.best();
    }
  }
  best_ = best;
  best_kernel_ = kernel;
  if (kernel) rematches_.NoteBest({.stored = *best, .kernel = kernel});
  const bool exempt = best && best->record.schedule() == exempt_;
  pipeline_.SetIncumbent(exempt ? std::nullopt : best, std::move(kernel));
  return absl::OkStatus();
}

void Ledger::Challenge(Candidate candidate) {
  if (candidate.challenges >= kMaxChallenges) return;
  if (best_ && (best_->record.id() == candidate.record().id() ||
                RankedSeconds(candidate.record()) > RankedSeconds(best_->record) * kRankingNoise)) {
    return;
  }
  SendBack(std::move(candidate));
}

void Ledger::Rematch() {
  if (!best_ || challenges_ > 0) return;
  if (std::optional<Trial> former = rematches_.Take(best_->record.id())) {
    SendBack({.trial = *std::move(former)});
  }
}

void Ledger::SendBack(Candidate candidate) {
  candidate.is_new = false;
  candidate.attempts = 0;
  candidate.trial.beat.reset();
  ++candidate.challenges;
  ++challenges_;
  pipeline_.Add(std::move(candidate));
}

}  // namespace hone
