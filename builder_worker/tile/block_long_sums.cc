#include <algorithm>
#include <utility>

#include "builder_worker/tile/lower.h"
#include "common/base/arithmetic.h"
#include "common/plan/core/summation.h"

namespace hone::tile {
namespace {

// A tensor core truncates where an adder would round, and does so more than once in an instruction,
// so one instruction counts as this many roundings.
constexpr int64_t kRoundingsOfInstruction = 4;

// The most roundings and subtotals that running some statements can cause in one accumulator of the
// enclosing Reduce.
struct Tally {
  double roundings = 0;
  double subtotals = 0;
};

class SumBlocker {
 public:
  SumBlocker(TileProgram& program, Device device) : program_(program), device_(device) {}

  void BlockSumsIn(Block& block) {
    for (Statement& statement : block) {
      if (const auto* loop = std::get_if<For>(&statement)) ranges_.SetRange(loop->var, loop->range);
      if (const auto* let = std::get_if<Let>(&statement)) ranges_.SetRange(let->var, let->range);
      if (const auto* bind = std::get_if<Bind>(&statement)) {
        ranges_.SetRange(bind->binding.var, bind->binding.range);
      }
      auto* reduce = std::get_if<Reduce>(&statement);
      if (reduce && reduce->op == Op::kAdd && reduce->type == Type::kF32) BlockSum(*reduce);
      for (Block* inner : BlocksOf(statement)) BlockSumsIn(*inner);
    }
  }

 private:
  void BlockSum(Reduce& reduce) {
    if (TallyOf(reduce.body).roundings <= kLongestAccumulation) return;
    AddSubtotals(reduce.body);
    reduce.subtotal_type = TypeForParts(reduce.type, TallyOf(reduce.body).subtotals);
    const auto last = std::find_if(reduce.body.rbegin(), reduce.body.rend(),
                                   [&](Statement& each) { return TallyOf(each).roundings > 0; });
    reduce.body.insert(last.base(), Subtotal{.last = true});
  }

  // Adds Subtotal statements to a block that starts with empty accumulators, so that no run of
  // roundings is too long. Returns the length of the run that is still open at its end.
  double AddSubtotals(Block& block) {
    Block result;
    double open = 0;
    for (Statement& statement : block) {
      const double own = TallyOf(statement).roundings;
      if (own > 0 && open > 0 && open + own > kLongestAccumulation) {
        result.push_back(Subtotal{});
        open = 0;
      }
      if (own <= kLongestAccumulation || std::holds_alternative<Accumulate>(statement)) {
        open += own;
      } else if (auto* loop = std::get_if<For>(&statement)) {
        *loop = Blocked(std::move(*loop));
      } else {
        for (Block* inner : BlocksOf(statement)) open = std::max(open, AddSubtotals(*inner));
      }
      result.push_back(std::move(statement));
    }
    block = std::move(result);
    return open;
  }

  // Returns the loop rewritten to take a subtotal after each run of iterations, the last included.
  For Blocked(For loop) {
    ranges_.SetRange(loop.var, loop.range);
    const auto most = static_cast<int64_t>(kLongestAccumulation / TallyOf(loop.body).roundings);
    if (most < 2) {
      if (AddSubtotals(loop.body) > 0) loop.body.push_back(Subtotal{});
      return loop;
    }
    // The runs are of nearly equal length, and each is a multiple of the unroll factor.
    loop.unroll = static_cast<int>(std::min<int64_t>(loop.unroll, most));
    const int64_t steps = CeilDiv(MostIterations(loop), loop.unroll);
    const int64_t runs = CeilDiv(steps, most / loop.unroll);
    const int64_t length = CeilDiv(steps, runs) * loop.unroll;

    // A loop that sizes or data cut short makes only the runs that it needs.
    const Index needed = Min(FloorDiv(loop.end - loop.begin + (length - 1), length), runs);
    For outer{static_cast<Var>(program_.var_names.size()), 0, needed, {0, runs - 1}, loop.kind, 1};
    program_.var_names.push_back(program_.var_names[loop.var] + ".run");
    ranges_.SetRange(outer.var, outer.range);
    const bool all_whole = loop.end - loop.begin == runs * length;
    loop.begin = loop.begin + Index::Of(outer.var) * length;
    loop.end = all_whole ? loop.begin + length : Min(loop.end, loop.begin + length);
    outer.body.push_back(std::move(loop));
    outer.body.push_back(Subtotal{});
    return outer;
  }

  int64_t MostIterations(const For& loop) const {
    return std::clamp<int64_t>(ranges_.RangeOf(loop.end - loop.begin).high, 0, loop.range.size());
  }

  Tally TallyOf(Block& block) {
    Tally sum;
    for (Statement& statement : block) {
      const Tally own = TallyOf(statement);
      sum = {sum.roundings + own.roundings, sum.subtotals + own.subtotals};
    }
    return sum;
  }

  Tally TallyOf(Statement& statement) {
    if (const auto* accumulate = std::get_if<Accumulate>(&statement)) {
      return {.roundings = static_cast<double>(RoundingsOf(*accumulate))};
    }
    if (std::holds_alternative<Subtotal>(statement)) return {.subtotals = 1};
    // An inner Reduce has accumulators of its own.
    if (std::holds_alternative<Reduce>(statement)) return {};
    double repeats = 1;
    if (const auto* loop = std::get_if<For>(&statement)) {
      repeats = static_cast<double>(MostIterations(*loop));
      ranges_.SetRange(loop->var, loop->range);
    }
    Tally most;
    for (Block* inner : BlocksOf(statement)) {
      const Tally own = TallyOf(*inner);
      most = {std::max(most.roundings, repeats * own.roundings),
              std::max(most.subtotals, repeats * own.subtotals)};
    }
    return most;
  }

  // Returns how often the statement rounds one accumulator. A CPU has an accumulator for each point
  // of a tile, so it rounds once, unless an instruction adds the terms. That, like a GPU's thread,
  // adds all the terms of a result to the same accumulator.
  int64_t RoundingsOf(const Accumulate& accumulate) const {
    if (device_ == Device::kCpu && !accumulate.instruction) return 1;
    int64_t terms = 1;
    for (const Dimension& dimension : accumulate.shape.dimensions) {
      if (dimension.reduces) terms *= dimension.extent;
    }
    if (device_ == Device::kCpu || !accumulate.instruction) return terms;
    return terms / accumulate.instruction->depth * kRoundingsOfInstruction;
  }

  TileProgram& program_;
  Device device_;
  Facts ranges_;  // These are the ranges of the loops around the current statement.
};

}  // namespace

void BlockLongSums(TileProgram& program, const Target& target) {
  for (Block& block : program.prepare) SumBlocker(program, target.device).BlockSumsIn(block);
  for (Block& block : program.run) SumBlocker(program, target.device).BlockSumsIn(block);
}

}  // namespace hone::tile
