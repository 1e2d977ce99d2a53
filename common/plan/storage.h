#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/copy.h"
#include "common/plan/grid.h"
#include "common/plan/placement.h"
#include "common/plan/plan.h"
#include "common/plan/staging.h"

namespace hone {

// A point of a plan: the start of the body of the last loop `around` it, or a function's top level.
struct Site {
  std::span<const Var> around;
  bool prepared = false;  // Whether the function is `prepare`.
};

// Adds the nest at the site, after those that are there already.
void AddNest(Nest nest, const Site& site, Plan& plan);

// Makes a plan's buffers, and knows where each tensor's elements are.
class Storage {
 public:
  Storage(const Workload& workload, const Target& target, Plan& plan);

  // Gives a buffer to each stage that the group stores.
  void AddStages(const Placement& placement);

  // A buffer that is filled at `site`. One that only a schedule asks for may be a few times as
  // large as the arguments; past that, `step` is refused.
  absl::StatusOr<BufferId> AddWorkspace(const Step& step, std::string name, Type type,
                                        double elements, const Site& site);

  // Makes the copy at `site`, and returns the load of it that stands for its value.
  absl::StatusOr<Value> Pack(const Step& step, Copy copy, const Site& site, CopySpeed speed);

  // The same on a GPU.
  absl::StatusOr<Value> Pack(const Step& step, Copy copy, const Site& site,
                             const CopyReader& reader);

  // Whether the value is a load of a GPU's copy that holds zeros wherever the condition fails.
  bool IsZeroUnless(const Value& value, const Condition& condition) const;

  // A buffer in shared memory that is no site's.
  BufferId AddShared(const Step& step, std::string name, Type type, int64_t elements);

  // Refuses a launch whose blocks need more shared memory than the GPU gives one.
  absl::Status CheckSharedMemory(const LaunchGrid& grid) const;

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
  void AddCopy(const Copy& copy, BufferId buffer, const Site& site, CopySpeed speed);
  bool IsConstArgument(BufferId buffer) const;
  bool IsReady(BufferId buffer, const Site& site) const;
  absl::Status CheckReady(const Step& step, const Value& value, const Site& site) const;
  BufferId KeptCopy(BufferId argument);

  const Workload& workload_;
  const Target& target_;
  Plan& plan_;
  std::vector<Layout> layouts_;             // By TensorId.
  std::map<BufferId, Var> homes_;           // The loop in which a buffer is filled, if any.
  std::map<BufferId, BufferId> kept_;       // The copy of each const argument.
  std::map<BufferId, const Step*> causes_;  // The step that asks for each buffer in shared memory.
  std::map<BufferId, std::vector<Condition>> zeroed_;  // The domain of each of a GPU's copies.
  double argument_bytes_ = 0;
};

}  // namespace hone
