#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace hone {

enum class CpuidRegister : uint8_t { kEax, kEbx, kEcx, kEdx };

// Describes an instruction set that kernels may use. A host has it if CPUID sets its bit and,
// unless `saved_state` is 0, CPUID reports OSXSAVE and XCR0 has every bit of `saved_state`.
struct CpuFeature {
  std::string_view name;     // This is LLVM's name.
  std::string_view extends;  // This names an earlier feature of the table, or is empty.
  uint32_t leaf;
  uint32_t subleaf;
  CpuidRegister word;
  int bit;
  uint32_t saved_state;
};
std::span<const CpuFeature> CpuFeatures();

struct CpuModel {
  std::string_view name;  // This is LLVM's name.
  // The model's usual features are joined by '+', without those that they extend.
  std::string_view features;
  int l1_kib;
  int l2_kib;
  int l3_mib;
};
std::span<const CpuModel> CpuModels();

// Returns the model with this CPUID vendor, family and model number, or "" if the table lacks it.
std::string_view CpuModelName(std::string_view vendor, int family, int model);

}  // namespace hone
