#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "common/workload/workload.h"

namespace hone {

// Visits the reads of a stage's own body from left to right. A shared read is visited once.
void ForEachRead(const Stage& stage, absl::FunctionRef<void(const Expr&)> visit);

// Returns the tensors that a stage's own body reads, in the order of their first reads.
std::vector<TensorId> SourcesOf(const Stage& stage);

// Returns, by TensorId, whether each tensor is a const or an intermediate that depends only on
// consts, and on no size.
std::vector<bool> ConstantTensors(const Workload& workload);

// Returns, by TensorId, whether each tensor is an output or an output depends on it.
std::vector<bool> NeededTensors(const Workload& workload);

}  // namespace hone
