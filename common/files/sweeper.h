#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/host/descriptor.h"

namespace hone {

// Removes temporary files when it is destroyed and when this process dies, however it dies.
class Sweeper {
 public:
  // The paths are removed in order, so name a folder after its files. A missing path is skipped.
  static absl::StatusOr<std::unique_ptr<Sweeper>> Start(const std::vector<std::string>& paths);
  // Removes a folder with all that is in it, after ending the processes that have joined the group
  // of pid(). The calling process must have only one thread.
  static absl::StatusOr<std::unique_ptr<Sweeper>> StartForTree(const std::string& folder);

  pid_t pid() const { return pid_; }

  Sweeper(const Sweeper&) = delete;
  Sweeper& operator=(const Sweeper&) = delete;
  ~Sweeper();

 private:
  static absl::StatusOr<std::unique_ptr<Sweeper>> StartChild(absl::FunctionRef<void()> sweep);
  Sweeper(Descriptor lifeline, pid_t pid);

  Descriptor lifeline_;  // A child process waits for this pipe to close.
  pid_t pid_;
};

}  // namespace hone
