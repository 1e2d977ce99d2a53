// The functions of libnvidia-ml.so.1 that a runner calls.

#include <algorithm>

#include "tests/support/test_driver/machine.h"

namespace hone::test_driver {
namespace {

enum NvmlReturn : int {  // NOLINT(performance-enum-size)
  kSuccess = 0,
  kUninitialized = 1,
  kInvalidArgument = 2,
  kNotFound = 6,
  kInsufficientSize = 7,
};

bool initialized = false;
char the_device;

NvmlReturn Check(const void* device, const void* answer) {
  if (!initialized) return kUninitialized;
  return device == &the_device && answer != nullptr ? kSuccess : kInvalidArgument;
}

bool CountDown(int& count) { return count > 0 && count-- > 0; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

[[gnu::visibility("default")]] NvmlScript HoneTestNvml;

int nvmlInit_v2() {
  initialized = true;
  return kSuccess;
}

int nvmlSystemGetDriverVersion(char* version, unsigned length) {
  if (!initialized) return kUninitialized;
  return std::snprintf(version, length, "0.0-test") < length ? kSuccess : kInsufficientSize;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, void** device) {
  if (!initialized) return kUninitialized;
  for (int ordinal = 0; ordinal < Capabilities().size(); ++ordinal) {
    if (id != BusId(ordinal)) continue;
    *device = &the_device;
    return kSuccess;
  }
  return kNotFound;
}

int nvmlDeviceGetMemoryInfo(void* device, uint64_t* total_free_and_used) {
  if (const NvmlReturn error = Check(device, total_free_and_used)) return error;
  std::fill_n(total_free_and_used, 2, MemoryBytes());
  total_free_and_used[2] = 0;
  return kSuccess;
}

int nvmlDeviceGetClockInfo(void* device, int type, unsigned* megahertz) {
  if (const NvmlReturn error = Check(device, megahertz)) return error;
  if (type != 1) return kInvalidArgument;
  ++HoneTestNvml.readings;
  *megahertz = CountDown(HoneTestNvml.idle_readings) ? 300 : 1800;
  return kSuccess;
}

// As in drivers before release 535, the newer name is missing.
int nvmlDeviceGetCurrentClocksThrottleReasons(void* device, uint64_t* reasons) {
  if (const NvmlReturn error = Check(device, reasons)) return error;
  *reasons = CountDown(HoneTestNvml.slow_readings) ? 0x40 : 0;
  return kSuccess;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* device, unsigned* count, void* /*list*/) {
  if (const NvmlReturn error = Check(device, count)) return error;
  if (*count != 0) return kInvalidArgument;
  *count = HoneTestNvml.processes;
  return *count > 0 ? kInsufficientSize : kSuccess;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace hone::test_driver
