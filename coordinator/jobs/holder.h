#pragma once

#include <string>

namespace hone {

// A name for this process that no other has had, on any host; a new one at each call.
std::string NewHolder();

// Whether the process that NewHolder named has ended. False if it is out of sight, on another host
// or in another container.
bool IsKnownDead(const std::string& holder);

}  // namespace hone
