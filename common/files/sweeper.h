#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/host/descriptor.h"

namespace hone {

// Removes temporary files when it is destroyed and when this process dies, however it dies.
class Sweeper {
 public:
  // The paths are removed in order, so name a folder after its files. A missing path is skipped.
  static absl::StatusOr<std::unique_ptr<Sweeper>> Start(const std::vector<std::string>& paths);
  Sweeper(const Sweeper&) = delete;
  Sweeper& operator=(const Sweeper&) = delete;
  ~Sweeper();

 private:
  Sweeper(Descriptor lifeline, pid_t pid);

  Descriptor lifeline_;  // A child process waits for this pipe to close.
  pid_t pid_;
};

}  // namespace hone
