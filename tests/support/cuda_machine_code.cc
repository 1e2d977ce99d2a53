#include "tests/support/cuda_machine_code.h"

#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "common/base/check.h"

namespace hone {
namespace {

// An instruction has 16 bytes, and starts with 12 bits of opcode.
constexpr int kInstructionBytes = 16;
constexpr int kOpcodeMask = 0xfff;
constexpr int kBar = 0xb1d;
constexpr int kBra = 0x947;

template <typename T>
T ReadAt(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

std::string_view SectionOf(const char* elf, const std::string& name) {
  const auto header = ReadAt<Elf64_Ehdr>(elf);
  const auto section = [&](size_t number) {
    return ReadAt<Elf64_Shdr>(elf + header.e_shoff + number * sizeof(Elf64_Shdr));
  };
  const char* names = elf + section(header.e_shstrndx).sh_offset;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    if (name == names + section(i).sh_name) return {elf + section(i).sh_offset, section(i).sh_size};
  }
  HONE_UNREACHABLE();
}

// Returns how many instructions a branch skips. The distance counts words of 4 bytes from bit 34
// on. Since sm_90 its lowest 8 bits lie apart, from bit 16 on.
int64_t BranchDistance(int64_t instruction, int capability) {
  const int64_t high = instruction >> 34;
  const int64_t words = capability < 90 ? high : high * 256 + (instruction >> 16 & 255);
  return words * 4 / kInstructionBytes;
}

bool IsProduct(int opcode) { return opcode == MachineCode::kHmma || opcode == MachineCode::kImma; }

}  // namespace

MachineCode::MachineCode(const char* cubin, std::string_view function, int capability) {
  const std::string_view code = SectionOf(cubin, ".text." + std::string(function));
  for (size_t at = 0; at < code.size(); at += kInstructionBytes) {
    const auto instruction = ReadAt<int64_t>(code.data() + at);
    const auto number = static_cast<int>(opcodes_.size());
    opcodes_.push_back(static_cast<int>(instruction & kOpcodeMask));
    if (opcodes_.back() != kBra) continue;
    const int64_t target = number + 1 + BranchDistance(instruction, capability);
    HONE_CHECK(target >= 0);
    if (target < number) loops_.push_back({static_cast<int>(target), number});
  }
}

int MachineCode::Count(int opcode) const {
  return static_cast<int>(std::ranges::count(opcodes_, opcode));
}

std::optional<MachineCode::MainLoop> MachineCode::Describe(const Loop& loop) const {
  const std::span body(opcodes_.begin() + loop.first, opcodes_.begin() + loop.last + 1);
  MainLoop found{.instructions = static_cast<int>(body.size()),
                 .products = static_cast<int>(std::ranges::count_if(body, IsProduct))};
  if (found.products == 0 || std::ranges::count(body, kBar) == 0) return std::nullopt;
  for (int at = 0; at < found.instructions; ++at) {
    if (body[at] != kBar) continue;
    int between = 0;
    while (!IsProduct(body[(at + 1 + between) % found.instructions])) ++between;
    found.after_barrier = std::max(found.after_barrier, between);
  }
  return found;
}

std::optional<MachineCode::MainLoop> MachineCode::FindMainLoop() const {
  std::optional<MainLoop> best;
  for (const Loop& loop : loops_) {
    const std::optional<MainLoop> own = Describe(loop);
    const bool outer = std::ranges::any_of(loops_, [&](const Loop& other) {
      return other.first >= loop.first && other.last < loop.last && Describe(other);
    });
    if (own && !outer && (!best || own->products > best->products)) best = own;
  }
  return best;
}

}  // namespace hone
