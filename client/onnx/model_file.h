#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "client/onnx/shapes.h"
#include "common/files/files.h"
#include "common/workload/type.h"

// These structures hold what an .onnx file says, so that the rest of the importer needs none of
// ONNX's own types.

namespace hone::importer {

inline constexpr size_t kMaxNodes = size_t{1} << 17;

// Names one of ONNX's element types by its number.
struct ElementType {
  int64_t code = 0;

  std::optional<Type> held_as() const;  // Returns nothing for a type that hone lacks.
  Type Supported() const;               // Throws NotSupported for such a type.
  bool boolean() const;
  // Returns i8 for int4 and u8 for uint4, whose elements lie two to a byte, the first in its low
  // half.
  std::optional<Type> four_bit() const;
};

struct StoredTensor {
  std::string name;
  ElementType type;
  Numbers shape;
  std::string_view bytes;  // Its size fits the shape, if hone has the type or it has 4 bits.
};

struct Dimension {
  int64_t extent;  // It is negative if the dimension is symbolic or unknown.
  std::string name;
};

struct Declaration {
  std::string name;
  ElementType type;
  std::optional<std::vector<Dimension>> shape;
};

struct Graph;

// An attribute that is a single number is held as a list of one.
struct Attribute {
  // Inside a function, this names the caller's attribute that supplies the value.
  std::string reference;
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::string text;
  std::vector<std::string> texts;
  std::optional<StoredTensor> tensor;
  std::shared_ptr<const Graph> graph;
};
using Attributes = std::map<std::string, Attribute>;

struct NodeRecord {
  std::string name;
  std::string domain;  // It is empty for ONNX's own operators.
  std::string op_type;
  std::vector<std::string> inputs;  // An optional input that is left out has an empty name.
  std::vector<std::string> outputs;
  Attributes attributes;
  std::string overload;  // It chooses among the functions that share a domain and a name.
};

struct Graph {
  std::vector<NodeRecord> nodes;
  std::vector<StoredTensor> initializers;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<Declaration> value_info;
};

struct Function {
  Graph body;
  Attributes defaults;
};

// Owns the memory that tensors' bytes lie in.
struct Storage {
  std::map<std::filesystem::path, Mapping> files;
  std::set<std::string> locations;  // The model calls its external files this.
  std::deque<std::string> buffers;
};

struct ModelFile {
  int64_t opset = 0;
  Graph graph;
  // A function's key is its domain, its name and its overload.
  std::map<std::array<std::string, 3>, Function> functions;
};

// Parses a model. External weights are looked for in the first of `folders`, and must lie in one of
// them once links are followed. The tensors point into `bytes` or `storage`.
ModelFile ReadModelFile(std::string_view bytes, const std::vector<std::filesystem::path>& folders,
                        Storage& storage);

// Returns a name from the file as valid UTF-8 with no control characters, cut to 1,024 bytes.
std::string Printable(std::string name);

}  // namespace hone::importer
