#pragma once

#include "coordinator/store/store.h"
#include "hone/v1/worker.pb.h"

namespace hone {

// A schedule on its way to a runner, and then its result.
struct Candidate {
  // On the way in, the record has its id and schedule, and the kernel is there if it is built.
  Trial trial;
  v1::Purpose purpose = v1::PURPOSE_TRIAL;
  bool is_new = true;       // If it is not new, its record is already stored.
  bool of_formula = false;  // It is hone's own kernel, in a job for a user's kernel.
  bool won = false;    // The runner found it faster than its reference, or it had none to beat.
  int challenges = 0;  // This counts how often it was sent back to meet the best.
  int attempts = 0;    // This counts the leases that were lost over it.

  v1::Record& record() { return trial.stored.record; }
  const v1::Record& record() const { return trial.stored.record; }
};

}  // namespace hone
