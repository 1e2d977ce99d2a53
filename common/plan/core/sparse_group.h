#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/plan/core/group.h"

namespace hone {

// Turns a part of the leader's body into a value.
using Lowering = absl::FunctionRef<Value(const Expr&)>;

// Sets the group's `scatter` and its term if a step asks for that, and otherwise its `bounded` if
// the leader has that form. `marked` applies the group's marks, and `plain` does not.
absl::Status AddSparseForms(const Workload& workload, TensorId leader, Lowering plain,
                            Lowering marked, Group& group);

}  // namespace hone
