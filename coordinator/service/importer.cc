#include "coordinator/service/importer.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/schedule/template.h"
#include "common/target/target.h"
#include "coordinator/jobs/holder.h"
#include "coordinator/request/ids.h"
#include "coordinator/request/resolved_workload.h"
#include "google/protobuf/util/message_differencer.h"

namespace hone {
namespace {

constexpr size_t kMaxIdBytes = 64;
constexpr size_t kMaxRecordBytes = 3 << 20;
constexpr int kMaxImportRecords = 1'000'000;
constexpr size_t kMaxImportBytes = size_t{4} << 30;

// A part of an import is written in one transaction, once it has this much.
constexpr size_t kPartRecords = 1'000;
constexpr size_t kPartBytes = 1 << 20;

// An import whose process is out of sight is abandoned after this long without a write. While it is
// being staged, it may be waiting for a slow client.
constexpr absl::Duration kStagingPatience = absl::Hours(1);
constexpr absl::Duration kDecidedPatience = absl::Minutes(1);

bool IsId(const std::string& text) {
  return text.size() <= kMaxIdBytes && std::ranges::all_of(text, [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '_';
         });
}

absl::Status CheckFields(const v1::Record& record) {
  const auto refuse = [](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat(words...));
  };
  if (record.ByteSizeLong() > kMaxRecordBytes) {
    return refuse("it is larger than ", kMaxRecordBytes, " bytes");
  }
  if (record.id().empty() || !IsId(record.id()) || !IsId(record.job_id())) {
    return refuse("it needs an id; that and job_id have up to ", kMaxIdBytes,
                  " letters, digits, '-' and '_'");
  }
  if (record.source().empty() && record.has_user_kernel()) {
    return refuse("it lacks its kernel's source, which only an author's export has");
  }
  if (record.source().empty()) return refuse("it has no source");
  if (record.schedule().empty()) return refuse("it has no schedule");
  if (record.outcome() == v1::OUTCOME_UNSPECIFIED || !v1::Outcome_IsValid(record.outcome())) {
    return refuse("it has no known outcome");
  }
  const auto is_time = [](double value) { return std::isfinite(value) && value >= 0; };
  if (!is_time(record.seconds()) || !is_time(record.ranked_seconds()) || !is_time(record.ratio()) ||
      !std::ranges::all_of(record.samples(), is_time) ||
      (record.outcome() == v1::OUTCOME_OK && record.seconds() == 0)) {
    return refuse("its seconds must be positive and finite");
  }
  // A time outside this range cannot be printed as JSON.
  using google::protobuf::util::TimeUtil;
  const google::protobuf::Timestamp& created = record.create_time();
  if (created.seconds() < TimeUtil::kTimestampMinSeconds ||
      created.seconds() > TimeUtil::kTimestampMaxSeconds || created.nanos() < 0 ||
      created.nanos() >= 1'000'000'000) {
    return refuse("its create_time is not a time from the year 1 to 9999");
  }
  return absl::OkStatus();
}

bool IsSourceOf(const ResolvedWorkload& workload, const v1::Record& record) {
  const auto& params = workload.spec.params();
  return workload.spec.source() == record.source() &&
         google::protobuf::util::MessageDifferencer::Equals(workload.spec.user_kernel(),
                                                            record.user_kernel()) &&
         params.size() == record.params().size() &&
         std::ranges::all_of(record.params(), [&](const auto& param) {
           return params.contains(param.first) && params.at(param.first) == param.second;
         });
}

// Stores or discards the parts of a decided import, and returns how many records were new.
absl::StatusOr<int> FinishImport(Store& store, const std::string& id,
                                 const std::stop_token& stop = {}) {
  const std::string holder = NewHolder();
  int total = 0;
  while (!stop.stop_requested()) {
    const absl::Time start = absl::Now();
    HONE_ASSIGN_OR_RETURN(const std::optional<int> added, store.AdvanceImport(id, holder));
    if (!added) break;
    total += *added;
    // SQLite keeps no queue of writers, so another process gets its turn only in a pause.
    absl::SleepFor(std::min(absl::Now() - start, absl::Milliseconds(200)));
  }
  return total;
}

// One import. It gathers checked records into a part, and stages each part that is full.
class RecordImport {
 public:
  explicit RecordImport(Store& store) : store_(store) {}

  absl::Status Add(v1::Record record) {
    if (const absl::Status status = Check(std::move(record)); !status.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("record ", count_ + 1, ": ", status.message()));
    }
    ++count_;
    const bool is_full = records_.size() == kPartRecords || bytes_ - staged_bytes_ >= kPartBytes;
    return is_full ? Stage() : absl::OkStatus();
  }

  absl::StatusOr<v1::ImportRecordsResponse> Accept() {
    HONE_ASSIGN_OR_RETURN(const int imported,
                          parts_ == 0 ? store_.Import(sources_, records_) : StoreStaged());
    v1::ImportRecordsResponse response;
    response.set_imported(imported);
    response.set_already_stored(count_ - imported);
    return response;
  }

