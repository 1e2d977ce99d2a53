#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "runner_agent/sandbox/protocol.h"

// A sandbox's child uses these to tell its parent what it is doing, and why it ends. They affect
// the whole process, and may be called in a signal handler.
namespace hone::sandbox {

void ReportTo(Control& control);

// Records the phase, and shows the parent that the child makes progress.
void Enter(Phase phase);

// Names memory that a kernel is given, for the message about a bad access near it.
struct Region {
  const char* name;
  const char* data;
  int64_t bytes;
};

// This many bytes on each side of a kernel's memory are inaccessible. An access further than this
// from every region is a wild pointer, not an index out of bounds.
inline constexpr int64_t kGuardBytes = int64_t{1} << 24;

// This byte fills a red zone: the memory beside a buffer where no guard page can be.
inline constexpr char kRedZoneFill = '\xa5';

// Sets the regions of the calls to come. They must stay valid until they are replaced.
void NameRegions(std::span<const Region> regions);

// Says where the code of a user's kernel lies, so that a fault can be traced to its lines. It is
// empty for any other kernel.
void NameCode(Slot slot, std::span<const char> code);

// Keeps the end of what a user's kernel prints, for the message of a crash.
void NotePrinted(std::string_view text);

// Each of these records its cause, unless another thread has, and ends the process. Only
// FailSandbox blames no kernel.
[[noreturn]] void Fail(Failure failure, const char* message);
[[noreturn]] void FailOnAccess(const char* address, bool write);
[[noreturn]] void FailSandbox(absl::StatusCode code, const char* message);

// Fails unless `contents`, which are or were at `address`, are all kRedZoneFill.
void VerifyRedZone(std::span<const char> contents, const char* address);

}  // namespace hone::sandbox
