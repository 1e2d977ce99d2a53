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

  // A buffer that is filled at `site`. One that only a schedule asks for may be a few times as
  // large as the arguments; past that, `step` is refused.
  absl::StatusOr<BufferId> AddWorkspace(const Step& step, std::string name, Type type,
                                        double elements, const Site& site);

  // A buffer that each worker has to itself, and that is filled at no particular site.
  BufferId AddPrivate(const Step& step, std::string name, Type type, int64_t elements);

  // Refuses a pack of `value` at `site` unless all that the value loads is computed by then.
  absl::Status CheckReady(const Step& step, const Value& value, const Site& site) const;

  // The step that asked for a buffer which is filled inside a loop, or is private.
  const Step& CauseOf(BufferId buffer) const { return causes_.at(buffer); }

  // The load for a read whose operands are in terms of loops.
  Value Load(ValueNode read, const Facts& facts) const;

  // The values as the site's function must load them: `run` is not given the const tensors, and
  // reads copies that `prepare` makes.
  std::vector<Value> Reachable(std::vector<Value> values, const Site& site);

 private:
  // An element is at `base`, plus each index times its stride.
  struct Layout {
    BufferId buffer = 0;
    std::vector<int64_t> strides;
    Index base;
  };

  BufferId AddBuffer(std::string name, Type type, int64_t elements, const Site& site);
  Layout RegionLayout(const Member& member, const Placement& placement, const Site& site);
  bool IsConstArgument(BufferId buffer) const;
  bool IsReady(BufferId buffer, const Site& site) const;
  BufferId KeptCopy(BufferId argument);

  const Workload& workload_;
  const Target& target_;
  DeviceRules& rules_;
  Plan& plan_;
  std::vector<Layout> layouts_;        // By TensorId.
  std::map<BufferId, Var> homes_;      // The loop in which a buffer is filled, if any.
  std::map<BufferId, BufferId> kept_;  // The copy of each const argument.
  std::map<BufferId, Step> causes_;
  double argument_bytes_ = 0;
};

}  // namespace hone
