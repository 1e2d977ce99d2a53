#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

// These variables describe the machine that the test driver pretends to be:
//
//   HONE_TEST_GPUS          Compute capabilities, one for each GPU: "80 90". By default "90".
//   HONE_TEST_GPU_MIB       The memory of each. By default 4096.
//   HONE_TEST_MOST_GRAPHS   A context has memory for this many executable graphs. By default 1000.
//   HONE_TEST_CUDA_VERSION  What the driver supports. By default 13000.
//   HONE_TEST_COMPUTE_MODE  3 for GPUs that admit one process at a time.
//   HONE_TEST_MIG           1 makes the GPUs MIG instances of one card.
//   HONE_TEST_BAD_ACCESS    The error that a kernel's bad access gives. By default 700.
//   HONE_TEST_FIXED_TIMES   1 makes events read a clock that only the costs below advance.
//   HONE_TEST_FAULTS        A folder with a file for each GPU, named by its ordinal. Each module
//                           that the GPU sees for the first time takes the file's first word:
//                           "fault" or "hang" is what its launches then do, and any other word
//                           leaves them be.
namespace hone::test_driver {

inline constexpr double kKernelSeconds = 100e-6;
inline constexpr double kFillSeconds = 300e-6;
inline constexpr double kGraphLaunchSeconds = 50e-6;

inline int Setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : otherwise;
}

inline std::vector<int> Capabilities() {
  const char* list = std::getenv("HONE_TEST_GPUS");
  if (list == nullptr) return {90};
  std::vector<int> capabilities;
  for (int value = 0, length = 0; std::sscanf(list, "%d%n", &value, &length) == 1; list += length) {
    capabilities.push_back(value);
  }
  return capabilities;
}

inline size_t MemoryBytes() { return size_t{1024} * 1024 * Setting("HONE_TEST_GPU_MIB", 4096); }

inline bool UsesMig() { return Setting("HONE_TEST_MIG", 0) == 1; }

inline std::string BusId(int ordinal) {
  return "0000:" + std::to_string(UsesMig() ? 10 : 10 + ordinal) + ":00.0";
}

// Controls what the stand-in for NVML reports of every GPU. It exports one as HoneTestNvml.
struct NvmlScript {
  int readings = 0;        // It has been asked for the clock this many times.
  int slow_readings = 0;   // In so many more, the GPU is slowed by heat.
  int idle_readings = 0;   // In so many more, its clock is at a sixth.
  unsigned processes = 0;  // This many have a context.
};

}  // namespace hone::test_driver
