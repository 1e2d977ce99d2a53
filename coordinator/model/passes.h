#pragma once

#include <span>
#include <vector>

#include "common/rewrite/graph.h"
#include "coordinator/model/partition.h"

// These are the steps of Partition. None changes where an element of an input, a const or an output
// lies.

namespace hone::model {

using rewrite::Graph;
using rewrite::Node;
using rewrite::Read;

// Removes every axis of one element, so that a 1x1 convolution is a plain product. Only the steps
// of a recurrence and the axes that a sort works on stay.
void DropUnitAxes(Graph& graph);

// Makes the readers of a reshape, a transpose, a slice or a broadcast read its source.
void InlineCopies(Graph& graph);

// Where only the last position of one of a stage's axes is ever read, has the stage compute just
// that position. The last layers of a language model then work on one token of a long prompt.
void KeepLastPositions(Graph& graph);

// Makes each elementwise reader of dequantised values dequantise them itself, so that what passes
// between kernels is the 8-bit integers.
void InlineDequantising(Graph& graph);

// Orders the axes of each intermediate tensor. A product with weights gives its channels last, and
// other stages follow what they read.
void ChooseLayouts(Graph& graph);

// Returns the stages of each kernel, in the order of the calls. Constant stages and appends are in
// no group.
std::vector<std::vector<TensorId>> GroupStages(const Graph& graph);

// Changes the type of f32 tensors that pass between groups to bf16, where the target rounds the
// factors of products and the tensor is used in no other way. That halves the bytes that move, and
// the result is the same as if each product had rounded its own factors. A small tensor that has
// other uses too gets a bf16 copy in its group.
void NarrowActivations(Graph& graph, std::vector<std::vector<TensorId>>& groups,
                       std::span<const Target> places);

// Writes a group, with the constant stages that it needs, as a workload in the form that the
// generated space serves best. The call's tensors are the graph's ids.
ModelCall Extract(const Graph& graph, std::span<const TensorId> group,
                  const std::vector<Size>& sizes);

}  // namespace hone::model
