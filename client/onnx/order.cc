#include "client/onnx/order.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "client/onnx/refusal.h"

namespace hone::importer {
namespace {

// Returns the names that a branch or a loop's body reads from the graph around it.
std::vector<std::string> OuterNamesReadBy(const Graph& graph) {
  std::vector<std::string> names;
  std::set<std::string> own;
  for (const Declaration& input : graph.inputs) own.insert(input.name);
  for (const StoredTensor& tensor : graph.initializers) own.insert(tensor.name);
  for (const NodeRecord& node : graph.nodes) {
    std::ranges::move(NamesReadBy(node), std::back_inserter(names));
    own.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const Declaration& output : graph.outputs) names.push_back(output.name);
  std::erase_if(names, [&](const std::string& name) { return own.contains(name); });
  return names;
}

}  // namespace

std::vector<std::string> NamesReadBy(const NodeRecord& node) {
  std::vector<std::string> names = node.inputs;
  std::erase(names, "");
  for (const auto& [key, attribute] : node.attributes) {
    if (!attribute.graph) continue;
    std::ranges::move(OuterNamesReadBy(*attribute.graph), std::back_inserter(names));
  }
  return names;
}

size_t CountNames(const NodeRecord& node) {
  size_t count = node.inputs.size() + node.outputs.size() + node.attributes.size();
  for (const auto& [key, attribute] : node.attributes) {
    if (!attribute.graph) continue;
    const Graph& graph = *attribute.graph;
    count += graph.inputs.size() + graph.initializers.size() + graph.outputs.size();
    for (const NodeRecord& inner : graph.nodes) count += CountNames(inner);
  }
  return count;
}

NeededNodes FindNeededNodes(const Graph& graph) {
  std::map<std::string, size_t> makers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      if (name.empty() || makers.emplace(name, i).second) continue;
      throw BadModel("'" + Printable(name) + "' is defined twice");
    }
  }

  NeededNodes needed;
  // For each needed node, this counts the inputs that are not yet computed.
  std::map<size_t, int> awaited;
  std::vector<std::vector<size_t>> readers(graph.nodes.size());
  std::vector<std::string> pending;
  for (const Declaration& output : graph.outputs) pending.push_back(output.name);
  while (!pending.empty()) {
    const auto maker = makers.find(*needed.names.insert(pending.back()).first);
    pending.pop_back();
    if (maker == makers.end() || !awaited.emplace(maker->second, 0).second) continue;
    for (const std::string& name : NamesReadBy(graph.nodes[maker->second])) {
      pending.push_back(name);
      if (!makers.contains(name)) continue;
      readers[makers[name]].push_back(maker->second);
      ++awaited[maker->second];
    }
  }

  std::set<size_t> ready;
  for (const auto& [node, count] : awaited) {
    if (count == 0) ready.insert(node);
  }
  while (!ready.empty()) {
    const size_t node = ready.extract(ready.begin()).value();
    needed.nodes.push_back(&graph.nodes[node]);
    for (const size_t reader : readers[node]) {
      if (--awaited[reader] == 0) ready.insert(reader);
    }
  }
  Require(needed.nodes.size() == awaited.size(), "its nodes form a cycle");
  return needed;
}

}  // namespace hone::importer
