#include "common/plan/core/chains.h"

#include <algorithm>
#include <map>

#include "common/base/status.h"
#include "common/plan/core/illegal.h"

namespace hone {
namespace {

absl::Status CutChainsOf(const Workload& workload, const Group& owner, const Step& step,
                         std::map<TensorId, std::map<ChainAxis, int64_t>>& sizes) {
  const Tensor& tensor = workload.tensors[owner.leader()];
  const LoopRef& loop = step.loops[0];
  if (!owner.recurrence) return Illegal(step, "'%s' is no part of a recurrence", tensor.name);
  if (loop.stage != owner.leader() || loop.part != LoopRef::kWhole) {
    return Illegal(step, "'chains' takes a whole axis of '%s'", tensor.name);
  }
  const Axis& axis = tensor.stage->axes[loop.axis];
  const std::vector<ChainAxis> chains = ChainAxesOf(workload, *owner.recurrence);
  const auto chain = std::ranges::find(chains, loop.axis, [&](const ChainAxis& each) {
    return each[owner.leader() - owner.recurrence->first];
  });
  if (axis.extent == 1) return absl::OkStatus();
  if (chain == chains.end()) {
    return Illegal(step, "the stages of the recurrence are not independent along '%s'", axis.name);
  }
  if (!sizes[owner.recurrence->first].emplace(*chain, step.numbers[0]).second) {
    return Illegal(step, "the chains along '%s' were already cut", axis.name);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CutChains(const Workload& workload, std::span<Group> groups) {
  std::map<TensorId, std::map<ChainAxis, int64_t>> sizes;  // The key is the first member.
  for (const Group& group : groups) {
    for (const Step& step : group.steps) {
      if (step.verb != Verb::kChains) continue;
      HONE_RETURN_IF_ERROR(CutChainsOf(workload, group, step, sizes));
    }
  }
  for (Group& group : groups) {
    if (!group.recurrence) continue;
    for (const auto& [chain, size] : sizes[group.recurrence->first]) {
      const int axis = chain[group.leader() - group.recurrence->first];
      if (size < group.axes[axis].extent) group.chains.push_back({axis, size});
    }
  }
  return absl::OkStatus();
}

absl::Status ShareHosts(std::span<Group> groups) {
  std::map<TensorId, const Step*> hosts;  // The key is the first member.
  for (const Group& group : groups) {
    if (!group.host) continue;
    if (!group.chains.empty()) {
      return Illegal(*group.host, "a recurrence that is placed at a loop cannot have 'chains'");
    }
    const Step* first = hosts.try_emplace(group.recurrence->first, group.host).first->second;
    if (first->loops != group.host->loops) {
      return Illegal(*group.host, "line %d has placed this recurrence elsewhere", first->line);
    }
  }
  for (Group& group : groups) {
    if (group.recurrence) group.host = hosts[group.recurrence->first];
  }
  return absl::OkStatus();
}

}  // namespace hone
