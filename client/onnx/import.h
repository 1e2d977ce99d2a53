#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/workload.h"

// Reads an ONNX model as one large workload. Every name in this file is the model's own, as valid
// UTF-8 with no control characters; the workload's names are generated.

namespace hone {

// An input or an output of the model.
struct ModelArgument {
  std::string name;
  TensorId tensor;
  bool boolean = false;  // The model says bool; the tensor is u8, and holds 0 or 1.
};

// A `const` of the workload.
struct ModelConstant {
  std::string name;  // That of its initializer, or else the workload's.
  TensorId tensor;
  // Row-major, with no alignment. Large ones lie in the mapped files, and are not read on import.
  std::string_view bytes;
};

// A node of the model that left stages in the workload.
struct ModelLayer {
  std::string name;  // The node's name, or else that of its first output.
  std::string op_type;
  std::vector<TensorId> stages;
};

// Says that a run must fail unless `stage`, an i64 scalar that nothing reads, is at least `lowest`
// and below `extent`. If one of the node's indices is out of that range, the stage is such an
// index.
struct IndexCheck {
  TensorId stage;
  int64_t lowest;
  int64_t extent;
  std::string node;  // "node 'embed' (Gather)"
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
  Workload workload;  // ParseModelWorkload(source).

  std::vector<ModelArgument> inputs;     // In the model's order, which is also the workload's.
  std::vector<ModelArgument> outputs;    // Likewise.
  std::vector<ModelConstant> constants;  // In the workload's order.
  std::vector<ModelLayer> layers;        // In the workload's order.
  std::vector<IndexCheck> index_checks;

  // If there are any, the workload is only the part of the model whose shapes are known, and serves
  // for tuning alone: what these nodes make are further inputs, what they read are further outputs,
  // and `outputs` may lack some. It has no tensors if nothing is left.
  std::vector<UnsupportedNode> unsupported;

  std::shared_ptr<const void> storage;  // Keeps the bytes of `constants` valid.
};

// Values for the model's symbolic dimensions, by name, as the user wrote them.
using DimensionValues = std::map<std::string, std::string>;

// InvalidArgument if the file or its weights are missing, malformed or past a limit, or if
// `dimensions` leaves one unbound or names one that the model lacks.
absl::StatusOr<ImportedModel> ImportOnnx(const std::string& path,
                                         const DimensionValues& dimensions = {});

// The same for a file's contents, which must outlive the result. `name` is for messages. External
// weights come from inside `folder`, and are refused if that is empty.
absl::StatusOr<ImportedModel> ImportOnnxBytes(std::string_view bytes, std::string_view name,
                                              const std::string& folder = "",
                                              const DimensionValues& dimensions = {});

// Returns a message with one line for each operator and reason, which names the first few nodes.
std::string DescribeUnsupported(const std::vector<UnsupportedNode>& nodes);

// The operators that can be imported, sorted.
std::vector<std::string> SupportedOperators();

}  // namespace hone
