#include "coordinator/tuning/past_trials.h"

#include <algorithm>
#include <cmath>

#include "common/base/interruption.h"
#include "common/base/status.h"
#include "coordinator/request/targets.h"

namespace hone {
namespace {

constexpr int kPageSize = 1'000;
constexpr int kHintsOfEachKind = 8;

}  // namespace

absl::Status Observe(const Planner& planner, Search& search, const v1::Record& record) {
  const bool good = record.outcome() == v1::OUTCOME_OK;
  return planner.WithinLimit([&] {
    search.Observe(record.schedule(), good ? std::optional(RankedSeconds(record)) : std::nullopt);
    for (const v1::PointTime& time : record.points()) {
      if (good)
        search.ObserveAt(record.schedule(), {time.sizes().begin(), time.sizes().end()},
                         time.seconds());
    }
    return CheckInterruption();
  });
}

double TimeoutSeconds(v1::Outcome outcome, const v1::MeasureOptions& options) {
  if (outcome == v1::OUTCOME_TIMEOUT) return options.run_timeout_seconds();
  return outcome == v1::OUTCOME_COMPILE_TIMEOUT ? options.compile_timeout_seconds() : 0;
}

absl::StatusOr<std::vector<std::string>> SimilarSchedules::Find(Store& store,
                                                                const StoredSource& source) {
  constexpr double kSizesPerDoubling = 8;
  const std::pair<std::string, int64_t> key(
      source.family, std::lround(kSizesPerDoubling * std::log2(source.operations + 1)));
  if (by_family_and_size_.contains(key)) return by_family_and_size_.at(key);
  HONE_ASSIGN_OR_RETURN(const auto bests, store.SimilarBests(source, kHintsOfEachKind));
  std::vector<std::string>& schedules = by_family_and_size_[key];
  for (const StoredRecord& best : bests) schedules.push_back(best.record.schedule());
  return schedules;
}

absl::StatusOr<std::vector<std::string>> PastTrials::Load(SimilarSchedules& similar) {
  HONE_RETURN_IF_ERROR(CatchUp());
  HONE_ASSIGN_OR_RETURN(const auto others, similar.Find(context_.store, resolved_.source));
  HONE_ASSIGN_OR_RETURN(const auto bests,
                        BestsOfLevels(context_.store, resolved_.key, context_.target));
  std::vector<std::string> hints;
  // The stricter levels' bests come first, so that even a short search ends no slower than they.
  for (const StoredRecord& best : bests) {
    if (best.record.target() != filter_.target ||
        best.record.inputs_digest() != context_.queue.inputs_digest()) {
      hints.push_back(best.record.schedule());
    }
  }
  for (const v1::Record& record : outdated_) hints.push_back(record.schedule());
  hints.insert(hints.end(), others.begin(), others.end());
  return hints;
}

absl::StatusOr<std::vector<std::vector<RelatedTrial>>> PastTrials::LoadRelated() const {
  std::vector<std::vector<RelatedTrial>> related;
  if (!resolved_.workload.user_kernel) return related;
  HONE_ASSIGN_OR_RETURN(const auto bests,
                        context_.store.SimilarBests(resolved_.source, kHintsOfEachKind));
  for (const StoredRecord& stored : bests) {
    const v1::Record& best = stored.record;
    const RecordFilter filter{.workload_key = best.workload_key(), .target = best.target()};
    if (filter.workload_key == filter_.workload_key && filter.target == filter_.target &&
        CountsAsTried(best)) {
      continue;
    }
    HONE_ASSIGN_OR_RETURN(const auto page, context_.store.ListRecords(filter, kPageSize));
    std::vector<RelatedTrial>& trials = related.emplace_back();
    for (const auto& [record, source_id, seq] : page) {
      if (record.compiler() != best.compiler() || record.inputs_digest() != best.inputs_digest())
        continue;
      trials.push_back({record.schedule()});
      if (record.outcome() == v1::OUTCOME_OK) trials.back().time = RankedSeconds(record);
    }
  }
  return related;
}

absl::StatusOr<std::vector<std::string>> PastTrials::Propose(Search& search, int count) {
  const PlanningTurn turn;
  for (const v1::Record& record : std::exchange(unobserved_, {})) {
    HONE_RETURN_IF_ERROR(Observe(context_.planner, search, record));
  }
  std::vector<std::string> schedules;
  const auto take = [&](const std::string& schedule) {
    if (std::ssize(schedules) == count || !claimant_.Take(schedule)) return false;
    schedules.push_back(schedule);
    return true;
  };
  std::erase_if(held_back_, take);
  while (std::ssize(schedules) < count) {
    std::vector<std::string> fresh;
    HONE_RETURN_IF_ERROR(context_.planner.WithinLimit([&] {
      fresh = search.Propose(count - static_cast<int>(schedules.size()));
      return absl::OkStatus();
    }));
    for (const std::string& schedule : fresh) {
      if (!take(schedule)) held_back_.insert(schedule);
    }
    if (fresh.empty() || claimant_.Stale()) break;
  }
  return schedules;
}

bool PastTrials::CountsAsTried(const v1::Record& record) const {
  // 0 stands for a worker's own limit, which may be longer or shorter than any other.
  const double then = record.timeout_seconds();
  const double now = TimeoutSeconds(record.outcome(), context_.job.request().measure_options());
  return record.compiler() == compiler_ &&
         record.inputs_digest() == context_.queue.inputs_digest() &&
         (now == then || (now > 0 && now < then));
}

absl::Status PastTrials::CatchUp() {
  claimant_.NoteReading();
  for (;;) {
    HONE_ASSIGN_OR_RETURN(std::vector<StoredRecord> page,
                          context_.store.ListRecords(filter_, kPageSize));
    for (StoredRecord& stored : page) {
      filter_.after_seq = stored.seq;
      v1::Record& record = stored.record;
      const bool own = record.job_id() == context_.job.id();
      if (own && claimant_.Holds(record.schedule())) continue;  // The search has seen it.
      held_back_.erase(record.schedule());
      if (own || CountsAsTried(record)) {
        earlier_trials_ += own ? 0 : 1;
        unobserved_.push_back(std::move(record));
      } else if (record.outcome() == v1::OUTCOME_OK) {
        outdated_.push_back(std::move(record));
      }
    }
    std::ranges::sort(outdated_, {}, RankedSeconds);
    if (outdated_.size() > kHintsOfEachKind) outdated_.resize(kHintsOfEachKind);
    if (page.size() < kPageSize) return absl::OkStatus();
  }
}

}  // namespace hone
