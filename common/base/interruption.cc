#include "common/base/interruption.h"

#include <utility>

namespace hone {
namespace {

thread_local InterruptionScope* innermost_scope = nullptr;

}  // namespace

InterruptionScope::InterruptionScope(absl::FunctionRef<absl::Status()> poll,
                                     std::chrono::microseconds interval)
    : poll_(poll), interval_(interval), outer_(std::exchange(innermost_scope, this)) {}

InterruptionScope::~InterruptionScope() { innermost_scope = outer_; }

absl::Status InterruptionScope::Check() {
  if (status_.ok() && outer_ != nullptr) status_ = outer_->Check();
  if (const auto now = std::chrono::steady_clock::now(); status_.ok() && now >= next_poll_) {
    next_poll_ = now + interval_;
    status_ = poll_();
  }
  return status_;
}

absl::Status CheckInterruption() {
  return innermost_scope == nullptr ? absl::OkStatus() : innermost_scope->Check();
}

}  // namespace hone
