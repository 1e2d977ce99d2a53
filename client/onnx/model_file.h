#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/onnx/shapes.h"
#include "common/files/files.h"
#include "common/workload/type.h"

// What an .onnx file says, without ONNX's own types.

namespace hone::importer {

inline constexpr size_t kMaxNodes = size_t{1} << 17;

// One of ONNX's element types, by its number there.
struct ElementType {
  int64_t code = 0;

  std::optional<Type> held_as() const;  // Nothing for a type that hone lacks.
  Type Supported() const;               // Refuses those.
  bool boolean() const;
};

struct StoredTensor {
  std::string name;
  ElementType type;
  Shape shape;
  std::string_view bytes;  // Of the right size, if hone has the type.
};

struct Dimension {
  int64_t extent;  // Negative where it is symbolic or unknown.
  std::string name;
};

struct Declaration {
  std::string name;
  ElementType type;
  std::optional<std::vector<Dimension>> shape;
};

struct Graph;

// A single number is held as a list of one.
struct Attribute {
  std::string reference;  // In a function: the caller's attribute that stands in its place.
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::string text;
  std::optional<StoredTensor> tensor;
  std::shared_ptr<const Graph> graph;
};
using Attributes = std::map<std::string, Attribute>;

struct NodeRecord {
  std::string name;
  std::string domain;  // Empty for ONNX's own.
  std::string op_type;
  std::vector<std::string> inputs;  // An empty name is one left out.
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

// The memory that tensors' bytes lie in.
struct Storage {
  std::map<std::filesystem::path, Mapping> files;
  std::deque<std::string> buffers;
};

struct ModelFile {
  int64_t opset = 0;
  Graph graph;
  std::map<std::array<std::string, 3>, Function> functions;  // By domain, name and overload.
};

// External weights are looked for in the first of `folders`, and must lie in one of them once links
// are followed. Tensors point into `bytes` or `storage`.
ModelFile ReadModelFile(std::string_view bytes, const std::vector<std::filesystem::path>& folders,
                        Storage& storage);

// A name from the file as valid UTF-8 with no control characters, cut to a sane length.
std::string Printable(std::string name);

}  // namespace hone::importer
