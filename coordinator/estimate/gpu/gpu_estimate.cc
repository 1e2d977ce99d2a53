#include "coordinator/estimate/gpu/gpu_estimate.h"

#include <algorithm>
#include <cmath>

#include "coordinator/estimate/gpu/block_work.h"

namespace hone::estimate {
namespace {

constexpr double kGpuCyclesPerSecond = 1.7e9;
constexpr double kLaunchCycles = 2500;
// A multiprocessor starts at most one block in this many cycles.
constexpr double kBlockCycles = 60;

constexpr double kSchedulers = 4;
// A warp that has its scheduler to itself issues instructions this far apart.
constexpr double kCyclesPerInstruction = 1.5;
constexpr double kL2BytesPerCycle = 28;  // Each multiprocessor reads L2 at this rate.
// A GPU's units work side by side, but this fraction of the time of all but the busiest is not
// hidden.
constexpr double kUnhidden = 0.15;
// A kernel that needs more than this share of the registers that it may have is likely to spill,
// and then to be refused.
constexpr double kSafeRegisters = 0.85;
constexpr double kSpillPenalty = 4;
// An intermediate tensor that is this large, and also this many times all the tensors of the
// caller, may not fit beside the rest of a program. A schedule that needs one must be much faster
// than others.
constexpr double kLargeScratchBytes = 0x1p28;
constexpr double kLargeScratchFactor = 8;
constexpr double kScratchPenalty = 2;
constexpr double kCachedInstructions = 2000;
// The system reserves this much shared memory for each block.
constexpr double kReservedSharedBytes = 1024;

double Overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time;
  return std::max(times) + kUnhidden * (sum - std::max(times));
}

struct LaunchCost {
  LaunchGrid grid;
  BlockWork work;
  double resident = 0;  // One multiprocessor holds this many blocks at a time.
  double alone_cycles = 0;
  double memory_cycles = 0;
  double cycles = 0;
};

double ResidentBlocks(const LaunchGrid& grid, double registers, const Gpu& gpu) {
  const auto threads = static_cast<double>(grid.threads);
  const double shared = static_cast<double>(grid.shared_bytes) + kReservedSharedBytes;
  return std::max(1.0, std::floor(std::min({static_cast<double>(gpu.resident_blocks),
                                            gpu.resident_threads / threads,
                                            kMultiprocessorRegisters / (threads * registers),
                                            gpu.multiprocessor_shared_kib * 1024.0 / shared})));
}

// Returns the bytes that a launch moves to or from device memory. Data that does not stay in L2 is
// read again by each wave of blocks that needs it.
double MemoryBytes(const LaunchCost& launch, const Plan& plan, const Target& target,
                   const Gpu& gpu) {
  const double room = gpu.l2_mib * 0x1p20 / 2;
  double all = 0;
  for (const Buffer& buffer : plan.buffers) all += static_cast<double>(buffer.bytes());
  const double wave = std::min(launch.grid.blocks, launch.resident * gpu.multiprocessors);
  double bytes = 0;
  for (const BlockWork::Footprint& footprint : launch.work.footprints) {
    const Buffer& buffer = plan.buffers[footprint.buffer];
    const auto size = static_cast<double>(buffer.bytes());
    const bool flushed =
        buffer.scope == BufferScope::kConstant
            ? target.cache != CacheMode::kWarm
            : buffer.scope == BufferScope::kArgument && target.cache == CacheMode::kCold;
    if (all <= room && !flushed) continue;
    double in_wave = footprint.bytes;
    for (const Digit& digit : launch.grid.digits) {
      if (std::ranges::count(footprint.vars, digit.var) == 0) continue;
      in_wave *= std::clamp(wave / static_cast<double>(digit.weight), 1.0,
                            static_cast<double>(digit.extent));
    }
    const double waves = launch.grid.blocks / wave;
    bytes += std::min(size, in_wave * waves);
    if (size > room) bytes += std::max(0.0, std::min(in_wave, size) * waves - size);
  }
  return bytes;
}

LaunchCost CostOfLaunch(const Nest& nest, const Plan& plan, const Target& target, const Gpu& gpu) {
  LaunchCost launch{GridOf(nest, plan), WorkOfBlock(nest, plan, gpu)};
  const BlockWork& work = launch.work;
  const double allowed = std::min<double>(
      kMaxThreadRegisters, kMultiprocessorRegisters / static_cast<double>(launch.grid.threads));
  launch.resident = ResidentBlocks(launch.grid, std::min(work.registers, allowed), gpu);

  // A warp can use only its own scheduler's tensor core, so a block of few warps leaves some idle.
  const double warps = static_cast<double>(launch.grid.threads) / kWarpSize;
  const double computing =
      std::max(work.longest_warp * kCyclesPerInstruction,
               work.tensor_cycles * kSchedulers / std::min(warps, kSchedulers));
  launch.alone_cycles = work.waiting_cycles + Overlapped({computing, work.pipelined_cycles});
  const double busy = Overlapped({work.instructions / kSchedulers, work.tensor_cycles, work.passes,
                                  work.l2_bytes / kL2BytesPerCycle, kBlockCycles});
  const auto wave = [&](double blocks) {
    return blocks == 0 ? 0 : Overlapped({blocks * busy, launch.alone_cycles});
  };
  const double blocks = std::ceil(launch.grid.blocks / gpu.multiprocessors);
  double cycles = std::floor(blocks / launch.resident) * wave(launch.resident) +
                  wave(std::fmod(blocks, launch.resident));
  cycles *= 1 + 0.02 * work.code_size / kCachedInstructions;
  launch.memory_cycles =
      MemoryBytes(launch, plan, target, gpu) / (gpu.memory_bytes_per_cycle * gpu.multiprocessors);
  launch.cycles = kLaunchCycles + Overlapped({cycles, launch.memory_cycles});
  if (work.registers > kSafeRegisters * allowed) launch.cycles *= kSpillPenalty;
  return launch;
}

bool HasLargeScratch(const Plan& plan) {
  double given = 0;
  double largest = 0;
  for (const Buffer& buffer : plan.buffers) {
    const auto bytes = static_cast<double>(buffer.bytes());
    if (buffer.scope == BufferScope::kArgument) given += bytes;
    if (buffer.scope == BufferScope::kScratch) largest = std::max(largest, bytes);
  }
  return largest > std::max(kLargeScratchBytes, kLargeScratchFactor * given);
}

}  // namespace

