#include "coordinator/library/in_parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/target/target.h"

namespace hone {

absl::Status InParallel(size_t count, absl::FunctionRef<absl::Status(size_t)> step) {
  std::vector<absl::Status> statuses(count);
  std::atomic<size_t> next = 0;
  std::atomic<bool> interrupted = false;
  const auto poll = [&] { return interrupted ? absl::CancelledError() : absl::OkStatus(); };
  std::vector<std::future<void>> threads(std::min<size_t>(count, HostTarget().threads));
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      const InterruptionScope scope(poll);
      for (size_t i = next++; i < count && !interrupted; i = next++) {
        statuses[i] = step(i);
        if (!statuses[i].ok()) next = count;
      }
    });
  }
  for (const std::future<void>& thread : threads) {
    while (thread.wait_for(InterruptionScope::kCostlyPollInterval) != std::future_status::ready) {
      interrupted = !CheckInterruption().ok();
    }
  }
  HONE_RETURN_IF_ERROR(CheckInterruption());
  const auto failed = std::ranges::find(statuses, false, &absl::Status::ok);
  return failed == statuses.end() ? absl::OkStatus() : *failed;
}

}  // namespace hone
