#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/host/cores.h"
#include "common/rewrite/rewrites.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// Holds a kernel in the form that a device loads.
struct Kernel {
  std::string symbol;  // A CPU kernel defines `<symbol>_prepare` and `<symbol>_run`.
  std::string code;    // This is a shared object or a CUDA image.
  int64_t constant_bytes = 0;
  int64_t scratch_bytes = 0;
  Rewrites rewrites;     // The kernel is checked against the variant that these make.
  bool of_user = false;  // The next two are only for such a kernel, and are as in v1::Kernel.
  std::string openmp_runtime;
  std::map<uint64_t, std::string> lines;

  int64_t own_bytes() const { return constant_bytes + scratch_bytes; }
  friend bool operator==(const Kernel&, const Kernel&) = default;
};
using KernelPtr = std::shared_ptr<const Kernel>;

// A sandbox holds two kernels at a time, so that it can time them in alternation.
enum class Slot : uint8_t { kCandidate, kReference };

// A sandbox holds three sets of arguments, and places each differently in memory.
enum class DataSet : uint8_t {
  kRandom,  // This one is timed. It is aligned as a user's buffers would be.
  kWhole,   // It holds small whole numbers, whose sums are exact. Each buffer ends at a guard page.
  // It holds infinities and NaNs, or huge or tiny numbers, at the least alignment allowed.
  kExtreme,
};
inline constexpr std::array kDataSets = {DataSet::kRandom, DataSet::kWhole, DataSet::kExtreme};

// A burst is a run of calls of one kernel, which gives one sample.
struct Burst {
  Slot slot;
  double warm_up_seconds;  // Untimed calls come first for this long, unless it is 0.
  double seconds;          // At least one call is timed, and more until this has passed.
};

// A timing is disturbed if it lost more than this share of its time.
inline constexpr double kToleratedLoss = 0.1;

// A sample is the timing of one call or of one burst.
struct Sample {
  double seconds;  // One call takes this long. Time that is known to have been lost is left out.
  double elapsed_seconds = 0;  // Taking the sample took this long.
  // For this part of the elapsed time, the device or one of the cores in use served somebody else.
  double lost_seconds = 0;

  bool disturbed() const { return lost_seconds > kToleratedLoss * elapsed_seconds; }
};

// Runs untrusted kernels of one workload on one device. An error that is a kernel's fault is a
// KernelFailure, and the sandbox goes on working after it. `limit` bounds each call of a kernel.
class Sandbox {
 public:
  virtual ~Sandbox() = default;

  // Returns the host memory of an input or a const, or what an inout starts each call with. Call it
  // again before rewriting that memory.
  virtual void* Input(DataSet set, TensorId tensor) = 0;

  // Returns what the last Call, which must have been on `set`, left in an output.
  virtual const void* Output(DataSet set, TensorId tensor) const = 0;

  // Puts a kernel in a slot. It is loaded, and its constants are prepared, when it is first called.
  virtual void Assign(Slot slot, KernelPtr kernel) = 0;

  // Later calls have these sizes, and so may use only the start of each argument. Poisoning scratch
  // memory that is made for the greatest sizes would take far longer than a small call.
  virtual void SetSizes(std::span<const int64_t> sizes, bool poisons_scratch) = 0;

  // Fills the outputs and scratch with `poison`, and calls a kernel once.
  virtual absl::StatusOr<Sample> Call(Slot slot, DataSet set, uint8_t poison,
                                      absl::Duration limit) = 0;

  // Takes a sample for each burst, on DataSet::kRandom and in the target's cache mode.
  virtual absl::StatusOr<std::vector<Sample>> Time(std::span<const Burst> bursts,
                                                   absl::Duration limit) = 0;

  // Returns once none of this sandbox's threads keeps a core busy.
  virtual void Rest() = 0;
};

// Holds the peak rates of a device.
struct DeviceLimits {
  double operations_per_second = 0;  // An f32 multiply-add counts as two.
  double bytes_per_second = 0;       // This is from the nearest memory that holds the arguments.
};

// Stands for the device that a runner serves: a set of cores, or a GPU.
class Backend {
 public:
  virtual ~Backend() = default;

  // Returns the widest target that the device serves, with a warm cache.
  virtual const Target& target() const = 0;

  // Returns the device's model and size, for people to read.
  virtual std::string Description() const = 0;

  // Returns the name and version of the system software that timings depend on.
  virtual std::string Driver() const = 0;

  // Returns WorkerInfo.cuda_version.
  virtual int cuda_version() const { return 0; }

  // A CPU must have its `cores` to itself while it times. A GPU shares them, and instead locks
  // `own_lock`, a number beyond those of all real cores.
  virtual const Cores& cores() const = 0;
  virtual std::optional<int> own_lock() const { return std::nullopt; }

  // Returns how much memory could be allocated now.
  virtual int64_t AvailableBytes() const = 0;

  // Returns the peak rates with the threads and cache mode of `target`, for arguments of `bytes` in
  // all. It takes up to some tenths of a second, during which the device must be quiet.
  virtual DeviceLimits Limits(const Target& target, int64_t bytes) const = 0;

  // Returns FailedPrecondition if the device cannot serve `target`. The sandbox takes its memory
  // only as it is used.
  virtual absl::StatusOr<std::unique_ptr<Sandbox>> Open(const Workload& workload,
                                                        const Target& target) const = 0;

 protected:
  absl::Status CannotServe(const Target& wanted) const {
    return absl::FailedPreconditionError("this runner is " + TargetText(target()) +
                                         " and cannot serve " + TargetText(wanted));
  }
};

}  // namespace hone
