#pragma once

#include <string_view>

// The walls of a child that runs CPU kernels: its system call filter, and the handlers that say
// what a kernel did wrong. All of this is state of the process.
namespace hone::sandbox {

// Closes every descriptor but the channel, and from now on ends the process, with a fault, on a bad
// access or on a system call that computing does not need. For all threads.
void Confine();

// dlopen of a shared object held in memory, under the filter. Null on failure; see dlerror.
void* OpenSharedObject(std::string_view code);

}  // namespace hone::sandbox
