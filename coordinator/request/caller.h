#pragma once

#include <functional>

#include "absl/time/time.h"

namespace hone {

// A wait on behalf of a caller looks this often at whether the caller is still there.
inline constexpr absl::Duration kCallerPollInterval = absl::Milliseconds(200);

// The client of a call that answers with a stream of messages.
template <typename Message>
struct Caller {
  std::function<void(const Message&)> send;
  std::function<bool()> gone;
};

}  // namespace hone
