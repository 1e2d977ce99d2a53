#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "runner_agent/sandbox/protocol.h"

// How a sandbox's child tells its parent what it is doing, and why it ends. All of this is state of
// the process, and may be used in a signal handler.
namespace hone::sandbox {

void ReportTo(Control& control);

// Also shows that the child gets on.
void Enter(Phase phase);

// Memory that a kernel is given, for naming a bad access near it.
struct Region {
  const char* name;
  const char* data;
  int64_t bytes;
};

// The inaccessible addresses on each side of a kernel's memory. An access further than this from
// every region is a wild pointer, not an index out of bounds.
inline constexpr int64_t kGuardBytes = int64_t{1} << 24;

// What fills memory beside a buffer where no guard can be.
inline constexpr char kRedZoneFill = '\xa5';

// The regions of the calls to come. They must stay valid until they are replaced.
void NameRegions(std::span<const Region> regions);

// Each records its cause, unless another thread has, and ends the process.
[[noreturn]] void Fail(Failure failure, const char* message);
[[noreturn]] void FailOnAccess(const char* address, bool write);
[[noreturn]] void GiveUp(absl::StatusCode code, const char* message);  // No kernel is to blame.

// Fails unless `contents`, which are or were at `address`, are all kRedZoneFill.
void VerifyRedZone(std::span<const char> contents, const char* address);

}  // namespace hone::sandbox
