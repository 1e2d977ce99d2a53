#pragma once

#include <string_view>

namespace hone {

// library.cc and common/runtime as one position-independent ELF object for any x86-64 CPU.
std::string_view RuntimeObject();

}  // namespace hone
