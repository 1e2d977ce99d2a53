#include "common/target/x86.h"

namespace hone {
namespace {

using enum CpuidRegister;

constexpr uint32_t kAvxState = 0x06;
constexpr uint32_t kAvx512State = 0xe6;

constexpr CpuFeature kFeatures[] = {
    {"sse4.2", "", 1, 0, kEcx, 20, 0},
    {"bmi2", "", 7, 0, kEbx, 8, 0},
    {"avx", "sse4.2", 1, 0, kEcx, 28, kAvxState},
    {"fma", "avx", 1, 0, kEcx, 12, kAvxState},
    {"f16c", "avx", 1, 0, kEcx, 29, kAvxState},
    {"avx2", "avx", 7, 0, kEbx, 5, kAvxState},
    {"avxvnni", "avx2", 7, 1, kEax, 4, kAvxState},
    {"avx512f", "avx2", 7, 0, kEbx, 16, kAvx512State},
    {"avx512bw", "avx512f", 7, 0, kEbx, 30, kAvx512State},
    {"avx512dq", "avx512f", 7, 0, kEbx, 17, kAvx512State},
    {"avx512vl", "avx512f", 7, 0, kEbx, 31, kAvx512State},
    {"avx512vnni", "avx512vl", 7, 0, kEcx, 11, kAvx512State},
    {"avx512bf16", "avx512bw", 7, 1, kEax, 5, kAvx512State},
};

#define HONE_V3 "avx2+bmi2+f16c+fma"
#define HONE_V4 HONE_V3 "+avx512bw+avx512dq+avx512vl"

constexpr CpuModel kModels[] = {
    {"x86-64", "", 32, 256, 4},
    {"x86-64-v2", "sse4.2", 32, 256, 4},
    {"x86-64-v3", HONE_V3, 32, 256, 8},
    {"x86-64-v4", HONE_V4, 32, 1024, 16},
    {"znver1", HONE_V3, 32, 512, 8},
    {"znver2", HONE_V3, 32, 512, 16},
    {"znver3", HONE_V3, 32, 512, 32},
    {"znver4", HONE_V4 "+avx512vnni+avx512bf16", 32, 1024, 32},
    {"znver5", HONE_V4 "+avx512vnni+avx512bf16+avxvnni", 48, 1024, 32},
    {"haswell", HONE_V3, 32, 256, 8},
    {"broadwell", HONE_V3, 32, 256, 8},
    {"skylake", HONE_V3, 32, 256, 8},
    {"skylake-avx512", HONE_V4, 32, 1024, 16},
    {"cascadelake", HONE_V4 "+avx512vnni", 32, 1024, 16},
    {"cooperlake", HONE_V4 "+avx512vnni+avx512bf16", 32, 1024, 16},
    {"icelake-client", HONE_V4 "+avx512vnni", 48, 512, 8},
    {"icelake-server", HONE_V4 "+avx512vnni", 48, 1280, 24},
    {"tigerlake", HONE_V4 "+avx512vnni", 48, 1280, 12},
    {"rocketlake", HONE_V4 "+avx512vnni", 48, 512, 16},
    {"alderlake", HONE_V3 "+avxvnni", 48, 1280, 16},
    {"raptorlake", HONE_V3 "+avxvnni", 48, 2048, 24},
    {"meteorlake", HONE_V3 "+avxvnni", 48, 2048, 16},
    {"sapphirerapids", HONE_V4 "+avx512vnni+avx512bf16+avxvnni", 48, 2048, 32},
    {"emeraldrapids", HONE_V4 "+avx512vnni+avx512bf16+avxvnni", 48, 2048, 32},
    {"graniterapids", HONE_V4 "+avx512vnni+avx512bf16+avxvnni", 48, 2048, 32},
};

#undef HONE_V4
#undef HONE_V3

constexpr std::string_view kAmd = "AuthenticAMD";
constexpr std::string_view kIntel = "GenuineIntel";

// The first row that fits counts.
constexpr struct {
  std::string_view vendor;
  int family;
  int first_model;
  int last_model;
  std::string_view name;
} kSignatures[] = {
    {kAmd, 0x17, 0x00, 0x2f, "znver1"},        {kAmd, 0x17, 0x30, 0xff, "znver2"},
    {kAmd, 0x19, 0x10, 0x1f, "znver4"},        {kAmd, 0x19, 0x00, 0x5f, "znver3"},
    {kAmd, 0x19, 0x60, 0xaf, "znver4"},        {kAmd, 0x1a, 0x00, 0x77, "znver5"},
    {kIntel, 6, 0x3c, 0x3c, "haswell"},        {kIntel, 6, 0x3f, 0x3f, "haswell"},
    {kIntel, 6, 0x45, 0x46, "haswell"},        {kIntel, 6, 0x3d, 0x3d, "broadwell"},
    {kIntel, 6, 0x47, 0x47, "broadwell"},      {kIntel, 6, 0x4f, 0x4f, "broadwell"},
    {kIntel, 6, 0x56, 0x56, "broadwell"},      {kIntel, 6, 0x4e, 0x4e, "skylake"},
    {kIntel, 6, 0x5e, 0x5e, "skylake"},        {kIntel, 6, 0x8e, 0x8e, "skylake"},
    {kIntel, 6, 0x9e, 0x9e, "skylake"},        {kIntel, 6, 0xa5, 0xa6, "skylake"},
    {kIntel, 6, 0x55, 0x55, "skylake-avx512"}, {kIntel, 6, 0x7d, 0x7e, "icelake-client"},
    {kIntel, 6, 0x6a, 0x6c, "icelake-server"}, {kIntel, 6, 0x8c, 0x8d, "tigerlake"},
    {kIntel, 6, 0xa7, 0xa7, "rocketlake"},     {kIntel, 6, 0x97, 0x97, "alderlake"},
    {kIntel, 6, 0x9a, 0x9a, "alderlake"},      {kIntel, 6, 0xb7, 0xb7, "raptorlake"},
    {kIntel, 6, 0xba, 0xba, "raptorlake"},     {kIntel, 6, 0xbf, 0xbf, "raptorlake"},
    {kIntel, 6, 0xaa, 0xac, "meteorlake"},     {kIntel, 6, 0x8f, 0x8f, "sapphirerapids"},
    {kIntel, 6, 0xcf, 0xcf, "emeraldrapids"},  {kIntel, 6, 0xad, 0xae, "graniterapids"},
};

}  // namespace

std::span<const CpuFeature> CpuFeatures() { return kFeatures; }
std::span<const CpuModel> CpuModels() { return kModels; }

std::string_view CpuModelName(std::string_view vendor, int family, int model) {
  for (const auto& row : kSignatures) {
    if (row.vendor == vendor && row.family == family && row.first_model <= model &&
        model <= row.last_model) {
      return row.name;
    }
  }
  return {};
}

}  // namespace hone
