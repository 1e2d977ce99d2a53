#pragma once

#include <cstdint>
#include <initializer_list>

namespace hone {

enum class FilterScope : uint8_t { kThread, kProcess };

// Makes the system calls that reach the network or look into another process fail with EPERM, and
// those in `more` too. Threads and programs that are started later inherit this.
void DenyReachingOut(std::initializer_list<int> more, FilterScope scope);

}  // namespace hone
