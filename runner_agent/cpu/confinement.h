#pragma once

#include <string_view>

// These confine a child that runs CPU kernels, with a system call filter and with signal handlers
// that report what a kernel did wrong. They affect the whole process.
namespace hone::sandbox {

// Closes the standard streams and the memory file. From then on, a bad access or a system call that
// computing does not need ends the process with a fault, on whichever thread it happens. With
// `for_user`, a kernel may also start threads, print, and ask about the machine.
void Confine(bool for_user);

// Does dlopen's job under the filter, for a shared object in memory. If it returns null, dlerror
// says why.
void* OpenSharedObject(std::string_view code);

}  // namespace hone::sandbox
