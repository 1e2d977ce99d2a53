#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/onnx/node.h"

// These read the attributes that convolutions, poolings and their relatives share.

namespace hone::importer {

// Describes how a window moves along one spatial axis.
struct Window {
  int64_t size;
  int64_t stride;
  int64_t dilation;
  Dim before;  // This and `after` are the padding.
  Dim after;
  Dim input;
  Dim output = 0;

  int64_t span() const { return (size - 1) * dilation + 1; }
};

// These return a window for each spatial axis of an input of the shape `image`. `sizes` are zeros
// where kernel_shape must give them. With `round_up`, a last window may reach past the padding.
std::vector<Window> SlidingWindows(Node& node, const Shape& image, const Shape& sizes,
                                   bool round_up);
std::vector<Window> TransposedWindows(Node& node, const Shape& image, const Shape& sizes);

// Returns the number of groups of a convolution, and refuses weights that do not fit them.
int64_t GroupsOf(Node& node, const Value& x, const Value& filter);

// Returns the first input channel of the group that the stage's own channel is in.
std::string GroupStart(int64_t groups, int64_t inputs, int64_t outputs);

// Sets the output to `sum`, plus this input along the channels if the node has it.
void SetWithBias(Node& node, const Value& sum, int input = 2);

}  // namespace hone::importer
