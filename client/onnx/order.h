#pragma once

#include <set>
#include <string>
#include <vector>

#include "client/onnx/model_file.h"

namespace hone::importer {

// The part of a graph that its outputs need.
struct NeededNodes {
  // Each after those that it reads, and otherwise in the graph's order.
  std::vector<const NodeRecord*> nodes;
  std::set<std::string> names;  // All that these nodes read, and the outputs.
};

// Refuses a cycle, and a name that two nodes define.
NeededNodes FindNeededNodes(const Graph& graph);

// A node's inputs, and the names that graphs within it read from around it.
std::vector<std::string> NamesReadBy(const NodeRecord& node);

// How many names and attributes a node has, with those of the graphs within it.
size_t CountNames(const NodeRecord& node);

}  // namespace hone::importer
