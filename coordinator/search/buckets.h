#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "coordinator/search/search.h"

// A range is cut into parts: the buckets at its low end, and the rest. Each part is a workload of
// its own, with a default schedule and a search like any other's.

namespace hone {

// Returns the parts, with the rest last. A workload that is not to be cut is its own only part.
std::vector<Workload> PartsOfRange(const Workload& workload, const Target& target);

// Returns one schedule that is made of a schedule for each part.
std::string JoinParts(const Workload& workload, const Target& target,
                      std::span<const std::string> schedules);

// Returns a search that is made of a search for each part. One trial tries a schedule of each.
std::unique_ptr<Search> SearchInParts(const Workload& workload, const Target& target,
                                      std::vector<std::unique_ptr<Search>> searches);

}  // namespace hone
