#pragma once

#include "absl/time/time.h"
#include "hone/v1/tuning.pb.h"

namespace hone {

// The store tells its observer about each write, once the write is over. Calls may overlap, and
// must return at once.
class StoreObserver {
 public:
  virtual ~StoreObserver() = default;

  // This is called for every write. `took` includes its wait for other writes.
  virtual void Wrote(absl::Duration took, bool committed) = 0;
  virtual void StoredTrial(v1::Outcome outcome) = 0;
  virtual void EndedJob(v1::JobState state) = 0;
};

}  // namespace hone
