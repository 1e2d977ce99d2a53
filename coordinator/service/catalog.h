#pragma once

#include "coordinator/request/planner.h"
#include "coordinator/request/targets.h"

namespace hone {

// Answers the calls of hone.v1.Tuning that look up records, spaces and tasks. They need no worker.
struct Catalog {
  absl::StatusOr<v1::GetBestResponse> GetBest(const v1::GetBestRequest& request) const;
  absl::StatusOr<v1::ListRecordsResponse> ListRecords(const v1::ListRecordsRequest& request) const;
  absl::StatusOr<v1::Space> GetSpace(const v1::GetSpaceRequest& request) const;
  absl::StatusOr<v1::ListTasksResponse> ListTasks(const v1::ListTasksRequest& request) const;

  Store& store;
  const Planner& planner;
  const Machines& machines;
};

}  // namespace hone
