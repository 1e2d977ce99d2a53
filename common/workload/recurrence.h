#pragma once

#include <optional>
#include <vector>

#include "common/workload/workload.h"

namespace hone {

// A recurrence is a run of consecutive stages, its members, whose step axes have one length. It is
// computed a step at a time, and each step computes the members in order. So a member may read the
// members before it at its own step or an earlier one, and the others only at an earlier step. No
// member is an `argsort`.
struct Recurrence {
  TensorId first;
  TensorId end;  // This follows the last member.

  bool Contains(TensorId id) const { return first <= id && id < end; }
};

// Returns the recurrence of which a tensor is a member.
std::optional<Recurrence> RecurrenceOf(const Workload& workload, TensorId id);

std::vector<Recurrence> RecurrencesOf(const Workload& workload);

// Returns, by TensorId, whether each tensor is fed back: it is read by itself or by an earlier
// stage.
std::vector<bool> FedBackTensors(const Workload& workload);

// A chain axis is one along which the members never read each other's neighbours, as with the
// sequences of a batch. Each of its values, or chains, can go through all the steps on its own.
// This has the axis's position in each member, from the first on.
using ChainAxis = std::vector<int>;

// Returns the chain axes of more than one element, in the order that the first member has them.
std::vector<ChainAxis> ChainAxesOf(const Workload& workload, const Recurrence& recurrence);

}  // namespace hone
