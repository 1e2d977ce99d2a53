#include "client/onnx/order.h"

#include <map>

#include "client/onnx/refusal.h"

namespace hone::importer {
namespace {

void AddNamesRead(const NodeRecord& node, std::vector<std::string>& names) {
  for (const std::string& name : node.inputs) {
    if (!name.empty()) names.push_back(name);
  }
  for (const auto& [key, attribute] : node.attributes) {
    if (!attribute.graph) continue;
    for (const NodeRecord& inner : attribute.graph->nodes) AddNamesRead(inner, names);
    for (const Declaration& output : attribute.graph->outputs) names.push_back(output.name);
  }
}

}  // namespace

std::vector<std::string> NamesReadBy(const NodeRecord& node) {
  std::vector<std::string> names;
  AddNamesRead(node, names);
  return names;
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
  std::map<size_t, int> awaited;  // For each needed node, how many of its reads are not yet made.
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
