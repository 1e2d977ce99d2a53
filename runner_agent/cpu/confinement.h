#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "runner_agent/cpu/protocol.h"

// The walls of the sandbox's child: its system call filter, and the handlers that say what a kernel
// did wrong. All of this is state of the process.
namespace hone::sandbox {

// Memory that a kernel is given, for naming a bad access near it.
struct Region {
  const char* name;
  const char* data;
  int64_t bytes;
};

// Closes every descriptor but the channel, and from now on ends the process, with a fault in
// `control`, on a bad access or on a system call that computing does not need. For all threads.
void Confine(Control& control);

// The regions of the calls to come. They must stay valid until they are replaced.
void NameRegions(std::span<const Region> regions);

// dlopen of a shared object held in memory, under the filter. Null on failure; see dlerror.
void* OpenSharedObject(std::string_view code);

// Record a fault, unless another thread has, and end the process.
[[noreturn]] void Fail(Failure failure, const char* message);
[[noreturn]] void FailOnAccess(const char* address, bool write);

}  // namespace hone::sandbox
