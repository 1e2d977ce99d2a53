#include <cpuid.h>

#include <array>
#include <string>

#include "common/runtime/runtime.h"
#include "common/target/target.h"
#include "common/target/x86.h"

namespace hone {
namespace {

// Returns the registers in the order of CpuidRegister, or zeros for a leaf that this CPU lacks.
std::array<uint32_t, 4> Cpuid(uint32_t leaf, uint32_t subleaf) {
  std::array<uint32_t, 4> words{};
  auto& [eax, ebx, ecx, edx] = words;
  __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  return words;
}

// Returns the mask of the registers that the operating system saves when it switches threads.
uint32_t SavedState() {
  if ((Cpuid(1, 0)[2] & bit_OSXSAVE) == 0) return 0;
  uint32_t low = 0;
  asm("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

std::string ModelOf(const Target& host) {
  const auto [leaves, first, last, middle] = Cpuid(0, 0);
  const std::array<uint32_t, 3> vendor = {first, middle, last};
  const int signature = static_cast<int>(Cpuid(1, 0)[0]);
  const std::string_view name =
      CpuModelName({reinterpret_cast<const char*>(vendor.data()), sizeof vendor},
                   ((signature >> 8) & 0xf) + ((signature >> 20) & 0xff),
                   ((signature >> 4) & 0xf) | ((signature >> 12) & 0xf0));
  // Three generations share one model number.
  if (name == "skylake-avx512" && host.Has("avx512bf16")) return "cooperlake";
  if (name == "skylake-avx512" && host.Has("avx512vnni")) return "cascadelake";
  if (!name.empty()) return std::string(name);
  for (const std::string level : {"x86-64-v4", "x86-64-v3", "x86-64-v2"}) {
    if (CanRun(host, *ParseTarget("cpu:" + level))) return level;
  }
  return "x86-64";
}

Target DetectCpu() {
  Target host;
  const uint32_t saved = SavedState();
  for (const CpuFeature& feature : CpuFeatures()) {
    const uint32_t word = Cpuid(feature.leaf, feature.subleaf)[static_cast<int>(feature.word)];
    if (((word >> feature.bit) & 1) != 0 && (saved & feature.saved_state) == feature.saved_state &&
        (feature.extends.empty() || host.Has(feature.extends))) {
      host.features.emplace(feature.name);
    }
  }
  host.model = ModelOf(host);
  return host;
}

}  // namespace

Target HostTarget() {
  Target host = DetectCpu();
  host.threads = HoneV1UsableCores();
  return host;
}

}  // namespace hone
