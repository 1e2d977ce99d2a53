#pragma once

#include <chrono>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace hone {

// Lets long computations on this thread, such as planning, be stopped by a cancel or a deadline.
// While the object lives, CheckInterruption asks `poll`. Its first error is kept, and is the answer
// to every later check. Scopes nest: the error of an outer scope also stops the work of an inner
// one.
//
// Interrupted work fails like any other, so a caller that tries alternatives may take the failure
// for a refusal and go on. Whoever opens a scope must therefore look at status() before using,
// caching or storing what was computed in it.
class InterruptionScope {
 public:
  // This interval suits a `poll` that takes a lock or makes a system call.
  static constexpr std::chrono::milliseconds kCostlyPollInterval{5};

  // `poll` must outlive the scope. It is asked at most once in each `interval`; with no interval,
  // it must be cheap enough to call in an inner loop.
  explicit InterruptionScope(absl::FunctionRef<absl::Status()> poll,
                             std::chrono::microseconds interval = {});
  ~InterruptionScope();
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;

  // The error that interrupted the work, or OK if no check has failed.
  const absl::Status& status() const { return status_; }

 private:
  friend absl::Status CheckInterruption();

  absl::Status Check();

  absl::FunctionRef<absl::Status()> poll_;
  std::chrono::microseconds interval_;
  std::chrono::steady_clock::time_point next_poll_;
  InterruptionScope* outer_;
  absl::Status status_;
};

// Returns why this thread's work should stop, or OK if it should go on or no scope is open.
absl::Status CheckInterruption();

}  // namespace hone
