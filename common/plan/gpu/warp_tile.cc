#include "common/plan/gpu/warp_tile.h"

#include <algorithm>
#include <array>

#include "common/plan/core/illegal.h"
#include "common/plan/core/tile_rules.h"

namespace hone {
namespace {

// Returns whether neither the factor nor a condition that its loads depend on varies along `loop`.
bool IsConstantAlong(const Value& factor, Var loop, const Nest& nest) {
  const std::vector<Var> used = VarsOf(factor);
  return !std::ranges::binary_search(used, loop) &&
         std::ranges::none_of(nest.domain, [&](const Condition& condition) {
           return condition.slack.Uses(loop) &&
                  std::ranges::any_of(used, [&](Var var) { return condition.slack.Uses(var); });
         });
}

}  // namespace

// Where both orders fit, the later axis becomes the columns, since a lane holds adjacent columns.
absl::Status ArrangeWarpTile(const Step& step, Nest& nest, const Plan& plan) {
  if (ReducedRegisterLoops(nest, plan) != 1) {
    return Illegal(step, "%s needs one reduced loop in the register tile", step.name);
  }
  const Instruction& instruction = *nest.reduction->instruction;
  const auto tile = std::ranges::stable_partition(
      nest.loops, [&](Var var) { return !plan.loops[var].InRegisters(); });
  std::ranges::sort(tile);  // Sorting by Var puts the reduced axis last.
  std::array<Value, 2> factors = *MatchFactors(instruction, nest.reduction->term);
  const auto fits = [&] {
    return IsConstantAlong(factors[0], tile[1], nest) &&
           IsConstantAlong(factors[1], tile[0], nest) &&
           plan.loops[tile[0]].extent % instruction.rows == 0 &&
           plan.loops[tile[1]].extent % instruction.columns == 0 &&
           plan.loops[tile[2]].extent % instruction.depth == 0 &&
           factors[0]->type == instruction.operands[0];
  };
  for (int choice = 0; choice < 4 && tile.size() == 3; ++choice) {
    if (fits()) {
      const Type type = instruction.accumulator;
      nest.reduction->term =
          MakeOperation(Op::kMul, {MakeCast(type, factors[0]), MakeCast(type, factors[1])});
      return absl::OkStatus();
    }
    std::swap(factors[0], factors[1]);
    if (choice == 1) std::swap(tile[0], tile[1]);
  }
  return Illegal(step,
                 "%s needs a register tile of the first factor's rows, the second's columns and "
                 "a reduced loop, in multiples of %d, %d and %d",
                 step.name, instruction.rows, instruction.columns, instruction.depth);
}

}  // namespace hone
