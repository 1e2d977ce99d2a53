#include "runner_agent/cuda/nvml.h"

#include <dlfcn.h>

namespace hone {
namespace {

// These repeat the part of nvml.h that is used here.
constexpr int kNvmlSuccess = 0;
constexpr int kInsufficientSize = 7;
constexpr int kFunctionNotFound = 13;
constexpr int kMultiprocessorClock = 1;
constexpr uint64_t kPowerCap = 0x4;
// The bits are the hardware's slowdown, thermal slowdowns by software and hardware, and the power
// brake.
constexpr uint64_t kSlowdowns = 0x8 | 0x20 | 0x40 | 0x80;

struct NvmlMemory {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};

}  // namespace

template <typename... Arguments>
int Nvml::Call(const char* symbol, Arguments... arguments) const {
  void* function = library_ != nullptr ? dlsym(library_, symbol) : nullptr;
  if (function == nullptr) return kFunctionNotFound;
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

Nvml::Nvml(const std::string& bus_id, const std::string& uuid)
    : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW)) {
  const auto find = [&](const std::string& name) {
    return Call("nvmlDeviceGetHandleByUUID", name.c_str(), &device_) == kNvmlSuccess;
  };
  if (Call("nvmlInit_v2") != kNvmlSuccess || !(find("GPU-" + uuid) || find("MIG-" + uuid))) {
    library_ = nullptr;
    device_ = nullptr;
  }
  if (Call("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str(), &whole_gpu_) != kNvmlSuccess) {
    whole_gpu_ = device_;
  }
}

std::string Nvml::DriverRelease() const {
  char release[80] = {};
  Call("nvmlSystemGetDriverVersion", release, unsigned{sizeof(release)});
  return release;
}

std::optional<int64_t> Nvml::FreeBytes() const {
  NvmlMemory memory = {};
  if (Call("nvmlDeviceGetMemoryInfo", device_, &memory) != kNvmlSuccess) return std::nullopt;
  return memory.free;
}

Nvml::State Nvml::Read() const {
  State state;
  Call("nvmlDeviceGetClockInfo", whole_gpu_, kMultiprocessorClock, &state.megahertz);

  uint64_t reasons = 0;
  // Release 535 renamed this function.
  if (Call("nvmlDeviceGetCurrentClocksEventReasons", whole_gpu_, &reasons) == kFunctionNotFound) {
    Call("nvmlDeviceGetCurrentClocksThrottleReasons", whole_gpu_, &reasons);
  }
  state.power_capped = (reasons & kPowerCap) != 0;
  state.slowed = (reasons & kSlowdowns) != 0;

  // Only the number of processes is of use, since a container sees other ids than NVML's.
  unsigned processes = 0;
  void* no_list = nullptr;
  if (Call("nvmlDeviceGetComputeRunningProcesses_v3", device_, &processes, no_list) ==
      kInsufficientSize) {
    state.processes = processes;
  }
  return state;
}

}  // namespace hone
