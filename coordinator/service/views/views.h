#pragma once

#include <cstdint>
#include <string>

#include "coordinator/jobs/jobs.h"

// The JSON that the page draws. It changes with the page, and is no public interface.

namespace hone {

// {"listed": a ListJobsResponse, "connected": a ListWorkersResponse}
absl::StatusOr<std::string> ClusterView(const Dispatcher& dispatcher, Jobs& jobs,
                                        const std::string& page_token);

// A ListBestsResponse, whose records lack their long texts.
std::string BestsView(v1::ListBestsResponse listed);

// {"job": a Job, "series": TrialSeries, "knobs": KnobEffects by target, "cursor": text,
//  "more": whether `limit` left trials out}
//
// Its trials are those that follow the cursor `after`, which is 0 at first. The job's records have
// their applied steps as `schedule`.
absl::StatusOr<std::string> JobView(Store& store, v1::Job job, int64_t after, int limit);

// The call of hone.v1.Tuning: the page with all of a job's view in it.
absl::Status RenderReport(Store& store, Jobs& jobs, const v1::RenderReportRequest& request,
                          const Caller<v1::Download>& caller);

}  // namespace hone
