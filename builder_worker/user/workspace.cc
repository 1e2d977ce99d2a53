#include "builder_worker/user/workspace.h"

#include <algorithm>
#include <fstream>

#include "common/base/status.h"
#include "common/files/files.h"

namespace hone {

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create() {
  const absl::StatusOr<std::string> made = MakeTemporaryFolder();
  if (!made.ok()) return absl::FailedPreconditionError(made.status().message());
  const std::filesystem::path root = std::filesystem::absolute(*made);
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Sweeper> sweeper, Sweeper::StartForTree(root));
  return std::unique_ptr<Workspace>(new Workspace(root, std::move(sweeper)));
}

absl::StatusOr<std::filesystem::path> Workspace::StartJob(const KernelFiles& files) const {
  std::error_code error;
  std::filesystem::remove_all(job(), error);
  // The main file lies deep enough for every header above it to stay inside the job's folder.
  int64_t depth = 0;
  for (const auto& [path, text] : files.headers) {
    depth = std::max(depth, std::ranges::count(std::filesystem::path(path), ".."));
  }
  std::filesystem::path folder = job() / "source";
  for (; depth > 0; --depth) folder /= "_";
  if (!error) std::filesystem::create_directories(folder, error);
  if (error)
    return absl::UnavailableError("cannot make " + folder.string() + ": " + error.message());
  for (const auto& [path, text] : files.headers) {
    HONE_RETURN_IF_ERROR(WriteScratchFile((folder / path).lexically_normal(), text));
  }
  return folder;
}

absl::Status WriteScratchFile(const std::filesystem::path& path, const std::string& text) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  if ((std::ofstream(path) << text).flush()) return absl::OkStatus();
  return absl::UnavailableError("cannot write " + path.string());
}

}  // namespace hone
