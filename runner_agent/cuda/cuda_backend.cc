#include "runner_agent/cuda/cuda_backend.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/cuda/local_gpu.h"
#include "common/target/gpu.h"
#include "runner_agent/cuda/nvml.h"
#include "runner_agent/device/host_resources.h"
#include "runner_agent/sandbox/parent.h"

namespace hone {
namespace {

// Each child's context takes about this much of a GPU's memory.
constexpr int64_t kContextBytes = 512 << 20;
constexpr size_t kMostContexts = 4;

constexpr double kClockTolerance = 0.1;

// Returns the GPU's free memory. It makes a context for that, which also shows that children will
// be able to, and releases it again.
absl::StatusOr<int64_t> ProbeFreeBytes(const cu::Driver& driver, const LocalGpu& gpu) {
  const std::string doing = absl::StrCat("use cuda:", gpu.ordinal, " (", gpu.name, ")");
  cu::Context context = nullptr;
  const absl::Status made = CudaStatus(driver.DevicePrimaryCtxRetain(&context, gpu.device), doing);
  if (!made.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        made.message(), "; see in nvidia-smi whether another program fills or holds it"));
  }
  size_t free = 0;
  size_t total = 0;
  absl::Status status = CudaStatus(driver.CtxPushCurrent(context), doing);
  if (status.ok()) {
    status = CudaStatus(driver.MemGetInfo(&free, &total), doing);
    driver.CtxPopCurrent(&context);
  }
  driver.DevicePrimaryCtxRelease(gpu.device);
  HONE_RETURN_IF_ERROR(status);
  return free;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(LocalGpu gpu, int cuda_version, int64_t free_at_start)
      : gpu_(std::move(gpu)), cuda_version_(cuda_version), free_at_start_(free_at_start) {}

  const Target& target() const override { return gpu_.target; }
  const Cores& cores() const override { return cores_; }
  int cuda_version() const override { return cuda_version_; }

  std::optional<int> own_lock() const override {
    constexpr int kBeyondCores = 1 << 15;
    return kBeyondCores + static_cast<int>(std::hash<std::string>()(gpu_.uuid) % kBeyondCores);
  }

  std::string Description() const override {
    return absl::StrFormat("%s, cuda:%d, %d multiprocessors, %d MiB of L2%s", gpu_.name,
                           gpu_.ordinal, gpu_.target.multiprocessors, gpu_.l2_bytes >> 20,
                           nvml_.available() ? "" : "; without NVML, disturbances go unseen");
  }

  std::string Driver() const override {
    const std::string release = nvml_.DriverRelease();
    return absl::StrFormat("NVIDIA %s, CUDA %d.%d", release.empty() ? "driver" : release,
                           cuda_version_ / 1000, cuda_version_ % 1000 / 10);
  }

  // Test data is held both on the host and on the GPU, so it must fit in each.
  int64_t AvailableBytes() const override {
    const std::optional<int64_t> free = nvml_.FreeBytes();
    const int64_t on_gpu = free ? std::max(*free - kContextBytes, *free / 2) : free_at_start_;
    return std::min(on_gpu, AvailableHostBytes());
  }

  // The limits come from the GPU's clocks and sizes, which say nothing of the L2 cache's speed.
  DeviceLimits Limits(const Target& target, int64_t bytes) const override {
    const bool cached = target.cache != CacheMode::kCold && bytes < gpu_.l2_bytes;
    return {.operations_per_second =
                2 * gpu_.hertz * gpu_.target.multiprocessors * GpuOf(gpu_.target).f32_lanes,
            .bytes_per_second = cached ? 0 : gpu_.bytes_per_second};
  }

  absl::StatusOr<std::unique_ptr<Sandbox>> Open(const Workload& workload,
                                                const Target& target) const override {
    if (!CanRun(gpu_.target, target)) return CannotServe(target);
    return OpenSandbox(workload, target, group_);
  }

 private:
  bool Steady(const Nvml::State& before, const Nvml::State& after) const {
    const double change = std::abs(static_cast<double>(after.megahertz) - before.megahertz);
    const bool clock_held = change <= kClockTolerance * after.megahertz || after.power_capped;
    return clock_held && !before.slowed && !after.slowed &&
           std::max(before.processes, after.processes) <= group_.with_children.size();
  }

  // NVML does not say how much time was lost, so any disturbance counts as all of it.
  double DisturbedShare(absl::FunctionRef<void()> timing) const {
    const Nvml::State before = nvml_.Read();
    timing();
    return Steady(before, nvml_.Read()) ? 0 : 1;
  }

  LocalGpu gpu_;
  int cuda_version_;
  int64_t free_at_start_;
  Cores cores_ = AllowedCores();
  Nvml nvml_{gpu_.bus_id, gpu_.uuid};
  mutable SandboxGroup group_ = {
      .gpu = gpu_.ordinal,
      .most_children = gpu_.exclusive ? 1 : kMostContexts,
      .watch = [this](int, auto timing) { return DisturbedShare(timing); }};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(int ordinal) {
  HONE_ASSIGN_OR_RETURN(const cu::Driver* driver, CudaDriver());
  HONE_ASSIGN_OR_RETURN(LocalGpu gpu, FindLocalGpu(ordinal));
  HONE_ASSIGN_OR_RETURN(const int64_t free, ProbeFreeBytes(*driver, gpu));
  return std::make_unique<CudaBackend>(std::move(gpu), driver->version, free);
}

}  // namespace hone
