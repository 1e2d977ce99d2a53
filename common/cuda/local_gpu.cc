#include "common/cuda/local_gpu.h"

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace hone {

absl::StatusOr<const cu::Driver*> CudaDriver() {
  static const auto* const kDriver = [] {
    static cu::Driver driver;
    ErrorMessage error;
    using Answer = absl::StatusOr<const cu::Driver*>;
    return driver.Open(error) ? new Answer(&driver)
                              : new Answer(absl::InvalidArgumentError(error.text));
  }();
  return *kDriver;
}

absl::Status CudaStatus(cu::Result result, const std::string& doing) {
  HONE_ASSIGN_OR_RETURN(const cu::Driver* driver, CudaDriver());
  ErrorMessage error;
  if (driver->Check(result, doing.c_str(), error)) return absl::OkStatus();
  return absl::InvalidArgumentError(error.text);
}

absl::StatusOr<int> CountLocalGpus() {
  HONE_ASSIGN_OR_RETURN(const cu::Driver* driver, CudaDriver());
  int count = 0;
  HONE_RETURN_IF_ERROR(CudaStatus(driver->DeviceGetCount(&count), "count the GPUs"));
  if (count == 0) return absl::InvalidArgumentError("NVIDIA's driver finds no GPU");
  return count;
}

absl::StatusOr<LocalGpu> FindLocalGpu(int ordinal) {
  HONE_ASSIGN_OR_RETURN(const cu::Driver* driver, CudaDriver());
  HONE_ASSIGN_OR_RETURN(const int count, CountLocalGpus());
  const std::string label = absl::StrCat("cuda:", ordinal);
  if (ordinal < 0 || ordinal >= count) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no GPU ", label, "; the last one here is cuda:", count - 1));
  }
  LocalGpu gpu = {.ordinal = ordinal};
  absl::Status status;
  const auto check = [&](cu::Result result) {
    status.Update(CudaStatus(result, "ask about " + label));
  };
  const auto attribute = [&](cu::Attribute which) {
    int value = 0;
    check(driver->DeviceGetAttribute(&value, which, gpu.device));
    return value;
  };
  const auto text = [&](decltype(driver->DeviceGetName) get) {
    char value[256] = {};
    check(get(value, sizeof(value) - 1, gpu.device));
    return std::string(value);
  };
  check(driver->DeviceGet(&gpu.device, ordinal));
  int capability = 0;
  check(driver->GetCapability(&capability, gpu.device));
  gpu.name = text(driver->DeviceGetName);
  gpu.bus_id = text(driver->DeviceGetPCIBusId);
  cu::Uuid uuid = {};
  check(driver->DeviceGetUuid(&uuid, gpu.device));
  for (int i = 0; i < std::ssize(uuid.bytes); ++i) {
    const bool starts_group = i == 4 || i == 6 || i == 8 || i == 10;
    absl::StrAppend(&gpu.uuid, starts_group ? "-" : "", absl::Hex(uuid.bytes[i], absl::kZeroPad2));
  }
  const int multiprocessors = attribute(cu::Attribute::kMultiprocessors);
  gpu.l2_bytes = attribute(cu::Attribute::kL2Bytes);
  gpu.hertz = 1e3 * attribute(cu::Attribute::kClockKilohertz);
  // Memory moves data on both edges of its clock.
  gpu.bytes_per_second = 2e3 * attribute(cu::Attribute::kMemoryClockKilohertz) *
                         attribute(cu::Attribute::kMemoryBusBits) / 8;
  gpu.exclusive = attribute(cu::Attribute::kComputeMode) == cu::kExclusiveProcessMode;
  const bool has_guards = attribute(cu::Attribute::kVirtualMemory) != 0;
  HONE_RETURN_IF_ERROR(status);

  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError(
        absl::StrCat(label, " (", gpu.name, ", sm_", capability, ") cannot be used: ", why));
  };
  const absl::StatusOr<Target> target = ParseTarget(absl::StrCat("cuda:sm_", capability));
  if (!target.ok()) return refuse(std::string(target.status().message()));
  if (!has_guards) {
    return refuse(
        "checking kernels needs its virtual memory management; for a virtual GPU, turn unified "
        "memory on");
  }
  gpu.target = *target;
  gpu.target.gpu = GpuName(gpu.name);
  gpu.target.multiprocessors = multiprocessors;
  gpu.target.emulated = driver->emulated;
  return gpu;
}

}  // namespace hone
