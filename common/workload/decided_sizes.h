#pragma once

#include <span>
#include <vector>

#include "common/workload/workload.h"

// A size is either given by the caller, or decided by data, as Size::decided_by describes. No
// kernel has a size of the second kind. A workload that has one is cut into tasks, as a model is,
// and the library reads the size between two calls and gives it to the later ones.

namespace hone {

// The given sizes come first among a workload's, and the decided ones follow.
std::span<const Size> GivenSizes(std::span<const Size> sizes);
bool HasDecidedSizes(const Workload& workload);

// Returns the positions of the decided sizes that a length, or a tensor's shape, depends on.
std::vector<int> DecidedSizesIn(const Index& length, std::span<const Size> sizes);
bool HasDecidedShape(const Tensor& tensor, std::span<const Size> sizes);

// Returns the tensor with the shape that its caller must make room for: each extent that data
// decides is at its greatest.
Tensor WithRoom(Tensor tensor, std::span<const Size> sizes);

// Returns each tensor's phase, by TensorId. That is the least number which is at least the phase of
// all that the tensor reads, and above the phase of each stage that decides a size which it uses.
// The members of a recurrence share a phase. Only stages of one phase can share a kernel.
std::vector<int> PhasesOf(const Workload& workload);

}  // namespace hone
