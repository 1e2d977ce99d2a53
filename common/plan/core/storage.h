#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/core/copy.h"
#include "common/plan/core/placement.h"
#include "common/plan/core/plan.h"

namespace hone {

// Adds the nest at the site, after those that are there already.
void AddNest(Nest nest, const Site& site, Plan& plan);

// Makes a plan's buffers, and knows where each tensor's elements are.
class Storage {
 public:
  Storage(const Workload& workload, const Target& target, DeviceRules& rules, Plan& plan);

  // Gives a buffer to each stage that the group stores.
  void AddStages(const Placement& placement);

  // Adds a buffer that is filled at `site`. Such a buffer exists only because the schedule asks for
  // it, so `step` is refused if it exceeds both 64 MiB and 4 times the size of the arguments.
  absl::StatusOr<BufferId> AddWorkspace(const Step& step, std::string name, Type type,
                                        double elements, const Site& site);

  // Adds a buffer that is filled at `site`, and that no schedule could do without.
  BufferId AddBuffer(std::string name, Type type, int64_t elements, const Site& site);

  // Notes that the stages which are computed in this loop of steps are now complete.
  // `site` is that of the whole recurrence.
  void EndRecurrence(Var step, const Site& site);

  BufferId BufferOf(TensorId tensor) const { return layouts_[tensor].buffer; }

  // Returns the value, but without the test for the first step if it is a load of a carried member
  // that starts at 0.
  Value WithoutStartTest(const Value& value) const;

  // Adds a buffer that each worker has to itself, and that is filled at no particular site.
  BufferId AddPrivate(const Step& step, std::string name, Type type, int64_t elements);

  // Refuses a pack of `value` at `site` unless all that the value loads is computed by then.
  absl::Status CheckReady(const Step& step, const Value& value, const Site& site) const;

  // Returns the step that asked for a buffer. The buffer must be a workspace, a private buffer, or
  // that of a stage placed at a loop.
  const Step& CauseOf(BufferId buffer) const { return causes_.at(buffer); }

  // Returns the buffer load that performs a tensor read whose operands are in terms of loops.
  Value Load(ValueNode read, const Facts& facts) const;

  // Returns the values with their loads redirected to buffers that the site's function can read.
  // `run` is not given the const tensors, so it reads copies that `prepare` makes.
  std::vector<Value> RedirectConstLoads(std::vector<Value> values, const Site& site);

 private:
  // Where a tensor's elements are in `buffer`: each is at `base`, plus each index times its stride.
  struct Layout {
    BufferId buffer = 0;
    std::vector<Index> strides;
    Index base;
    // If this is set, the index along the step axis is first taken modulo this.
    std::optional<int64_t> kept_steps;
  };

  Layout RootLayout(const Tensor& tensor, std::optional<int64_t> kept_steps, const Site& site);
  Layout RegionLayout(const Member& member, const Placement& placement,
                      std::optional<int64_t> kept_steps, const Site& site);
  bool IsConstArgument(BufferId buffer) const;
  bool IsReady(BufferId buffer, const Site& site) const;
  BufferId KeptCopy(BufferId argument);

  const Workload& workload_;
  const Target& target_;
  DeviceRules& rules_;
  Plan& plan_;
  std::vector<Layout> layouts_;  // This is indexed by TensorId.
  // A buffer that is filled inside loops maps to the innermost of them.
  std::map<BufferId, Var> homes_;
  // This maps a const argument to the copy that `prepare` makes of it.
  std::map<BufferId, BufferId> kept_;
  std::map<BufferId, Step> causes_;
  std::map<BufferId, Var> zero_before_;  // Each of these holds zeros before that loop of steps.
  double argument_bytes_ = 0;
};

}  // namespace hone
