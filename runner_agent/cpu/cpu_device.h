#pragma once

#include <memory>

#include "runner_agent/sandbox/device.h"
#include "runner_agent/sandbox/protocol.h"

namespace hone::sandbox {

// Its kernels are shared objects, which run in this process; it confines the process first. The
// arguments must outlive it.
std::unique_ptr<ChildDevice> OpenCpuDevice(const Setup& setup, std::span<const Argument> arguments);

}  // namespace hone::sandbox
