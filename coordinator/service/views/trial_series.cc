#include "coordinator/service/views/trial_series.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/rpc/json.h"
#include "common/rpc/messages.h"
#include "coordinator/store/store.h"

namespace hone {

void TrialSeries::Add(const v1::Record& record) {
  if (gaps_ms_.empty()) {
    workload_key_ = record.workload_key();
    target_ = record.target();
  }
  const int64_t ms = absl::ToUnixMillis(FromTimestamp(record.create_time()));
  gaps_ms_.push_back(ms - last_ms_);
  last_ms_ = ms;
  if (record.outcome() == v1::OUTCOME_OK) {
    const double microseconds = RankedSeconds(record) * 1e6;
    microseconds_.push_back(std::isfinite(microseconds) ? microseconds : 0);  // JSON has no others.
    return;
  }
  Failures& failures = failures_[record.outcome()];
  failures.trials.push_back(static_cast<int>(microseconds_.size()));
  microseconds_.push_back(0);
  const std::string text = Abridged(record.message(), kMaxMessageBytes);
  if (failures.messages.size() < kMaxMessages || failures.messages.contains(text)) {
    ++failures.messages[text];
  }
}

std::string TrialSeries::Json() const {
  const auto time = [](std::string* json, double microseconds) {
    absl::StrAppendFormat(json, "%.4g", microseconds);
  };
  const auto message = [](std::string* json, const auto& entry) {
    absl::StrAppendFormat(json, R"({"text":%s,"count":%d})", JsonOf(entry.first), entry.second);
  };
  const auto kind = [&](std::string* json, const auto& entry) {
    absl::StrAppendFormat(json, R"({"name":%s,"trials":[%s],"messages":[%s]})",
                          JsonOf(OutcomeText(entry.first)), absl::StrJoin(entry.second.trials, ","),
                          absl::StrJoin(entry.second.messages, ",", message));
  };
  return absl::StrFormat(
      R"({"workload_key":%s,"target":%s,"gaps_ms":[%s],"microseconds":[%s],"failures":[%s]})",
      JsonOf(workload_key_), JsonOf(target_), absl::StrJoin(gaps_ms_, ","),
      absl::StrJoin(microseconds_, ",", time), absl::StrJoin(failures_, ",", kind));
}

}  // namespace hone
