#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/workload.h"

// The importer reads an ONNX model as one large workload. Every name in these structures is the
// model's own, as valid UTF-8 with no control characters. The workload's names are generated.

namespace hone {

// Describes an input or an output of the model.
struct ModelArgument {
  std::string name;
  TensorId tensor;
  bool boolean = false;  // The model says bool; the tensor is u8, and holds 0 or 1.
};

// Describes a `const` of the workload.
struct ModelConstant {
  // This is the initializer's name, or the workload's if the constant was computed.
  std::string name;
  TensorId tensor;
  // The elements are row-major, with no alignment. Large constants lie in the mapped files, and
  // import reads only those that are indices.
  std::string_view bytes;
};

// A layer is a node of the model that left stages in the workload.
struct ModelLayer {
  std::string name;  // A node with no name has that of its first output.
  std::string op_type;
  std::vector<TensorId> stages;
};

// Says that a run must fail unless `stage`, an i64 scalar that nothing reads, is at least `lowest`
// and below `extent`. If one of the node's indices is out of that range, the stage is such an
// index.
struct IndexCheck {
  TensorId stage;
  Index lowest;
  Index extent;
  std::string node;  // A message calls the node this, as in "node 'embed' (Gather)".
  std::string need;  // If the value is no index, this says what the node needs of it.
};

// Says that a run must fail unless two expressions of the sizes are equal.
struct SizeCheck {
  Index left;
  Index right;
  std::string node;
};

struct UnsupportedNode {
  std::string name;
  std::string op_type;
  std::string reason;
};

struct ImportedModel {
  // Tensors keep ONNX's order of axes. Reshapes, transposes and slices are stages that copy, and
  // padding is a stage of its own. Every stage leads to an output or a check, and belongs to one
  // layer.
  std::string source;
  Workload workload;  // This is `source`, parsed.

  // Inputs and outputs are in the model's order. A state is among the inputs, and not the outputs.
  // All four lists are in the workload's.
  std::vector<ModelArgument> inputs;
  std::vector<ModelArgument> outputs;
  std::vector<ModelConstant> constants;
  std::vector<ModelLayer> layers;
  std::vector<IndexCheck> index_checks;
  std::vector<std::string> size_names;  // The model calls the workload's sizes this.
  std::vector<SizeCheck> size_checks;

  // If there are unsupported nodes, the workload is only the part of the model whose shapes are
  // known. It can be tuned but not built. The outputs of these nodes are further inputs of it,
  // their inputs are further outputs, and `outputs` may lack some. It has no tensors if nothing is
  // left.
  std::vector<UnsupportedNode> unsupported;

  // These are the files of weights that were read, as the model names them from its own folder.
  std::vector<std::string> external_files;
  std::shared_ptr<const void> storage;  // Keeps the bytes of `constants` valid.
};

// Maps each symbolic dimension's name to its value or its range, as the user wrote it.
using DimensionValues = std::map<std::string, std::string>;

// Says how the imported model's arguments are to differ from the file's.
struct ArgumentChanges {
  // Each input that matches a key becomes a state, with the output that the value names. A '*' in
  // the key is any text, and stands for the same text in the value.
  std::map<std::string, std::string> states;
  // If this names a dimension, the outputs keep only their last position along it.
  std::string last;
};

// Imports a model file. Returns InvalidArgument if the file or its weights are missing, malformed
// or past a limit, or if `dimensions` leaves a dimension unbound or names one that the model lacks,
// or if `changes` do not fit the model.
absl::StatusOr<ImportedModel> ImportOnnx(const std::string& path,
                                         const DimensionValues& dimensions = {},
                                         const ArgumentChanges& changes = {});

// Imports a file's contents, which must outlive the result. `name` is for messages. External
// weights come from inside `folder`, and are refused if that is empty.
absl::StatusOr<ImportedModel> ImportOnnxBytes(std::string_view bytes, std::string_view name,
                                              const std::string& folder = "",
                                              const DimensionValues& dimensions = {},
                                              const ArgumentChanges& changes = {});

// Returns a message with one line for each operator and reason, which names the first few nodes.
std::string DescribeUnsupported(const std::vector<UnsupportedNode>& nodes);

// Returns the names of the operators that can be imported, sorted.
std::vector<std::string> SupportedOperators();

}  // namespace hone
