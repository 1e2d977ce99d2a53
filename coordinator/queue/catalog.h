#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/queue/environment.h"
#include "coordinator/queue/subject.h"

namespace hone {

// The calls of hone.v1.Tuning that need no worker.

absl::StatusOr<v1::GetBestResponse> GetBest(const Environment& env,
                                            const v1::GetBestRequest& request);

absl::StatusOr<v1::ListRecordsResponse> ListRecords(const Environment& env,
                                                    const v1::ListRecordsRequest& request);

absl::StatusOr<v1::Space> GetSpace(const Environment& env, const v1::GetSpaceRequest& request);

// Checks records one by one, and then stores them all.
class Importer {
 public:
  static constexpr int kMaxRecords = 1'000'000;

  absl::Status Add(v1::Record record);
  absl::StatusOr<v1::ImportRecordsResponse> Commit(Store& store) const;

 private:
  absl::Status Take(v1::Record record);

  std::optional<Subject> subject_;  // Of the last record; the next mostly has the same.
  std::map<std::string, StoredSource> sources_;
  std::vector<StoredRecord> records_;
};

}  // namespace hone
