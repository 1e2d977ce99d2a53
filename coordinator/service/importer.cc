#include "coordinator/service/importer.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/schedule/template.h"
#include "common/target/target.h"

namespace hone {
namespace {

constexpr size_t kMaxIdBytes = 64;
constexpr size_t kMaxRecordBytes = 3 << 20;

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
  // No other can be printed as JSON.
  using google::protobuf::util::TimeUtil;
  const google::protobuf::Timestamp& created = record.create_time();
  if (created.seconds() < TimeUtil::kTimestampMinSeconds ||
      created.seconds() > TimeUtil::kTimestampMaxSeconds || created.nanos() < 0 ||
      created.nanos() >= 1'000'000'000) {
    return refuse("its create_time is not a time from the year 1 to 9999");
  }
  return absl::OkStatus();
}

bool IsSourceOf(const ResolvedWorkload& subject, const v1::Record& record) {
  const auto& params = subject.spec.params();
  return subject.spec.source() == record.source() && params.size() == record.params().size() &&
         std::ranges::all_of(record.params(), [&](const auto& param) {
           return params.contains(param.first) && params.at(param.first) == param.second;
         });
}

}  // namespace

absl::Status Importer::Add(v1::Record record) {
  const absl::Status status = Take(std::move(record));
  if (status.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("record ", records_.size() + 1, ": ", status.message()));
}

absl::Status Importer::Take(v1::Record record) {
  if (records_.size() == kMaxRecords || bytes_ > kMaxBytes) {
    return absl::InvalidArgumentError(absl::StrCat("one import has at most ", kMaxRecords,
                                                   " records and ", kMaxBytes >> 30,
                                                   " GiB; split the file"));
  }
  HONE_RETURN_IF_ERROR(CheckFields(record));
  if (!subject_ || !IsSourceOf(*subject_, record)) {
    v1::WorkloadSpec spec;
    spec.set_source(record.source());
    *spec.mutable_params() = record.params();
    HONE_ASSIGN_OR_RETURN(subject_, ResolvedWorkload::Create(spec));
    if (sources_.emplace(subject_->source.id, subject_->source).second) {
      bytes_ += spec.ByteSizeLong();
    }
  }
  if (record.workload_key() != subject_->key) {
    return absl::InvalidArgumentError(absl::StrCat(
        "its workload_key is not that of its source and params, which is ", subject_->key));
  }
  HONE_ASSIGN_OR_RETURN(const Target target, ParseTarget(record.target()));
  HONE_ASSIGN_OR_RETURN(const Template schedule,
                        Template::Parse(record.schedule(), subject_->workload, target));
  if (schedule.Size() != 1) {
    return absl::InvalidArgumentError("its schedule has a knob with more than one value");
  }
  record.set_target(TargetText(target));
  record.set_schedule(schedule.Text(subject_->canonical));
  std::string().swap(*record.mutable_source());
  record.clear_params();
  bytes_ += record.ByteSizeLong();
  records_.push_back({.record = std::move(record), .source_id = subject_->source.id});
  return absl::OkStatus();
}

absl::StatusOr<v1::ImportRecordsResponse> Importer::Commit(Store& store) const {
  std::vector<StoredSource> sources;
  sources.reserve(sources_.size());
  for (const auto& [id, source] : sources_) sources.push_back(source);
  HONE_ASSIGN_OR_RETURN(const int imported, store.Import(sources, records_));
  v1::ImportRecordsResponse response;
  response.set_imported(imported);
  response.set_already_stored(static_cast<int>(records_.size()) - imported);
  return response;
}

}  // namespace hone
