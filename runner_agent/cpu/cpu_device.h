#pragma once

#include <memory>

#include "runner_agent/sandbox/child.h"

namespace hone::sandbox {

// Confines this process, and returns a device that runs shared objects in it. The arguments must
// outlive the device.
std::unique_ptr<ChildDevice> OpenCpuDevice(const Setup& setup, std::span<const Argument> arguments);

}  // namespace hone::sandbox
