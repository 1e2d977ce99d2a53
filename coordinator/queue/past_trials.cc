#include "coordinator/queue/past_trials.h"

#include <algorithm>

#include "common/base/status.h"

namespace hone {
namespace {

constexpr int kPageSize = 1'000;
constexpr int kHintsOfEachKind = 8;

}  // namespace

void Observe(Search& search, const v1::Record& record) {
  search.Observe(record.schedule(), record.outcome() == v1::OUTCOME_OK
                                        ? std::optional(RankedSeconds(record))
                                        : std::nullopt);
}

absl::StatusOr<std::vector<std::string>> PastTrials::Load() {
  HONE_RETURN_IF_ERROR(Read(/*with_own=*/true));
  HONE_ASSIGN_OR_RETURN(const std::vector<StoredRecord> similar,
                        store_.SimilarBests(subject_.source, kHintsOfEachKind));
  std::vector<std::string> hints;
  hints.reserve(outdated_.size() + similar.size());
  for (const v1::Record& record : outdated_) hints.push_back(record.schedule());
  for (const StoredRecord& stored : similar) hints.push_back(stored.record.schedule());
  return hints;
}

void PastTrials::Teach(Search& search) {
  for (const v1::Record& record : std::exchange(untaught_, {})) Observe(search, record);
}

absl::Status PastTrials::Read(bool with_own) {
  for (;;) {
    HONE_ASSIGN_OR_RETURN(std::vector<StoredRecord> page, store_.ListRecords(filter_, kPageSize));
    for (StoredRecord& stored : page) {
      filter_.after_seq = stored.seq;
      v1::Record& record = stored.record;
      const bool own = record.job_id() == job_id_;
      if (own && !with_own) continue;
      if (own || record.compiler() == compiler_) {
        earlier_trials_ += own ? 0 : 1;
        untaught_.push_back(std::move(record));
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
