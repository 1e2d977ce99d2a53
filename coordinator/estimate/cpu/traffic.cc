#include "coordinator/estimate/cpu/traffic.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <tuple>

namespace hone::estimate {
namespace {

constexpr double kLineBytes = 64;
// Addresses this far apart fall into the same set of a cache.
constexpr int64_t kWayBytes = 4096;
constexpr double kWays = 8;
// Data counts as fitting a cache if it takes no more than this fraction of it.
constexpr double kUsable = 0.8;
// Each run of adjacent lines costs this many extra bytes at each level, for the time that the
// hardware prefetcher takes to catch on.
constexpr Traffic kRunStartBytes = {32, 192, 256};

// A software prefetch leaves these fractions of the wait at each level. Only one that runs far
// ahead and at a steady rate helps much with memory, and even then the memory's own rate is the
// limit.
constexpr Traffic kPrefetchedShare = {1, 0.6, 0.95};
constexpr Traffic kSteadyShare = {1, 0.6, 0.8};

// The memory that an access touches while some loops run: `bytes` in all, in `runs` contiguous
// runs.
struct Footprint {
  double bytes;
  double runs;
  // It takes up this much of a cache, which is more than `bytes` if its runs fall into the same
  // sets.
  double occupied;
};

struct Stride {
  int64_t bytes;
  double trips;
};

Footprint Cover(std::span<const Stride> ascending, double element_bytes) {
  double run = element_bytes;
  double span = run;
  double runs = 1;
  int64_t alignment = kWayBytes;
  for (const auto& [bytes, trips] : ascending) {
    const auto step = static_cast<double>(bytes);
    const double wider = span + step * (trips - 1);
    if (runs == 1 && step <= std::max(run, kLineBytes)) {
      run = wider;
    } else {
      runs *= step < span ? std::min(trips, wider / span) : trips;
      alignment = std::min(alignment, bytes & -bytes);
    }
    span = wider;
  }
  const double line_run = std::max(run, kLineBytes);
  const double bytes = std::min(runs * line_run, span + kLineBytes);
  return {bytes, runs,
          runs > kWays ? std::max(bytes, runs * static_cast<double>(alignment)) : bytes};
}

int64_t AverageStride(const Index& offset, Var var, int64_t extent) {
  if (const std::optional<int64_t> stride = offset.Stride(var)) return std::abs(*stride);
  const int64_t reach = offset.Evaluate([&](Var v) { return v == var ? extent - 1 : 0; }) -
                        offset.Evaluate([](Var) { return 0; });
  return std::abs(reach) / std::max<int64_t>(extent - 1, 1);
}

struct Access {
  int nest;
  BufferId buffer;
  double weight;  // A store weighs more than a load, because its lines travel both ways.
  // Entry i covers the loops from position i inwards, and the last entry a single element.
  std::vector<Footprint> footprints;
  double kept = 1;  // This fraction of the accesses is made, and the rest are skipped.
  const Prefetch* prefetch = nullptr;
  bool is_load = false;
};

Access Describe(const Plan& plan, std::span<const NestWork> nests, int id, const Address& address,
                double weight) {
  const NestWork& work = nests[id];
  const int size = SizeOf(plan.buffers[address.buffer].type);
  Access access{id, address.buffer, weight, std::vector<Footprint>(work.loops.size() + 1)};
  std::vector<Stride> strides;
  access.footprints.back() = Cover(strides, size);
  for (size_t position = work.loops.size(); position-- > 0;) {
    const Var var = work.loops[position];
    const Stride stride{AverageStride(address.offset, var, plan.loops[var].extent) * size,
                        work.trips[position]};
    if (stride.bytes == 0 || stride.trips <= 1) {
      access.footprints[position] = access.footprints[position + 1];
      continue;
    }
    strides.insert(std::ranges::upper_bound(strides, stride.bytes, {}, &Stride::bytes), stride);
    access.footprints[position] = Cover(strides, size);
  }
  return access;
}

std::vector<Access> AccessesOf(const Plan& plan, std::span<const NestWork> nests) {
  std::vector<Access> accesses;
  for (int id = 0; id < std::ssize(nests); ++id) {
    const Nest& nest = *nests[id].nest;
    Visit(nest.Values(), [&](const ValueNode& node) {
      if (node.kind != ValueNode::Kind::kLoad) return;
      accesses.push_back(Describe(plan, nests, id, {node.id, node.index}, 1));
      accesses.back().is_load = true;
      accesses.back().kept = nests[id].kept;
      for (const Var var : nests[id].loops) {
        for (const Prefetch& prefetch : plan.loops[var].prefetches) {
          if (prefetch.address.buffer == node.id) accesses.back().prefetch = &prefetch;
        }
      }
    });
    for (const Assignment& store : nest.stores) {
      accesses.push_back(Describe(plan, nests, id, store.address, 1.5));
    }
    if (nest.reduction && nest.reduction->partial) {
      accesses.push_back(Describe(plan, nests, id, *nest.reduction->partial, 1.5));
    }
  }
  return accesses;
}

// Returns the fraction of the wait at `level` that is left after the access's prefetch. The data is
// loaded once in each run of the loops from `position` on.
double Unhidden(const Plan& plan, const Access& access, const NestWork& work, size_t level,
                int position) {
  if (!access.prefetch) return 1;
  bool steady = access.prefetch->distant;
  for (; position < std::ssize(work.loops); ++position) {
    const Var var = work.loops[position];
    steady &= work.trips[position] <= 1 || access.prefetch->address.offset.Uses(var);
    if (!plan.loops[var].prefetches.empty()) break;
  }
  return (steady ? kSteadyShare : kPrefetchedShare)[level];
}

}  // namespace

// If one iteration of a loop fits in a cache, the data that its iterations share is loaded only
// once.
std::vector<Traffic> EstimateTraffic(const Plan& plan, std::span<const NestWork> nests,
                                     const Target& target) {
  const std::vector<Access> accesses = AccessesOf(plan, nests);
  // `parts` holds how much cache each buffer occupies in one iteration of each loop. The whole call
  // counts as loop -1.
  std::map<std::pair<Var, BufferId>, double> parts;
  for (const Access& access : accesses) {
    const std::vector<Var>& loops = nests[access.nest].loops;
    for (size_t position = 0; position <= loops.size(); ++position) {
      double& part = parts[{position == 0 ? -1 : loops[position - 1], access.buffer}];
      part = std::max(part, access.footprints[position].occupied);
    }
  }
  std::vector<double> occupied(plan.loops.size() + 1);
  double activations = 0;
  const auto is_cold = [&](BufferId id) {
    return plan.buffers[id].scope == BufferScope::kConstant || plan.buffers[id].cold;
  };
  for (const auto& [key, bytes] : parts) {
    occupied[key.first + 1] += bytes;
    if (key.first < 0 && !is_cold(key.second)) activations += bytes;
  }

  const Hardware hardware = HardwareOf(target);
  const std::array<int64_t, 3> capacities = {hardware.l1_bytes, hardware.l2_bytes,
                                             hardware.l3_bytes / target.threads};
  std::vector<Traffic> traffic(nests.size());
  // This holds the first load for each level of cache, outermost loop whose iteration fits in that
  // level, and buffer.
  std::map<std::tuple<size_t, Var, BufferId>, const Access*> first_loads;
  for (const Access& access : accesses) {
    const NestWork& work = nests[access.nest];
    for (size_t level = 0; level < capacities.size(); ++level) {
      const double room = kUsable * static_cast<double>(capacities[level]);
      if (target.cache == CacheMode::kWarm && occupied[0] <= room) continue;
      // In a model, the layer before has left the activations in the last cache.
      if (target.cache == CacheMode::kModel && level + 1 == capacities.size() &&
          !is_cold(access.buffer) && activations <= room / 2) {
        continue;
      }
      int position = 0;
      while (position < std::ssize(work.loops) && occupied[work.loops[position] + 1] > room)
        ++position;
      const Footprint& footprint = access.footprints[position];
      if (access.is_load && position < std::ssize(work.loops)) {
        // What another nest loads in the same iteration of the same loop is still in the cache.
        const Access* first =
            first_loads.try_emplace({level, work.loops[position], access.buffer}, &access)
                .first->second;
        if (first->nest != access.nest && first->footprints[position].bytes >= footprint.bytes) {
          continue;
        }
      }
      const double times = Unhidden(plan, access, work, level, position) * work.Entries(position) *
                           (position > work.depth ? access.kept : 1);
      traffic[access.nest][level] +=
          access.weight * times * (footprint.bytes + footprint.runs * kRunStartBytes[level]);
    }
  }
  return traffic;
}

}  // namespace hone::estimate
