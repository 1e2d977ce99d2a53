#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/cuda/driver.h"
#include "common/target/target.h"

// These describe this machine's GPUs, as far as the driver does without a context. Every error is
// an InvalidArgument that says what to install or change.
namespace hone {

struct LocalGpu {
  int ordinal;  // This counts among the GPUs that CUDA_VISIBLE_DEVICES shows.
  int device;   // This is the driver's handle.
  Target target;
  std::string name;
  std::string bus_id;  // The MIG instances of one GPU share it.
  std::string uuid;  // Each MIG instance has its own. It is in the form 8-4-4-4-12, with no prefix.
  int l2_bytes;
  double hertz;
  double bytes_per_second;  // This is its memory's peak bandwidth.
  bool exclusive;           // It admits one process at a time.
};

// Returns the process's one driver, which is opened on the first call.
absl::StatusOr<const cu::Driver*> CudaDriver();

// Turns a result of that driver into a status, with the message of Driver::Check.
absl::Status CudaStatus(cu::Result result, const std::string& doing);

absl::StatusOr<int> CountLocalGpus();  // It fails rather than return 0.

// Describes a GPU. It also fails for one that hone cannot tune on.
absl::StatusOr<LocalGpu> FindLocalGpu(int ordinal);

}  // namespace hone
