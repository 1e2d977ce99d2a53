#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "coordinator/store/store.h"
#include "hone/v1/tuning.pb.h"

// These functions work out which target a request's text means.

namespace hone {

// The machines that a short target, such as "cpu" or "cuda:sm_90", may stand for.
struct Machines {
  bool is_private() const { return host.has_value(); }

  // Returns the target that `text` means among these machines, or among the runners called `runner`
  // if that is not empty. Returns nothing if no machine is of that kind, and InvalidArgument, with
  // the choices, if several are.
  absl::StatusOr<std::optional<Target>> Resolve(const std::string& text,
                                                const v1::TargetOptions& options,
                                                const std::string& runner = "") const;

  // A private coordinator and all its workers share this one machine. A cluster has none.
  std::optional<Target> host;
  std::optional<Target> host_gpu;  // It is set if the command may use that machine's GPU.
  // Returns the targets of the connected runners with a name, or of all if the name is empty.
  std::function<std::vector<Target>(const std::string& runner)> runner_targets;
};

// Returns the target of a request that needs no runner. A short text is completed from the
// machines, or else from the bests of this workload (with no key, from all records), or else from
// the model's defaults. NotFound if the text is only "cpu" or "cuda" and nothing says which.
absl::StatusOr<Target> LookUpTarget(Store& store, const Machines& machines,
                                    const std::string& workload_key, const std::string& text,
                                    const v1::TargetOptions& options);

// Returns `target` at each level of arithmetic that it has instructions for, the strictest first.
std::vector<Target> AtEachLevel(const Target& target);

// Returns the best record of each level that may serve `target`: its own first, and then the
// stricter ones in turn.
absl::StatusOr<std::vector<StoredRecord>> BestsOfLevels(Store& store,
                                                        const std::string& workload_key,
                                                        const Target& target);

// Returns the fastest of BestsOfLevels, if there is any.
absl::StatusOr<std::optional<StoredRecord>> FindServingBest(Store& store,
                                                            const std::string& workload_key,
                                                            const Target& target);

// Returns what FindServingBest finds. If that is nothing, `nearest` takes the best of the nearest
// target whose kernels run on this one and whose level is no looser, and adds a warning. NotFound
// lists the near targets.
absl::StatusOr<StoredRecord> LookUpBest(Store& store, const std::string& workload_key,
                                        const Target& target, bool nearest,
                                        std::vector<std::string>& warnings);

// Returns the NotFound that stands for a best that turns out to be damaged.
absl::Status DamagedBest(const v1::Record& best);

const char* DeviceText(Device device);

// Returns whether a runner can run kernels for `target`, and so check their results.
bool CanCheck(const Target& runner, const Target& target);

// Returns whether a runner's timings also count for `target`, which takes the same model.
bool CanTime(const Target& runner, const Target& target);

}  // namespace hone
