#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runner_agent/device/backend.h"
#include "runner_agent/sandbox/protocol.h"

namespace hone::sandbox {

// Runs kernels inside a sandbox's child. The functions match those of Sandbox, but any failure ends
// the process, through fault.h.
class ChildDevice {
 public:
  virtual ~ChildDevice() = default;

  virtual void Load(Slot slot, Kernel kernel) = 0;
  virtual void InputsChanged(DataSet set) = 0;
  virtual Sample Call(Slot slot, DataSet set, uint8_t poison) = 0;
  virtual std::vector<Sample> Time(std::span<const Burst> bursts) = 0;
  virtual void Rest() = 0;

  void SetSizes(const Sizes& sizes) {
    if (std::exchange(sizes_, sizes).values != sizes.values) SizesChanged();
  }

 protected:
  const Sizes& sizes() const { return sizes_; }

 private:
  virtual void SizesChanged() {}

  Sizes sizes_;
};

using DeviceFactory = std::unique_ptr<ChildDevice> (*)(const Setup&, std::span<const Argument>);

// Runs a sandbox's child: it opens a device, and answers its parent's requests until the end.
[[noreturn]] void ServeParent(DeviceFactory open_device);

// Maps a part of the memory file, with inaccessible pages on each side.
char* MapBetweenGuards(int64_t offset, int64_t bytes, int protection);

}  // namespace hone::sandbox
