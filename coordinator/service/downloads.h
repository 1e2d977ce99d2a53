#pragma once

#include "coordinator/request/environment.h"

namespace hone {

// The calls of hone.v1.Tuning that hand over files. Their work goes ahead of every job's.

absl::Status BuildLibrary(const Environment& env, const v1::BuildLibraryRequest& request,
                          const Caller<v1::Download>& caller);

absl::Status FetchKernel(const Environment& env, const v1::KernelRequest& request,
                         const Caller<v1::Download>& caller);

absl::Status Show(const Environment& env, const v1::ShowRequest& request,
                  const Caller<v1::Download>& caller);

}  // namespace hone
