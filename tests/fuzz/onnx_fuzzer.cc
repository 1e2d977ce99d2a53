// A model is refused as bad input, or its arguments and constants fit its workload.

#include "client/onnx/import.h"
#include "common/base/check.h"
#include "tests/fuzz/fuzzer.h"

namespace hone {

void Fuzz(std::string_view input) {
  const absl::StatusOr<ImportedModel> model = ImportOnnxBytes(input, "model.onnx");
  if (!model.ok()) {
    HONE_CHECK(absl::IsInvalidArgument(model.status()));
    return;
  }
  const std::vector<Tensor>& tensors = model->workload.tensors;
  for (const ModelArgument& argument : model->inputs) {
    HONE_CHECK(tensors.at(argument.tensor).role == Role::kInput);
  }
  for (const ModelArgument& argument : model->outputs) {
    HONE_CHECK(tensors.at(argument.tensor).role == Role::kOutput);
  }
  for (const ModelConstant& constant : model->constants) {
    HONE_CHECK(tensors.at(constant.tensor).bytes() == std::ssize(constant.bytes));
  }
}

}  // namespace hone
