#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "client/onnx/import.h"
#include "client/onnx/model_file.h"

namespace hone::importer {

// Holds the extents of a model's symbolic dimensions. A dimension that has no name is called after
// its tensor and its axis, as in `image.0`. One whose name is a formula of others, as in
// `past + 1`, needs no value of its own.
class Dimensions {
 public:
  // Refuses a value that is no extent, a name that the graph lacks, and inputs left without a
  // shape. Each dimension that is given a range becomes a size of `table`, in the order of first
  // use.
  Dimensions(const Graph& graph, const DimensionValues& values, SizeTable& table);

  std::optional<Shape> ShapeOf(const Declaration& declaration) const;

 private:
  std::map<std::string, Dim> extents_;
};

}  // namespace hone::importer
