#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/request/resolved_workload.h"
#include "coordinator/store/store.h"

namespace hone {

// Checks records one by one, and then stores them all.
class Importer {
 public:
  static constexpr int kMaxRecords = 1'000'000;
  static constexpr size_t kMaxBytes = size_t{4} << 30;  // Each distinct source counts once.

  absl::Status Add(v1::Record record);
  absl::StatusOr<v1::ImportRecordsResponse> Commit(Store& store) const;

 private:
  absl::Status Take(v1::Record record);

  std::optional<ResolvedWorkload> subject_;  // Of the last record; the next mostly has the same.
  std::map<std::string, StoredSource> sources_;
  std::vector<StoredRecord> records_;
  size_t bytes_ = 0;
};

}  // namespace hone
