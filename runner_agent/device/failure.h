#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace hone {

// A kernel can be at fault in these ways.
enum class Failure : uint8_t {
  kLoad,
  kCrash,
  kTimeout,
  kOutOfBounds,  // This includes a write to an input.
  kWrongResult,
  kForbiddenSyscall,
  kOutOfMemory,
};

// Makes a status that blames the kernel, and so is a trial's outcome. Any other error is the
// runner's own.
absl::Status KernelFailure(Failure failure, std::string_view message);
std::optional<Failure> FailureOf(const absl::Status& status);

// Returns Failure::kTimeout if `seconds` passes `limit`. A sandbox stops a call only some time
// after its limit, so a call that ends in between has to be caught here.
absl::Status CheckCallTime(double seconds, absl::Duration limit);

}  // namespace hone
