#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hone {

// Asks NVIDIA's management library about one GPU. The library may be missing, and a GPU or a
// container may withhold any answer, so each answer has a value for "unknown".
class Nvml {
 public:
  struct State {
    unsigned megahertz = 0;     // This is the multiprocessors' clock.
    bool power_capped = false;  // This is usual under full load, and the clock then varies.
    bool slowed = false;        // Heat or a failing power supply has lowered the clock.
    unsigned processes = 0;     // This many have a context on the GPU.
  };

  // Both arguments are as in LocalGpu.
  Nvml(const std::string& bus_id, const std::string& uuid);

  bool available() const { return device_ != nullptr; }
  std::string DriverRelease() const;  // Returns "580.65.06", say, or an empty string.
  std::optional<int64_t> FreeBytes() const;
  State Read() const;

 private:
  // Returns the function's nvmlReturn_t. The arguments must have exactly the types that nvml.h
  // gives.
  template <typename... Arguments>
  int Call(const char* symbol, Arguments... arguments) const;

  void* library_;
  // Under MIG, memory and processes are those of the instance, and clocks those of the whole GPU.
  // Otherwise these two are the same.
  void* device_ = nullptr;
  void* whole_gpu_ = nullptr;
};

}  // namespace hone
