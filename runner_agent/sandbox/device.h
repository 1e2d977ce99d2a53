#pragma once

#include <span>
#include <vector>

#include "runner_agent/backend.h"

namespace hone::sandbox {

// A device, as a sandbox's child uses it. The functions are Sandbox's, but any failure ends the
// process, through fault.h.
class ChildDevice {
 public:
  virtual ~ChildDevice() = default;

  virtual void Load(Slot slot, Kernel kernel) = 0;
  virtual void InputsChanged(DataSet set) = 0;
  virtual Sample Call(Slot slot, DataSet set, uint8_t poison) = 0;
  virtual std::vector<Sample> Time(std::span<const Burst> bursts) = 0;
  virtual void Rest() = 0;
};

// Maps a part of the memory file, with inaccessible pages on each side.
char* MapBetweenGuards(int64_t offset, int64_t bytes, int protection);

}  // namespace hone::sandbox
