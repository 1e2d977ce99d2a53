#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cli/difference.h"
#include "client/cli/options.h"
#include "common/files/files.h"
#include "common/workload/sizes.h"

namespace hone {

struct LayerTime {
  std::string name;
  double seconds;
};

// Makes one call of a built library in this process, from .npy files to .npy files.
class LibraryCall {
 public:
  // Both maps give a file for a tensor's name. Every input needs one, and so does every const
  // unless `constants` holds the bytes of all, in order, which must then outlive this object. An
  // output with no file is computed and dropped. InvalidArgument for a wrong name or file. A
  // workload with sizes is called at `point`, which has those that data does not decide.
  static absl::StatusOr<LibraryCall> Prepare(const Workload& ranged, const Assignments& inputs,
                                             const Assignments& outputs,
                                             std::span<const std::string_view> constants = {},
                                             SizePoint point = {});

  // Has the library called `name` find the workload's sizes from the shapes of the input files, but
  // for those that are `given` by name. InvalidArgument if they disagree or are out of range.
  static absl::StatusOr<SizePoint> FindSizes(std::string_view shared_object,
                                             const std::string& name, const Workload& workload,
                                             const Assignments& inputs, const Assignments& given);

  // Loads the library called `name` from its bytes and calls it, on a GPU if it is for one. The
  // output files appear only if that succeeds. With `times`, it runs several times, and gives each
  // layer's median in the order of the calls.
  absl::Status Run(std::string_view shared_object, const std::string& name,
                   std::vector<LayerTime>* times = nullptr);

  // Calls another library of the same workload on the same inputs, and returns how far each output
  // of the last Run is from that library's.
  absl::StatusOr<std::vector<Difference>> CompareWith(std::string_view shared_object,
                                                      const std::string& name) const;

 private:
  LibraryCall() = default;
  // Returns the outputs, with the shapes that they had in this call.
  absl::StatusOr<std::vector<Tensor>> Call(std::string_view shared_object, const std::string& name,
                                           std::span<void* const> arguments,
                                           std::vector<LayerTime>* times) const;
  // Returns where the elements go in a new file for `tensor`.
  absl::StatusOr<char*> AddFile(const Tensor& tensor, const std::string& path);
  absl::StatusOr<void*> AddOutput(const Tensor& tensor, const Assignments& files, bool decided);

  SizePoint point_;
  bool takes_sizes_ = false;
  bool has_state_ = false;  // Each run starts from empty states.
  std::vector<const void*> constants_;
  std::vector<void*> arguments_;  // Inputs, then outputs.
  std::vector<Tensor> outputs_;   // They have the shapes of their room.
  std::vector<Tensor> results_;   // These are the same, with the shapes that the last Run gave.
  // If data decides an output's shape, its file is made after the run. This has its path, or an
  // empty one, by its position among the outputs.
  std::map<size_t, std::string> decided_;
  std::map<size_t, std::string_view> starts_;  // Each inout starts as this, by its position.
  std::vector<Mapping> memory_;
  std::vector<PendingFile> files_;
};

}  // namespace hone
