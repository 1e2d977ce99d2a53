#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "common/plan/core/value.h"
#include "common/target/target.h"

namespace hone {

// A machine instruction that adds several products to each accumulator at once. To add one, give it
// a row in instruction.cc. A CPU's also needs an emitter under the same name in its code generator.
struct Instruction {
  std::string_view name;
  Device device;
  std::array<std::string_view, 2> features;  // The target needs one of these, if any is named.
  Type accumulator;
  std::array<Type, 2> operands;
  int depth;  // The products that go into each accumulator.
  // Whether it takes the accumulators and adds to them. If not, it gives only the sums of products,
  // which need a spare register and a separate addition.
  bool accumulates = true;
  // The threads that run it together, and the accumulators that they compute. On a CPU those are
  // one vector.
  int threads = 1;
  int rows = 1;
  int columns = 1;
  int capability = 0;  // The compute capability of the oldest GPU that has it.

  bool RunsOn(const Target& target) const;
};

// Within a device, the fastest come first.
std::span<const Instruction> Instructions();

// The two factors of `term` in the instruction's order and types, if `term` is a product that the
// instruction computes exactly.
std::optional<std::array<Value, 2>> MatchFactors(const Instruction& instruction, const Value& term);

}  // namespace hone