Estimate EstimateOnGpu(const Plan& plan, const Target& target) {
  const Gpu gpu = GpuOf(target);
  double cycles = 0;
  LaunchCost heaviest;
  for (const NestId id : plan.run) {
    LaunchCost launch = CostOfLaunch(plan.nests[id], plan, target, gpu);
    cycles += launch.cycles;
    if (launch.cycles > heaviest.cycles) heaviest = std::move(launch);
  }
  const BlockWork& work = heaviest.work;
  const LaunchGrid& grid = heaviest.grid;
  Estimate estimate{.seconds = cycles / kGpuCyclesPerSecond};
  if (HasLargeScratch(plan)) estimate.seconds *= kScratchPenalty;
  for (const double feature :
       {static_cast<double>(plan.run.size()), cycles - heaviest.cycles, heaviest.memory_cycles,
        heaviest.alone_cycles, heaviest.resident, grid.blocks / gpu.multiprocessors,
        heaviest.resident * static_cast<double>(grid.threads), static_cast<double>(grid.threads),
        static_cast<double>(grid.shared_bytes), work.instructions * grid.blocks,
        work.tensor_cycles * grid.blocks, work.passes * grid.blocks,
        work.conflict_passes * grid.blocks, work.l2_bytes * grid.blocks, work.waiting_cycles,
        work.pipelined_cycles, work.registers, work.accumulators, work.code_size}) {
    estimate.features.push_back(static_cast<float>(std::log2(1 + feature)));
  }
  return estimate;
}

}  // namespace hone::estimate
