#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace hone {

// The files and folders that confined work may use. A path that does not exist is ignored.
struct FileAccess {
  std::vector<std::string> readable;  // Programs among these may also be run.
  std::vector<std::string> writable;
};

// Returns whether this system has Landlock, which RunConfined needs.
bool CanConfine();

// Does `work` on a new thread. Neither that nor any thread or program that it starts can open
// another file or a socket, or look into another process. If the system cannot confine files, this
// returns FailedPrecondition, unless the source `is_trusted`.
absl::Status RunConfined(const FileAccess& access, bool is_trusted,
                         absl::FunctionRef<absl::Status()> work);

}  // namespace hone
