#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hone {

enum class Device : uint8_t { kCpu, kCuda };
// Says what is in the cache when a timed call starts: everything, nothing, or all but the
// constants, as for one layer of a model.
enum class CacheMode : uint8_t { kWarm, kCold, kModel };
// Says how far a kernel's arithmetic may stray from the workload's. Each level allows all that the
// levels before it do. kFast allows another algebra in the same type, such as Winograd's. The last
// two also allow rounding the factors of f32 products to that type.
enum class Math : uint8_t { kIeee, kFast, kTf32, kBf16 };

// Describes what a kernel is built and timed for. Records are looked up by exact target.
struct Target {
  Device device = Device::kCpu;
  std::string model;  // This is LLVM's name of a CPU ("znver3"), or a compute capability ("sm_90").
  // Kernels may use these instruction sets, which have LLVM's names: "avx2", "fma", "f16c",
  // "avx512f", "avx512vnni", "avxvnni" and so on. Only those that hone can use are listed.
  std::set<std::string, std::less<>> features;
  int threads = 1;
  CacheMode cache = CacheMode::kWarm;
  Math math = Math::kIeee;
  // These tell apart GPUs of one compute capability. Each may be unknown: empty, or 0.
  std::string gpu;  // It is spelled as GpuName does.
  int multiprocessors = 0;
  // An emulated GPU is the tests' stand-in, whose kernels hold CUDA source in place of machine
  // code.
  bool emulated = false;

  bool Has(std::string_view feature) const { return features.contains(feature); }
  friend bool operator==(const Target&, const Target&) = default;
};

// Returns the canonical text, which ParseTarget reads back and a shell leaves alone:
//   cpu:x86-64-v3:threads=8:cache=warm:features=avx+avx2+bmi2+f16c+fma+sse4.2
//   cuda:sm_90:cache=warm
//   cuda:sm_90:cache=warm:gpu=NVIDIA-H200:multiprocessors=132
// A level of arithmetic other than `ieee` follows the cache mode, as `math=fast`. Text without a
// `version` field is of version 1.
std::string TargetText(const Target& target);

// Returns "ieee", "fast", "tf32" or "bf16".
std::string_view MathName(Math math);
absl::StatusOr<Math> ParseMath(std::string_view name);

// Reads canonical text, or a device and a model ("cpu:znver3") with that model's usual features.
// Fields may come in any order, and one that is left out has its default. Any other text is an
// InvalidArgument.
absl::StatusOr<Target> ParseTarget(std::string_view text);

// Returns 90 for "sm_90" and "sm_90a", and nothing for a model that is not a GPU.
std::optional<int> ComputeCapability(std::string model);

// Spells a driver's name of a GPU as a target does: "NVIDIA H200" becomes "NVIDIA-H200".
std::string GpuName(std::string_view product);

// Returns whether timings on one target hold for the other, given equal threads and cache mode.
bool SameModel(const Target& a, const Target& b);

// Returns this machine's CPU, with one thread for each core that this process may use.
Target HostTarget();

// Returns whether kernels built for `target` execute on `host`. Threads, cache mode, a CPU's model
// and a GPU's name and size affect only their speed.
bool CanRun(const Target& host, const Target& target);

// Holds the sizes that shape the search space. They follow from the target alone.
struct Hardware {
  int vector_bytes;      // This is 64, 32 or 16.
  int vector_registers;  // This is 32 or 16.
  int64_t l1_bytes;      // This is the data cache of one core.
  int64_t l2_bytes;      // Each core has this much.
  int64_t l3_bytes;      // One process can count on this much.
};
Hardware HardwareOf(const Target& target);

}  // namespace hone
