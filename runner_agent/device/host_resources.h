#pragma once

#include <cstdint>
#include <string>

#include "common/host/cores.h"

// These read what Linux says of the machine, and of this process's cgroups (of either version) and
// their ancestors. `root` is the folder that holds proc/ and sys/.
namespace hone {

// Returns the memory that this process could take now without swapping or passing a limit.
int64_t AvailableHostBytes(const std::string& root = "");

// Returns the CPU time that has been withheld so far: what a hypervisor stole from `cores`, and
// what cgroups lost to throttling. It is summed over cores, and grows in steps of up to 10 ms.
double WithheldCpuSeconds(const Cores& cores, const std::string& root = "");

}  // namespace hone
