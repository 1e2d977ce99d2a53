#pragma once

#include <functional>
#include <thread>

namespace hone {

// While this object lives, the first SIGTERM or SIGINT calls `on_signal` on another thread, and a
// second of the same kind ends the process. No signal is blocked, so children start as usual. A
// process may have only one of these at a time.
class StopSignals {
 public:
  explicit StopSignals(std::function<void()> on_signal);
  ~StopSignals();

 private:
  std::thread waiter_;
};

}  // namespace hone
