#pragma once

#include "coordinator/dispatch/dispatcher.h"
#include "coordinator/request/caller.h"
#include "coordinator/request/planner.h"
#include "coordinator/request/targets.h"

namespace hone {

// Answers the calls of hone.v1.Tuning that hand over kernels. Their work goes ahead of every job's.
struct Downloads {
  using Client = Caller<v1::Download>;

  absl::Status BuildLibrary(const v1::BuildLibraryRequest& request, const Client& client) const;
  absl::StatusOr<v1::CheckBasisResponse> CheckBasis(const v1::Basis& basis) const;
  absl::Status FetchKernel(const v1::KernelRequest& request, const Client& client) const;
  absl::Status Show(const v1::ShowRequest& request, const Client& client) const;

  Store& store;
  Dispatcher& dispatcher;
  const Planner& planner;
  const Machines& machines;
};

}  // namespace hone
