#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/rewrite/stage_label.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// A call is the part of a model that one kernel computes.
struct ModelCall {
  // This is a workload. Its names come from its structure, so equal parts have equal text.
  std::string source;
  // For each of its inputs, constants and outputs, in order, the number of a tensor of that type
  // and size. The model's own inputs, constants and outputs are numbered from 0, and then its
  // stages that are kept, decide a size or have a part in an Append. Higher numbers, in the order
  // of first use, are tensors that pass between calls.
  std::vector<int> tensors;
  std::set<int> layers;  // The call computes these layers.
  // These layers cost it nothing, as they only change indices or work on constants.
  std::set<int> views;
  int place = 0;
  std::vector<int> sizes;  // This names one of the model's sizes for each of the call's.
};

// Cuts a model into calls that, in this order, compute its outputs. It looks at structure, never at
// a name, and is deterministic. `labels` is by TensorId. `places` has the target of each
// StageLabel::place, whose level of arithmetic may let tensors pass between calls in a narrower
// type; a place that it lacks keeps all types. If CheckInterruption fails on the way, it stops
// early and the result is of no use.
std::vector<ModelCall> Partition(const Workload& model, std::span<const StageLabel> labels,
                                 std::span<const Target> places = {});

}  // namespace hone
