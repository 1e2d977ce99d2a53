#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"
#include "coordinator/store/store.h"

namespace hone {

// The workload of a request, under both its own names and the canonical ones that the store keeps.
struct ResolvedWorkload {
  // A model is refused, since it has a workload for each of its kernels.
  static absl::StatusOr<ResolvedWorkload> Create(const v1::WorkloadSpec& spec);

  absl::StatusOr<std::string> InOwnNames(const std::string& canonical_schedule,
                                         const Target& target) const;

  // Returns a stored record of this key as if it had been made from this source.
  absl::StatusOr<v1::Record> Present(v1::Record record) const;

  // Returns the name and the parameters that were set: "matmul M=70 N=50".
  std::string Title() const;

  v1::WorkloadSpec spec;  // Its source is filled in.
  Workload workload;
  Workload canonical;
  std::string key;
  StoredSource source;
};

absl::Status RefuseModel(const v1::WorkloadSpec& spec);

}  // namespace hone
