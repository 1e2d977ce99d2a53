#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/onnx/import.h"
#include "client/onnx/model_file.h"

namespace hone::importer {

// Holds the pairs of an input and an output that the user joins as states.
class States {
 public:
  struct Pair {
    const Declaration* input;
    const Declaration* output;
    int axis;  // The output is longer than the input along this axis.
  };

  // Refuses a pattern that matches nothing, and a pair whose declarations are unlike. The graph
  // must outlive the result.
  States(const Graph& graph, const std::map<std::string, std::string>& patterns,
         const DimensionValues& values);

  const std::vector<Pair>& pairs() const { return pairs_; }
  // These return null for a tensor that is in no pair.
  const Pair* OfInput(const std::string& name) const;
  const Pair* OfOutput(const std::string& name) const;

  // The inputs call their growing axes by these names, and the outputs theirs by the second ones.
  std::vector<std::string> lengths;
  std::set<std::string> totals;
  // A call adds this many rows, in terms of the sizes. Only importing an output can tell it.
  std::optional<Index> growth;

 private:
  void Join(const Graph& graph, const Declaration& input, const std::string& output_name);

  std::vector<Pair> pairs_;
};

}  // namespace hone::importer
