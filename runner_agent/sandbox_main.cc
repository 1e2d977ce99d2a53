#include "runner_agent/sandbox_main.h"

#include "runner_agent/cpu/cpu_device.h"
#include "runner_agent/cuda/cuda_device.h"

namespace hone {

void ServeIfSandboxChild(int argc, const char* const* argv) {
  if (argc != 2 || argv[1] != sandbox::kChildFlag) return;
  sandbox::ServeParent(
      [](const sandbox::Setup& setup, std::span<const sandbox::Argument> arguments) {
        return setup.device == Device::kCpu ? OpenCpuDevice(setup, arguments)
                                            : OpenCudaDevice(setup, arguments);
      });
}

}  // namespace hone
