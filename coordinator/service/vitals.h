#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/queue/dispatcher.h"
#include "coordinator/store/store.h"

namespace hone {

// What a coordinator can say about itself without asking its database.
struct Vitals {
  // Since the process started.
  Store::Counts store;
  std::map<absl::StatusCode, int64_t> calls;  // RPCs that have ended, by their status.

  // The rest is empty while it stands by, and starts again from nothing when it leads again.
  bool leading = false;
  int running_jobs = 0;
  std::vector<v1::Worker> workers;
  Dispatcher::Counts queue;
};

}  // namespace hone
