#pragma once

#include "coordinator/request/environment.h"

namespace hone {

// The calls of hone.v1.Tuning that look up records and spaces. They need no worker.

absl::StatusOr<v1::GetBestResponse> GetBest(const Environment& env,
                                            const v1::GetBestRequest& request);

absl::StatusOr<v1::ListRecordsResponse> ListRecords(const Environment& env,
                                                    const v1::ListRecordsRequest& request);

absl::StatusOr<v1::Space> GetSpace(const Environment& env, const v1::GetSpaceRequest& request);

}  // namespace hone
