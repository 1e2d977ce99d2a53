#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "common/target/target.h"
#include "common/value/value.h"

namespace hone {

// A machine instruction that adds several products to each accumulator at once. To add one, give it
// a row in instruction.cc. A CPU's also needs an emitter under the same name in its code generator.
struct Instruction {
  std::string_view name;
  Device device;
  // The target needs at least one of these features, unless both are empty.
  std::array<std::string_view, 2> features;
  Type accumulator;
  std::array<Type, 2> operands;
  int depth;  // One instruction adds this many products to each accumulator.
  // This is true if the instruction adds to the accumulators itself. Otherwise it gives only the
  // sums of products, which need a spare register and a separate addition.
  bool accumulates = true;
  // On a CPU, an accumulator is ready for its next instruction after this many cycles.
  int latency = 4;
  // If this is not 0, the first operand must be known to have only this many bits.
  int first_bits = 0;
  // If this is not 0, each accumulator is two sums of 16 bits until it is read. That is exact only
  // in a reduction of at most this many terms, all of which are added in registers.
  int most_terms = 0;
  // An instruction that takes subnormal numbers for zero runs only where UsesBf16Instructions.
  bool flushes_subnormals = false;
  // This many threads run the instruction together, and compute `rows` by `columns` accumulators.
  // On a CPU all three are 1, and the accumulators are one vector.
  int threads = 1;
  int rows = 1;
  int columns = 1;
  int capability = 0;  // This is the compute capability of the oldest GPU that has the instruction.

  bool RunsOn(const Target& target) const;
  // Returns how long one instruction occupies a CPU's vector unit, where a multiply-add takes 1.
  double Cost(const Target& target) const;
};

// Returns all known instructions. Among those of one device, the fastest come first.
std::span<const Instruction> Instructions();

// Returns the two factors of `term`, in the instruction's order and types. Returns nullopt unless
// `term` is a product that the instruction computes exactly.
std::optional<std::array<Value, 2>> MatchFactors(const Instruction& instruction, const Value& term);

}  // namespace hone
