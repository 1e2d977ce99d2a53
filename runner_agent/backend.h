#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/host/cores.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// A kernel as a device loads it.
struct Kernel {
  std::string symbol;  // A CPU's defines `<symbol>_prepare` and `<symbol>_run`.
  std::string code;    // A shared object, or a CUDA image.
  int64_t constant_bytes = 0;
  int64_t scratch_bytes = 0;

  int64_t own_bytes() const { return constant_bytes + scratch_bytes; }
  friend bool operator==(const Kernel&, const Kernel&) = default;
};
using KernelPtr = std::shared_ptr<const Kernel>;

// The two kernels that a sandbox holds at a time.
enum class Slot : uint8_t { kCandidate, kReference };

// The arguments that kernels are called on. Each set lies differently in memory.
enum class DataSet : uint8_t {
  kRandom,   // What is timed. It lies as a user's buffers would.
  kWhole,    // Small whole numbers, on which sums are exact. Each buffer ends at a guard.
  kExtreme,  // With infinities and NaNs, and as little alignment as the device allows.
};
inline constexpr std::array kDataSets = {DataSet::kRandom, DataSet::kWhole, DataSet::kExtreme};

// Calls of one kernel that give one sample.
struct Burst {
  Slot slot;
  double warm_up_seconds;  // Untimed calls come first for this long; none if it is 0.
  double seconds;          // At least one call is timed, and more until this has passed.
};

// A timing is disturbed if it lost more than this share of its time.
inline constexpr double kToleratedLoss = 0.1;

// The time of one call, or of a burst of them.
struct Sample {
  double seconds;              // Of one call. Time that is known to have been lost is left out.
  double elapsed_seconds = 0;  // That it took to take the sample.
  // The part of that in which the device, or one of the cores in use, was serving somebody else.
  double lost_seconds = 0;

  bool disturbed() const { return lost_seconds > kToleratedLoss * elapsed_seconds; }
};

// Runs untrusted kernels of one workload on one device. An error that is a kernel's fault is a
// KernelFailure, and the sandbox works as before after it. `limit` bounds each call of a kernel.
class Sandbox {
 public:
  virtual ~Sandbox() = default;

  // Host memory for an input or a const. Ask for it again each time that it is to be rewritten.
  virtual void* Input(DataSet set, TensorId tensor) = 0;

  // What the last Call, which must have been on `set`, left in an output.
  virtual const void* Output(DataSet set, TensorId tensor) const = 0;

  // The kernel is loaded, and its constants are prepared, when they are first needed.
  virtual void Assign(Slot slot, KernelPtr kernel) = 0;

  // Fills the outputs and scratch with `poison`, and calls a kernel once.
  virtual absl::StatusOr<Sample> Call(Slot slot, DataSet set, uint8_t poison,
                                      absl::Duration limit) = 0;

  // Takes a sample for each burst, on DataSet::kRandom and in the target's cache mode.
  virtual absl::StatusOr<std::vector<Sample>> Time(std::span<const Burst> bursts,
                                                   absl::Duration limit) = 0;

  // Returns once nothing of this sandbox keeps a core busy.
  virtual void Rest() = 0;
};

// What a device can do at most.
struct DeviceLimits {
  double operations_per_second = 0;  // Of f32 multiply-adds, each counting two.
  double bytes_per_second = 0;       // From the nearest memory that holds the arguments.
};

// The device that a runner serves.
class Backend {
 public:
  virtual ~Backend() = default;

  // The widest target that it serves, with a warm cache.
  virtual const Target& target() const = 0;

  // For people: the model and its size.
  virtual std::string Description() const = 0;

  // The system software that timings depend on, with its version.
  virtual std::string Driver() const = 0;

  // As in WorkerInfo.
  virtual int cuda_version() const { return 0; }

  // The host's cores that it uses. They must be quiet while it times, unless the device is apart
  // from them: then it has a number of its own among the cores' locks.
  virtual const Cores& cores() const = 0;
  virtual std::optional<int> own_lock() const { return std::nullopt; }

  // The memory that could be allocated now.
  virtual int64_t AvailableBytes() const = 0;

  // With the threads and cache mode of `target`, for arguments of `bytes` in all. Takes up to some
  // tenths of a second, during which the device must be quiet.
  virtual DeviceLimits Limits(const Target& target, int64_t bytes) const = 0;

  // FailedPrecondition if it cannot serve `target`. Memory is taken as the sandbox is used.
  virtual absl::StatusOr<std::unique_ptr<Sandbox>> Open(const Workload& workload,
                                                        const Target& target) const = 0;

 protected:
  absl::Status CannotServe(const Target& wanted) const {
    return absl::FailedPreconditionError("this runner is " + TargetText(target()) +
                                         " and cannot serve " + TargetText(wanted));
  }
};

}  // namespace hone
