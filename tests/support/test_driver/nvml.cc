// This file defines the functions of libnvidia-ml.so.1 that a runner calls.

#include <algorithm>

#include "tests/support/test_driver/machine.h"

namespace hone::test_driver {
namespace {

enum NvmlReturn : int {  // NOLINT(performance-enum-size)
  kSuccess = 0,
  kUninitialized = 1,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kInsufficientSize = 7,
};

bool initialized = false;
char the_device;
char the_instance;  // Under MIG, CUDA shows this one. Seven others are in use beside it.

NvmlReturn Check(const void* device, const void* answer) {
  if (!initialized) return kUninitialized;
  return (device == &the_device || device == &the_instance) && answer != nullptr ? kSuccess
                                                                                 : kInvalidArgument;
}

bool IsDividedCard(const void* device) { return UsesMig() && device == &the_device; }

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

int nvmlDeviceGetHandleByUUID(const char* uuid, void** device) {
  if (!initialized) return kUninitialized;
  const std::string start = UsesMig() ? "MIG-" : "GPU-";
  if (!std::string(uuid).starts_with(start + "ab010203-0405-0607-0809-0a0b0c0d0e0")) {
    return kNotFound;
  }
  *device = UsesMig() ? &the_instance : &the_device;
  return kSuccess;
}

int nvmlDeviceGetMemoryInfo(void* device, uint64_t* total_free_and_used) {
  if (const NvmlReturn error = Check(device, total_free_and_used)) return error;
  std::fill_n(total_free_and_used, 2, IsDividedCard(device) ? 8 * MemoryBytes() : MemoryBytes());
  total_free_and_used[2] = 0;
  return kSuccess;
}

int nvmlDeviceGetClockInfo(void* device, int type, unsigned* megahertz) {
  if (const NvmlReturn error = Check(device, megahertz)) return error;
  if (device == &the_instance) return kNotSupported;
  if (type != 1) return kInvalidArgument;
  ++HoneTestNvml.readings;
  *megahertz = CountDown(HoneTestNvml.idle_readings) ? 300 : 1800;
  return kSuccess;
}

// As in drivers before release 535, the newer name is missing.
int nvmlDeviceGetCurrentClocksThrottleReasons(void* device, uint64_t* reasons) {
  if (const NvmlReturn error = Check(device, reasons)) return error;
  if (device == &the_instance) return kNotSupported;
  *reasons = CountDown(HoneTestNvml.slow_readings) ? 0x40 : 0;
  return kSuccess;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* device, unsigned* count, void* /*list*/) {
  if (const NvmlReturn error = Check(device, count)) return error;
  if (*count != 0) return kInvalidArgument;
  *count = HoneTestNvml.processes + (IsDividedCard(device) ? 7 : 0);
  return *count > 0 ? kInsufficientSize : kSuccess;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace hone::test_driver
