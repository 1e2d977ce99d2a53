#pragma once

#include <memory>

#include "runner_agent/sandbox/device.h"
#include "runner_agent/sandbox/protocol.h"

namespace hone::sandbox {

// Its kernels are CUDA images, which run on copies of the arguments in the GPU's memory. It makes a
// context, and then confines the process. The arguments must outlive it.
std::unique_ptr<ChildDevice> OpenCudaDevice(const Setup& setup,
                                            std::span<const Argument> arguments);

}  // namespace hone::sandbox
