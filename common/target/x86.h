#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace hone {

enum class CpuidRegister : uint8_t { kEax, kEbx, kEcx, kEdx };

// An instruction set that kernels may use. A host has it if CPUID sets its bit and, unless
// `saved_state` is 0, CPUID reports OSXSAVE and XCR0 has every bit of `saved_state`.
struct CpuFeature {
  std::string_view name;     // LLVM's.
  std::string_view extends;  // A feature that stands earlier in the table, or empty.
  uint32_t leaf;
  uint32_t subleaf;
  CpuidRegister word;
  int bit;
  uint32_t saved_state;
};
std::span<const CpuFeature> CpuFeatures();

struct CpuModel {
  std::string_view name;      // LLVM's.
  std::string_view features;  // The usual ones, joined by '+'; those that they extend go unsaid.
  int l1_kib;
  int l2_kib;
  int l3_mib;
};
std::span<const CpuModel> CpuModels();

// The model with this CPUID vendor, family and model number; empty if it is not in the table.
std::string_view CpuModelName(std::string_view vendor, int family, int model);

}  // namespace hone
