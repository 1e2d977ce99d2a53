#pragma once

#include <string_view>

// These return the code that built libraries run on, as position-independent ELF objects for any
// x86-64 CPU.
namespace hone {

std::string_view RuntimeObject();     // Every library has this.
std::string_view GpuRuntimeObject();  // A library with CUDA kernels also has this.

}  // namespace hone
