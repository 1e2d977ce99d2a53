#include "coordinator/space/estimate.h"

#include <algorithm>
#include <cmath>

#include "coordinator/space/gpu_estimate.h"
#include "coordinator/space/issue.h"
#include "coordinator/space/share.h"
#include "coordinator/space/traffic.h"

namespace hone {
namespace {

constexpr double kCyclesPerSecond = 3e9;
constexpr double kCallCycles = 20;
constexpr double kForkCycles = 1500;
// Into L1, L2 and L3, for one core.
constexpr space::Traffic kBytesPerCycle = {32, 16, 6};
// Waiting for memory and computing overlap, but this much of the shorter remains.
constexpr double kExposed = 0.25;
// What one thread stores for all to read must travel between cores.
constexpr double kSharedBytesPerCycle = 8;
constexpr double kClaimCycles = 25;
constexpr double kLookAtOthersCycles = 600;
// Cores are never quite equal: the slowest lags by this much, unless the others take over its
// tasks.
constexpr double kLag = 0.04;
// Small kernels build sooner: this many instructions must pay with one percent.
constexpr double kInstructionsPerPercent = 700;

// What it costs a nest of `cycles` that there are several threads.
double ThreadCycles(const Plan& plan, std::span<const space::Share> shares, size_t id,
                    double cycles) {
  if (std::ranges::none_of(shares, &space::Share::forks)) return 0;
  const space::Share& share = shares[id];
  const double entries = share.Entries(share.depth);
  double extra = cycles * (share.claims > 0 ? std::min(kLag, kLag * 4 / share.claims) : kLag);
  for (const Assignment& store : share.nest->stores) {
    const Buffer& buffer = plan.buffers[store.address.buffer];
    if (buffer.scope != BufferScope::kScratch) continue;
    extra += entries * static_cast<double>(buffer.bytes()) / kSharedBytesPerCycle;
  }
  if (!share.forks) return extra;
  const double claiming = share.claims > 0 ? share.claims * kClaimCycles + kLookAtOthersCycles : 0;
  return extra + entries * (kForkCycles + claiming);
}

}  // namespace

Estimate EstimatePlan(const Plan& plan, const Target& target) {
  if (target.device == Device::kCuda) return space::EstimateOnGpu(plan, target);
  const std::vector<space::Share> shares = space::SharesOf(plan, target.threads);
  const std::vector<space::Traffic> traffic = space::EstimateTraffic(plan, shares, target);
  double cycles = kCallCycles;
  double forks = 0;
  double copying = 0;
  double heaviest_cycles = 0;
  space::IssueCost total;
  space::IssueCost heaviest;
  space::Traffic waiting = {};
  for (size_t i = 0; i < shares.size(); ++i) {
    const space::IssueCost issue = space::EstimateIssue(plan, shares[i], target);
    double longest = issue.cycles();
    double sum = longest;
    for (size_t level = 0; level < waiting.size(); ++level) {
      const double wait = traffic[i][level] / kBytesPerCycle[level];
      waiting[level] += wait;
      longest = std::max(longest, wait);
      sum += wait;
    }
    const double own =
        longest + kExposed * (sum - longest) + ThreadCycles(plan, shares, i, longest);
    if (shares[i].forks) forks += shares[i].Entries(shares[i].depth);
    if (!shares[i].nest->reduction) copying += own;
    if (own > heaviest_cycles) {
      heaviest_cycles = own;
      heaviest = issue;
    }
    total.step_cycles += issue.step_cycles;
    total.tile_cycles += issue.tile_cycles;
    total.loop_cycles += issue.loop_cycles;
    total.code_size += issue.code_size * issue.versions;
    cycles += own;
  }
  cycles *= 1 + 0.01 * total.code_size / kInstructionsPerPercent;

  double scratch_bytes = 0;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.scope >= BufferScope::kScratch) scratch_bytes += static_cast<double>(buffer.bytes());
  }
  Estimate estimate{.seconds = cycles / kCyclesPerSecond};
  for (const double feature :
       {total.cycles(), total.step_cycles, total.tile_cycles, total.loop_cycles, total.code_size,
        waiting[0], waiting[1], waiting[2], forks, copying, scratch_bytes, heaviest.accumulators,
        heaviest.loads_per_operation, heaviest.code_size, heaviest_cycles}) {
    estimate.features.push_back(static_cast<float>(std::log2(1 + feature)));
  }
  return estimate;
}

}  // namespace hone
