#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/onnx/model_file.h"
#include "client/onnx/node.h"

// Loop and Scan become recurrences. A body that a recurrence cannot hold is written out once for
// each iteration instead.

namespace hone::importer {

// This is what a loop needs from the graph that it stands in.
struct LoopContext {
  std::string name;  // This is the node's name.
  // If all that the node reads is known on import, writing it out makes its results known too.
  bool reads_only_known = false;

  // Writes a body's nodes and returns its outputs. Without an iteration, the body stands for all of
  // them, and an unsupported node makes it throw NotSupported. With one, such a node is reported as
  // any other is, and nothing is returned.
  std::function<std::optional<std::vector<Operand>>(
      const Graph& body, const std::vector<Operand>& inputs, std::optional<int64_t> iteration)>
      run;
};

// These return the node's outputs, or nothing if its body has an unsupported node.
std::vector<Operand> ImportLoop(Node& node, const LoopContext& context);
std::vector<Operand> ImportScan(Node& node, const LoopContext& context);

}  // namespace hone::importer
