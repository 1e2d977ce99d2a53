#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "common/workload/workload.h"

namespace hone {

// Visits the reads of a stage's own body from the left, and a shared one once.
void ForEachRead(const Stage& stage, absl::FunctionRef<void(const Expr&)> visit);

// The tensors that a stage's own body reads, in the order of their first reads.
std::vector<TensorId> SourcesOf(const Stage& stage);

// By TensorId, whether a tensor is a const or an intermediate that depends on nothing else.
std::vector<bool> ConstantTensors(const Workload& workload);

// By TensorId, whether a tensor is an output or one depends on it.
std::vector<bool> NeededTensors(const Workload& workload);

}  // namespace hone
