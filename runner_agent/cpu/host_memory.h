#pragma once

#include <cstdint>
#include <string>

namespace hone {

// The memory that this process could take now without swapping, within the limits of its cgroup
// (either version) and of those above it. `root` is the folder that holds proc/ and sys/.
int64_t AvailableHostBytes(const std::string& root = "");

}  // namespace hone
