#include "coordinator/estimate/cpu/cpu_estimate.h"

#include <algorithm>
#include <cmath>

#include "coordinator/estimate/cpu/issue.h"
#include "coordinator/estimate/cpu/nest_work.h"
#include "coordinator/estimate/cpu/traffic.h"

namespace hone::estimate {
namespace {

constexpr double kCyclesPerSecond = 3e9;
constexpr double kCallCycles = 20;
constexpr double kForkCycles = 1500;
// One core moves this many bytes per cycle into L1, L2 and L3.
constexpr Traffic kBytesPerCycle = {32, 16, 6};
// Waiting for memory overlaps with computing, but this fraction of the shorter times is not hidden.
constexpr double kExposed = 0.25;
// What one thread stores for all to read must travel between cores, at this rate.
constexpr double kSharedBytesPerCycle = 8;
constexpr double kClaimCycles = 25;
constexpr double kLookAtOthersCycles = 600;
// Cores are never quite equal: the slowest lags by this fraction, unless the others take over its
// tasks.
constexpr double kLag = 0.04;
// Small kernels compile sooner, so every this many instructions add 1% to the estimate.
constexpr double kInstructionsPerPercent = 700;

// Returns the cycles that running on several threads adds to nest `id`, which takes `cycles`
// itself.
double ThreadCycles(const Plan& plan, std::span<const NestWork> nests, size_t id, double cycles) {
  if (std::ranges::none_of(nests, &NestWork::forks)) return 0;
  const NestWork& work = nests[id];
  const double entries = work.Entries(work.depth);
  double extra = cycles * (work.claims > 0 ? std::min(kLag, kLag * 4 / work.claims) : kLag);
  for (const Assignment& store : work.nest->stores) {
    const Buffer& buffer = plan.buffers[store.address.buffer];
    if (buffer.scope != BufferScope::kScratch) continue;
    extra += entries * static_cast<double>(buffer.bytes()) / kSharedBytesPerCycle;
  }
  if (!work.forks) return extra;
  const double claiming = work.claims > 0 ? work.claims * kClaimCycles + kLookAtOthersCycles : 0;
  return extra + entries * (kForkCycles + claiming);
}

}  // namespace

Estimate EstimateOnCpu(const Plan& plan, const Target& target) {
  const std::vector<NestWork> nests = WorkOfNests(plan, target.threads);
  const std::vector<Traffic> traffic = EstimateTraffic(plan, nests, target);
  double cycles = kCallCycles;
  double forks = 0;
  double copying = 0;
  double heaviest_cycles = 0;
  IssueCost total;
  IssueCost heaviest;
  Traffic waiting = {};
  for (size_t i = 0; i < nests.size(); ++i) {
    const IssueCost issue = EstimateIssue(plan, nests[i], target);
    double longest = issue.cycles();
    double sum = longest;
    for (size_t level = 0; level < waiting.size(); ++level) {
      const double wait = traffic[i][level] / kBytesPerCycle[level];
      waiting[level] += wait;
      longest = std::max(longest, wait);
      sum += wait;
    }
    const double own = longest + kExposed * (sum - longest) + ThreadCycles(plan, nests, i, longest);
    if (nests[i].forks) forks += nests[i].Entries(nests[i].depth);
    if (!nests[i].nest->reduction) copying += own;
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

}  // namespace hone::estimate
