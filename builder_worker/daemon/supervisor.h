#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/host/child_process.h"

namespace hone {

struct BuildLimits {
  absl::Duration time = absl::Seconds(60);
  // This limits resident memory. A child that keeps a quarter of it after a request is replaced.
  int64_t memory_bytes = int64_t{4} << 30;
};

// Runs requests in long-lived children that answer each message with one message, so that a
// compiler that crashes, hangs or swells costs one build. Calls may overlap; each takes a child of
// its own.
class Supervisor {
 public:
  Supervisor(ChildOptions child, BuildLimits limits);
  ~Supervisor();

  // Starts a child now, so that it loads while the caller does something else.
  absl::Status Prestart();

  // Returns the child's answer. If the request is at fault, the error is DeadlineExceeded,
  // ResourceExhausted, or Aborted when it killed two children in a row, and ends with what the
  // child printed last. The error is Cancelled once `cancelled` returns true, and Unavailable if no
  // child can be started. `time_limit` can only shorten the supervisor's own.
  absl::StatusOr<std::string> Ask(std::string_view request, absl::FunctionRef<bool()> cancelled,
                                  absl::Duration time_limit = absl::InfiniteDuration());

 private:
  struct Child;

  absl::StatusOr<std::unique_ptr<Child>> Start() const;
  absl::StatusOr<std::unique_ptr<Child>> Take();
  void PutBack(std::unique_ptr<Child> child);
  absl::StatusOr<std::string> AskOnce(std::string_view request, absl::FunctionRef<bool()> cancelled,
                                      absl::Duration time_limit);

  const ChildOptions options_;
  const BuildLimits limits_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Child>> idle_;
};

}  // namespace hone
