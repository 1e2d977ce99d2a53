#include "common/plan/gpu/lanes.h"

namespace hone {

Lanes::Lanes(const Nest& nest, const Plan& plan)
    : nest_(nest),
      plan_(plan),
      team_(TeamOf(nest, plan)),
      by_instruction_(nest.reduction && nest.reduction->instruction) {}

// Four lanes share a row of an instruction's results, and each has two neighbouring columns.
int64_t Lanes::ValueIn(int lane, Var var) const {
  if (by_instruction_ && var == nest_.loops.end()[-3]) return lane / 4;
  if (by_instruction_ && var == nest_.loops.end()[-2]) return int64_t{lane % 4} * 2;
  return team_.ValueIn(lane, var);
}

int64_t Lanes::At(const Index& index, int lane, Var moved) const {
  return index.Evaluate([&](Var var) { return ValueIn(lane, var) + (var == moved ? 1 : 0); });
}

int Lanes::Width(const Index& offset, std::span<const Condition> conditions, int size,
                 const Facts& facts) const {
  const int64_t first = At(offset, 0);
  for (const Var var : nest_.loops) {
    if (!plan_.loops[var].InRegisters() || At(offset, 0, var) != first + 1) continue;
    const int most = !by_instruction_               ? kWidestAccessBytes / size
                     : var == nest_.loops.end()[-2] ? 2
                                                    : 1;
    if (const int width = VectorWidth(offset, conditions, var, most, facts); width > 1)
      return width;
  }
  return 1;
}

}  // namespace hone
