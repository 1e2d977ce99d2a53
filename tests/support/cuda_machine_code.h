#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace hone {

// The machine code of one function of a cubin, as far as its opcodes and branches tell of it.
class MachineCode {
 public:
  static constexpr int kHmma = 0x23c;
  static constexpr int kImma = 0x237;
  static constexpr int kLdsm = 0x83b;

  // The cubin must be for a GPU from sm_75 to sm_90, and must have the function.
  MachineCode(const char* cubin, std::string_view function, int capability);

  int Count(int opcode) const;

  // An innermost loop that has both a barrier and products on tensor cores.
  struct MainLoop {
    int instructions = 0;
    int products = 0;
    // This many instructions lie between a barrier and the next product, at the worst barrier.
    int after_barrier = 0;
  };
  // Returns the main loop that has the most products.
  std::optional<MainLoop> FindMainLoop() const;

 private:
  struct Loop {
    int first;
    int last;  // This is the branch back to the first instruction.
  };

  std::optional<MainLoop> Describe(const Loop& loop) const;

  std::vector<int> opcodes_;
  std::vector<Loop> loops_;
};

}  // namespace hone
