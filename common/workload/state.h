#pragma once

#include <span>

#include "absl/status/status.h"
#include "common/workload/workload.h"

// A state is a tensor that a library's handle keeps between calls, and that each call extends by
// some rows along its first axis. All of a workload's states have one length. That is the last of
// the given sizes, and the top of its range is their capacity.
//
// To everything but a library, a state is an input and its extension is an ordinary stage. No
// kernel has either: the workload is cut into tasks, as a model is. Since the rows come first, the
// old state and the extended one are both dense from the start of one buffer, and the task that
// computes the new rows writes them at the old end.

namespace hone {

bool HasState(std::span<const Size> sizes);

// Returns the sizes that a library's `run` takes, which are the given ones but the states' length.
std::span<const Size> CallersSizes(std::span<const Size> sizes);

// Makes an input a state, and its first extent the states' length. Returns InvalidArgument, with a
// message that has no place in the source, if its shape does not allow that.
absl::Status MakeState(Workload& workload, TensorId input);

// Returns InvalidArgument, likewise, unless these rows can be the next to be appended to a state.
absl::Status CheckAppend(const Workload& workload, TensorId state, TensorId rows);

// Returns whether a tensor can be the `rows` of an Append itself, and so needs no copy.
bool CanBeRows(const Workload& workload, TensorId id);

// These return stages without names: a copy of a tensor, and a state followed by new rows.
Tensor CopyOf(const Workload& workload, TensorId id);
Tensor Extended(const Workload& workload, TensorId state, TensorId rows);

}  // namespace hone
