#pragma once

#include <string>
#include <vector>

#include "client/onnx/workload_writer.h"

namespace hone::importer {

// Writes one recurrence. From its construction until Finish, operators write the stages of a single
// step as usual, and the writer gives an axis of steps to each stage that differs between steps.
// The language makes members only of those that depend on a state, and computes the others for all
// the steps at once.
class Steps {
 public:
  // Refuses the node if it stands within another recurrence.
  Steps(WorkloadWriter& writer, const Dim& count);
  Steps(const Steps&) = delete;
  Steps& operator=(const Steps&) = delete;
  ~Steps();

  // Returns the number of the step, from 0.
  const Value& Counter();

  // Adds a state, and returns the value that it has before each step.
  const Value& Carry(const Value& initial);

  // Takes each state's value after a step, in the order of Carry, and returns those after the last
  // step. Indices are checked only in the steps where `active`, if there is one, is not 0.
  Sequence Finish(const Sequence& next, const Value* active = nullptr);

  // Returns the values of all the steps along a new axis. It must be called after Finish.
  const Value& Stack(const Value& value, int axis, bool reversed = false);

 private:
  struct State {
    const Value* initial;
    const Value* declared;
  };

  WorkloadWriter& writer_;
  Dim count_;
  std::vector<State> states_;
  bool finished_ = false;
};

// Returns the slice of `x` that a step takes along an axis. `counter` is the number of the step.
const Value& SliceOfStep(WorkloadWriter& writer, const Value& x, int axis, const Value& counter,
                         bool reversed = false);

}  // namespace hone::importer
