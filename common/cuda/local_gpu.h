#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/cuda/driver.h"
#include "common/target/target.h"

// This machine's GPUs, as far as the driver tells without a context. An error is an InvalidArgument
// that says what to install or change.
namespace hone {

struct LocalGpu {
  int ordinal;  // Among those that CUDA_VISIBLE_DEVICES shows.
  int device;   // The driver's handle.
  Target target;
  std::string name;
  std::string bus_id;  // The MIG instances of one GPU share it.
  std::string uuid;  // Each MIG instance has its own. It is in the form 8-4-4-4-12, with no prefix.
  int l2_bytes;
  double hertz;
  double bytes_per_second;  // From its memory.
  bool exclusive;           // It admits one process at a time.
};

// The process's one driver, opened when it is first asked for.
absl::StatusOr<const cu::Driver*> CudaDriver();

// Driver::Check of that driver.
absl::Status CudaStatus(cu::Result result, const std::string& doing);

absl::StatusOr<int> CountLocalGpus();  // Never 0.

// Also fails for a GPU that hone cannot tune on.
absl::StatusOr<LocalGpu> FindLocalGpu(int ordinal);

}  // namespace hone