  // If this fails, FinishAbandonedImports later discards what was staged.
  void Reject() {
    if (parts_ > 0 && store_.DecideImport(id_, ImportState::kRejected).ok()) {
      FinishImport(store_, id_).IgnoreError();
    }
  }

 private:
  // Adds the record to the part, in canonical names and without its source.
  absl::Status Check(v1::Record record) {
    if (count_ == kMaxImportRecords || bytes_ > kMaxImportBytes) {
      return absl::InvalidArgumentError(absl::StrCat("one import has at most ", kMaxImportRecords,
                                                     " records and ", kMaxImportBytes >> 30,
                                                     " GiB; split the file"));
    }
    HONE_RETURN_IF_ERROR(CheckFields(record));
    if (!workload_ || !IsSourceOf(*workload_, record)) {
      v1::WorkloadSpec spec;
      spec.set_source(record.source());
      *spec.mutable_params() = record.params();
      if (record.has_user_kernel()) *spec.mutable_user_kernel() = record.user_kernel();
      HONE_ASSIGN_OR_RETURN(workload_, ResolvedWorkload::Create(spec));
      if (source_ids_.insert(workload_->source.id).second) {
        sources_.push_back(workload_->source);
        bytes_ += spec.ByteSizeLong();
      }
    }
    if (record.workload_key() != workload_->key) {
      return absl::InvalidArgumentError(absl::StrCat(
          "its workload_key is not that of its source and params, which is ", workload_->key));
    }
    HONE_ASSIGN_OR_RETURN(const Target target, ParseTarget(record.target()));
    HONE_ASSIGN_OR_RETURN(const Template schedule,
                          Template::Parse(record.schedule(), workload_->workload, target));
    if (schedule.Size() != 1) {
      return absl::InvalidArgumentError("its schedule has a knob with more than one value");
    }
    record.set_target(TargetText(target));
    record.set_schedule(schedule.Text(workload_->canonical));
    std::string().swap(*record.mutable_source());
    record.clear_params();
    record.clear_user_kernel();
    bytes_ += record.ByteSizeLong();
    records_.push_back({.record = std::move(record), .source_id = workload_->source.id});
    return absl::OkStatus();
  }

  absl::Status Stage() {
    HONE_RETURN_IF_ERROR(store_.StageImport(id_, holder_, parts_++, sources_, records_));
    sources_.clear();
    records_.clear();
    staged_bytes_ = bytes_;
    return absl::OkStatus();
  }

  absl::StatusOr<int> StoreStaged() {
    HONE_RETURN_IF_ERROR(Stage());
    HONE_RETURN_IF_ERROR(store_.DecideImport(id_, ImportState::kAccepted));
    absl::StatusOr<int> imported = FinishImport(store_, id_);
    if (imported.ok()) return imported;
    return absl::Status(imported.status().code(),
                        absl::StrCat(imported.status().message(),
                                     "\nThe import was accepted. A coordinator will store the rest "
                                     "of it once the database can be written."));
  }

  Store& store_;
  const std::string id_ = RandomId(16);
  const std::string holder_ = NewHolder();
  std::optional<ResolvedWorkload> workload_;  // The last record's, which the next mostly shares.
  std::set<std::string> source_ids_;
  int count_ = 0;
  size_t bytes_ = 0;  // Each distinct source counts once.

  int parts_ = 0;
  size_t staged_bytes_ = 0;
  std::vector<StoredSource> sources_;
  std::vector<StoredRecord> records_;
};

}  // namespace

absl::StatusOr<v1::ImportRecordsResponse> ImportRecords(
    Store& store, const absl::Status& as_author,
    absl::FunctionRef<bool(v1::ImportRecordsRequest&)> read,
    absl::FunctionRef<bool()> is_cancelled) {
  RecordImport import(store);
  const auto read_all = [&]() -> absl::StatusOr<v1::ImportRecordsResponse> {
    for (v1::ImportRecordsRequest request; read(request);) {
      for (v1::Record& record : *request.mutable_records()) {
        if (record.has_user_kernel()) HONE_RETURN_IF_ERROR(as_author);
        HONE_RETURN_IF_ERROR(import.Add(std::move(record)));
      }
    }
    if (!is_cancelled()) return import.Accept();
    return absl::CancelledError("the import was cut short, and nothing is stored");
  };
  absl::StatusOr<v1::ImportRecordsResponse> response = read_all();
  // This does nothing to an import that failed after it was accepted.
  if (!response.ok()) import.Reject();
  return response;
}

absl::Status FinishAbandonedImports(Store& store, const std::stop_token& stop) {
  HONE_ASSIGN_OR_RETURN(const std::vector<PendingImport> imports, store.PendingImports());
  for (const PendingImport& import : imports) {
    const bool is_staging = import.state == ImportState::kStaging;
    const absl::Duration patience = is_staging ? kStagingPatience : kDecidedPatience;
    if (!IsKnownDead(import.holder) && absl::Now() - import.alive < patience) continue;
    if (is_staging) HONE_RETURN_IF_ERROR(store.DecideImport(import.id, ImportState::kRejected));
    HONE_RETURN_IF_ERROR(FinishImport(store, import.id, stop).status());
  }
  return absl::OkStatus();
}

}  // namespace hone
