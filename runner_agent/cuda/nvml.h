#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hone {

// What NVIDIA's management library says of one GPU. The library may be missing, and a GPU or a
// container may withhold any one answer, so each has a value for "unknown".
class Nvml {
 public:
  struct State {
    unsigned megahertz = 0;     // Of the multiprocessors.
    bool power_capped = false;  // Usual under full load, and the clock then varies.
    bool slowed = false;        // By heat, or by a failing power supply.
    unsigned processes = 0;     // That have a context on it.
  };

  // Both arguments are as in LocalGpu.
  Nvml(const std::string& bus_id, const std::string& uuid);

  bool available() const { return device_ != nullptr; }
  std::string DriverRelease() const;  // "580.65.06", or empty.
  std::optional<int64_t> FreeBytes() const;
  State Read() const;

 private:
  // The function's nvmlReturn_t. The arguments must have exactly the types that nvml.h gives.
  template <typename... Arguments>
  int Call(const char* symbol, Arguments... arguments) const;

  void* library_;
  // Under MIG, memory and processes are those of the instance, and clocks those of the whole GPU.
  // Otherwise these two are the same.
  void* device_ = nullptr;
  void* whole_gpu_ = nullptr;
};

}  // namespace hone
