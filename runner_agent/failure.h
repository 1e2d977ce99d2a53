#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace hone {

// The ways in which a kernel can be at fault.
enum class Failure : uint8_t {
  kLoad,
  kCrash,
  kTimeout,
  kOutOfBounds,  // A write to an input included.
  kWrongResult,
  kForbiddenSyscall,
  kOutOfMemory,
};

// A status that blames the kernel, and so is a trial's outcome. Any other error is the runner's.
absl::Status KernelFailure(Failure failure, std::string_view message);
std::optional<Failure> FailureOf(const absl::Status& status);

// A sandbox stops a call only some time after its limit, so a timing has to be held to it too.
absl::Status CheckCallTime(double seconds, absl::Duration limit);

}  // namespace hone
