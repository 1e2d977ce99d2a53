#pragma once

#include <memory>

#include "runner_agent/sandbox/child.h"

namespace hone::sandbox {

// Makes a CUDA context, confines this process, and returns a device that runs CUDA images on copies
// of the arguments in the GPU's memory. The arguments must outlive the device.
std::unique_ptr<ChildDevice> OpenCudaDevice(const Setup& setup,
                                            std::span<const Argument> arguments);

}  // namespace hone::sandbox
