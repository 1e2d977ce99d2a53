#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

enum class Device : uint8_t { kCpu, kCuda };
// What is in cache when a timed call starts: everything, nothing, or all but the constants, as for
// one layer of a model.
enum class CacheMode : uint8_t { kWarm, kCold, kModel };

// What a kernel is built and timed for. Records are looked up by exact target.
struct Target {
  Device device = Device::kCpu;
  std::string model;  // LLVM's name of a CPU ("znver3"), or a compute capability ("sm_90").
  // The instruction sets that kernels may use, by LLVM's names: "avx2", "fma", "f16c", "avx512f",
  // "avx512vnni", "avxvnni" and so on. Only those that hone can use are listed.
  std::set<std::string, std::less<>> features;
  int threads = 1;
  CacheMode cache = CacheMode::kWarm;
  // These tell apart GPUs of one compute capability. Each may be unknown: empty, or 0.
  std::string gpu;  // As GpuName spells it.
  int multiprocessors = 0;
  // Whether the GPU is a test's stand-in, whose kernels hold CUDA source in place of machine code.
  bool emulated = false;

  bool Has(std::string_view feature) const { return features.contains(feature); }
  friend bool operator==(const Target&, const Target&) = default;
};

// The canonical text, which ParseTarget reads back and a shell leaves alone:
//   cpu:x86-64-v3:threads=8:cache=warm:features=avx+avx2+bmi2+f16c+fma+sse4.2
//   cuda:sm_90:cache=warm
//   cuda:sm_90:cache=warm:gpu=NVIDIA-H200:multiprocessors=132
// Text without a `version` field is of version 1.
std::string TargetText(const Target& target);

// Reads canonical text, or a device and a model ("cpu:znver3") with that model's usual features.
// Fields may come in any order, and one that is left out has its default. InvalidArgument
// otherwise.
absl::StatusOr<Target> ParseTarget(std::string_view text);

// 90 for "sm_90" and "sm_90a"; nothing for a model that is no GPU's.
std::optional<int> ComputeCapability(std::string model);

// A driver's name of a GPU, as a target spells it: "NVIDIA H200" is "NVIDIA-H200".
std::string GpuName(std::string_view product);

// Whether timings on one hold for the other, given equal threads and cache mode.
bool SameModel(const Target& a, const Target& b);

// This machine's CPU, with one thread for each core that this process may use.
Target HostTarget();

// Whether kernels built for `target` execute on `host`. Threads, cache mode, a CPU's model and a
// GPU's name and size affect only their speed.
bool CanRun(const Target& host, const Target& target);

// The sizes that shape the search space, known from the target alone.
struct Hardware {
  int vector_bytes;      // 64, 32 or 16.
  int vector_registers;  // 32 or 16.
  int64_t l1_bytes;      // Data cache of one core.
  int64_t l2_bytes;      // Of one core.
  int64_t l3_bytes;      // That one process can count on.
};
Hardware HardwareOf(const Target& target);

}  // namespace hone
