#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "coordinator/request/planner.h"
#include "coordinator/request/resolved_workload.h"
#include "coordinator/request/targets.h"

namespace hone {

// Answers the calls of hone.v1.Tuning that look up records, spaces and tasks. They need no worker,
// and may overlap.
class Catalog {
 public:
  Catalog(Store& store, const Planner& planner, const Machines& machines)
      : store_(store), planner_(planner), machines_(machines) {}

  // Records of users' own kernels have their source only `with_code`.
  absl::StatusOr<v1::GetBestResponse> GetBest(const v1::GetBestRequest& request, bool with_code);
  absl::StatusOr<v1::ListRecordsResponse> ListRecords(const v1::ListRecordsRequest& request,
                                                      bool with_code);
  absl::StatusOr<v1::ListBestsResponse> ListBests(const v1::ListBestsRequest& request,
                                                  bool with_code);
  absl::StatusOr<v1::Space> GetSpace(const v1::GetSpaceRequest& request);
  absl::StatusOr<v1::ListTasksResponse> ListTasks(const v1::ListTasksRequest& request);

 private:
  // Returns the workload as a record's own source has it, or DataLoss if that cannot be read.
  absl::StatusOr<std::shared_ptr<const ResolvedWorkload>> SourceOf(const StoredRecord& stored);
  // Returns a record in the names of `asked`, or else in those of its own source.
  absl::StatusOr<v1::Record> Present(const StoredRecord& stored,
                                     const std::optional<ResolvedWorkload>& asked, bool with_code);

  Store& store_;
  const Planner& planner_;
  const Machines& machines_;

  // A stored source never changes, so those that were read lately are kept, by their ids.
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const ResolvedWorkload>> sources_;
  size_t source_bytes_ = 0;
};

}  // namespace hone
