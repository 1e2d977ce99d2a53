#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/files.h"
#include "client/options.h"
#include "common/workload/workload.h"

namespace hone {

// One call of a built library in this process, from .npy files to .npy files.
class LibraryCall {
 public:
  // Both maps give a file for a tensor's name. Every input and const needs one; an output with none
  // is computed and dropped. InvalidArgument for a wrong name or file.
  static absl::StatusOr<LibraryCall> Prepare(const Workload& workload, const Assignments& inputs,
                                             const Assignments& outputs);

  // Loads the library called `name` from its bytes and calls it. The output files appear only if
  // that succeeds.
  absl::Status Run(std::string_view shared_object, const std::string& name) const;

 private:
  LibraryCall() = default;
  absl::StatusOr<void*> AddOutput(const Tensor& tensor, const Assignments& files);

  std::vector<const void*> constants_;
  std::vector<void*> arguments_;  // Inputs, then outputs.
  std::vector<Mapping> memory_;
  std::vector<PendingFile> files_;
};

}  // namespace hone
