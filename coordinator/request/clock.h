#pragma once

#include <functional>

#include "absl/time/time.h"

namespace hone {

// Tells the time. Tests pass in a clock that they move by hand.
using Clock = std::function<absl::Time()>;

}  // namespace hone
