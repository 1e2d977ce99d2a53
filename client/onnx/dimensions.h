#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/onnx/import.h"
#include "client/onnx/model_file.h"
#include "client/onnx/states.h"

namespace hone::importer {

// A dimension that has no name is called after its tensor and its axis, as in `image.0`.
std::string DimensionName(const Declaration& declaration, size_t axis);
std::vector<std::string> SymbolicNames(const Declaration& declaration);

// Holds the extents of a model's symbolic dimensions. One whose name is a formula of others, as in
// `past + 1`, needs no value of its own. Nor does the length that states have after a call.
class Dimensions {
 public:
  // Refuses a value that is no extent, a name that the graph lacks, and inputs left without a
  // shape. Each dimension that is given a range becomes a size of `table`, in the order of first
  // use. The length of the states comes after those. While their growth is unknown, one more size
  // stands in for their length after a call.
  Dimensions(const Graph& graph, const DimensionValues& values, const States& states,
             SizeTable& table);

  std::optional<Shape> ShapeOf(const Declaration& declaration) const;

  // Returns whether a tensor's axis, which has this extent, is the dimension called `name`.
  bool IsAxisOf(const std::string& name, const Declaration& declaration, size_t axis,
                const Dim& extent) const;

 private:
  void BindLength(const DimensionValues& values, const States& states, SizeTable& table);
  void BindTotal(std::vector<std::string> unbound, const States& states, SizeTable& table);

  std::map<std::string, Dim> extents_;
};

}  // namespace hone::importer
