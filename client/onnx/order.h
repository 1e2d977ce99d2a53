#pragma once

#include <set>
#include <string>
#include <vector>

#include "client/onnx/model_file.h"

namespace hone::importer {

// Describes the part of a graph that its outputs need.
struct NeededNodes {
  // Each node comes after those that it reads, and otherwise they are in the graph's order.
  std::vector<const NodeRecord*> nodes;
  // These are the graph's outputs and all the names that the nodes read.
  std::set<std::string> names;
};

// Refuses a cycle, and a name that two nodes define.
NeededNodes FindNeededNodes(const Graph& graph);

// Returns a node's inputs, and the names that graphs within it read from around it.
std::vector<std::string> NamesReadBy(const NodeRecord& node);

// Returns how many names and attributes a node has, with those of the graphs within it.
size_t CountNames(const NodeRecord& node);

}  // namespace hone::importer
