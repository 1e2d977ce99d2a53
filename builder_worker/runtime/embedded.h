#pragma once

#include <string_view>

// What built libraries run on, as position-independent ELF objects for any x86-64 CPU.
namespace hone {

std::string_view RuntimeObject();     // For every library.
std::string_view GpuRuntimeObject();  // For one with CUDA kernels.

}  // namespace hone
