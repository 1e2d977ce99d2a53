#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/files/sweeper.h"
#include "common/workload/user_kernel.h"

namespace hone {

// The temporary folder in which one process compiles users' kernels, one at a time. It is removed,
// and any compiler that still runs is ended, when that process dies.
class Workspace {
 public:
  // The process must have only one thread.
  static absl::StatusOr<std::unique_ptr<Workspace>> Create();

  const std::filesystem::path& root() const { return root_; }
  // This folder holds one build's files, and nothing of any other's.
  std::filesystem::path job() const { return root_ / "job"; }
  // Compilers join this process group.
  pid_t process_group() const { return sweeper_->pid(); }

  // Empties the job's folder, and writes the kernel's headers in it. Returns the folder in which
  // the main file belongs.
  absl::StatusOr<std::filesystem::path> StartJob(const KernelFiles& files) const;

 private:
  Workspace(std::filesystem::path root, std::unique_ptr<Sweeper> sweeper)
      : root_(std::move(root)), sweeper_(std::move(sweeper)) {}

  std::filesystem::path root_;
  std::unique_ptr<Sweeper> sweeper_;
};

// Writes a file, and makes its folder if there is none. The error is Unavailable.
absl::Status WriteScratchFile(const std::filesystem::path& path, const std::string& text);

}  // namespace hone
