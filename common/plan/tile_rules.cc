#include "common/plan/tile_rules.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/plan/illegal.h"
#include "common/target/gpu.h"

namespace hone {
namespace {

// Copies of a nest's body, over all unrolling. Past it a build takes seconds.
constexpr double kMaxBodies = 4096;
constexpr int64_t kMaxThreadAccumulators = 128;

auto RegisterLoops(const Nest& nest, const Plan& plan) {
  return nest.loops |
         std::views::filter([&plan](Var var) { return plan.loops[var].InRegisters(); });
}

// The step to blame for a tile: the last with one of these verbs.
Step Blame(std::span<const Step> steps, std::initializer_list<Verb> verbs) {
  Step blamed = steps.empty() ? Step{.verb = Verb::kRoot} : steps.front();
  for (const Step& step : steps) {
    if (std::ranges::count(verbs, step.verb) > 0) blamed = step;
  }
  return blamed;
}

// Whether neither the factor nor a condition that its loads depend on varies along the loop.
bool IsConstantAlong(const Value& factor, Var loop, const Nest& nest) {
  const std::vector<Var> used = VarsOf(factor);
  return !std::ranges::binary_search(used, loop) &&
         std::ranges::none_of(nest.domain, [&](const Condition& condition) {
           return condition.slack.Uses(loop) &&
                  std::ranges::any_of(used, [&](Var var) { return condition.slack.Uses(var); });
         });
}

// Orders the tile's loops and the term's factors as the instruction takes them. Where there is a
// choice its columns are the later axis, since a lane holds neighbouring ones.
absl::Status ArrangeWarpTile(const Step& step, Nest& nest, const Plan& plan) {
  const Instruction& instruction = *nest.reduction->instruction;
  const auto tile = std::ranges::stable_partition(
      nest.loops, [&](Var var) { return !plan.loops[var].InRegisters(); });
  std::ranges::sort(tile);  // Reduced axes come last.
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

absl::Status SelectInstruction(const Step& step, Nest& nest, const Plan& plan,
                               const Target& target) {
  std::vector<std::string> available;
  const Instruction* chosen = nullptr;
  for (const Instruction& instruction : Instructions()) {
    if (!instruction.RunsOn(target)) continue;
    available.emplace_back(instruction.name);
    if (instruction.name == step.name) chosen = &instruction;
  }
  if (!chosen) {
    return Illegal(step, "%s has no instruction '%s'; it has %s", target.model, step.name,
                   available.empty() ? "none" : absl::StrJoin(available, ", "));
  }
  if (!nest.reduction || nest.reduction->op != Op::kAdd ||
      !MatchFactors(*chosen, nest.reduction->term)) {
    return Illegal(step, "%s sums products of %s and %s in %s, and '%s' does not", step.name,
                   std::string(TypeName(chosen->operands[0])),
                   std::string(TypeName(chosen->operands[1])),
                   std::string(TypeName(chosen->accumulator)), nest.name);
  }
  nest.reduction->instruction = chosen;
  int reduced = 0;
  bool vector = false;
  for (const Var var : RegisterLoops(nest, plan)) {
    reduced += plan.loops[var].reduces;
    vector |= plan.loops[var].kind == LoopKind::kVector && !plan.loops[var].reduces;
  }
  if (reduced != 1 || (target.device == Device::kCpu && !vector)) {
    return Illegal(step, "%s needs one reduced loop in the register tile%s", step.name,
                   target.device == Device::kCpu ? ", and a vector loop that is not reduced" : "");
  }
  return target.device == Device::kCuda ? ArrangeWarpTile(step, nest, plan) : absl::OkStatus();
}

}  // namespace

int LanesOf(const Nest& nest, const Plan& plan, const Target& target) {
  const auto vector = std::ranges::find(nest.loops, LoopKind::kVector,
                                        [&](Var var) { return plan.loops[var].kind; });
  if (vector == nest.loops.end()) return 1;
  int bytes = 1;
  if (nest.reduction) {
    bytes = SizeOf(nest.reduction->term->type);
  } else {
    for (const Assignment& store : nest.stores) {
      bytes = std::max(bytes, SizeOf(ComputeType(store.value->type)));
    }
    Visit(nest.Values(), [&](const ValueNode& node) {
      if (node.type != Type::kI64) bytes = std::max(bytes, SizeOf(node.type));
    });
  }
  const uint64_t least = nest.reduction && nest.reduction->instruction ? 4 : 1;
  // The instructions work on integers, of which AVX has only the narrowest vectors.
  if (least > 1 && !target.Has("avx2")) return static_cast<int>(least);
  const uint64_t wanted = std::bit_ceil<uint64_t>(plan.loops[*vector].extent);
  return static_cast<int>(
      std::min<uint64_t>(std::max(wanted, least), HardwareOf(target).vector_bytes / bytes));
}

int64_t TileVectors(const Nest& nest, const Plan& plan, bool results_only) {
  const Instruction* instruction = nest.reduction ? nest.reduction->instruction : nullptr;
  double count = 1;
  for (const Var var : RegisterLoops(nest, plan)) {
    const Loop& loop = plan.loops[var];
    int64_t unit = loop.kind == LoopKind::kVector ? nest.lanes : 1;
    if (instruction && loop.reduces) unit = instruction->depth;
    if (results_only && loop.reduces) unit = loop.extent;
    count *= static_cast<double>(CeilDiv(loop.extent, unit));
  }
  if (instruction && instruction->device == Device::kCuda) count /= kWarpSize;
  return static_cast<int64_t>(std::min(count, 0x1p60));
}

absl::Status FinishTile(Nest& nest, std::span<const Step> steps, std::span<const Var> around,
                        const Plan& plan, const Target& target) {
  const Step* chosen = nullptr;
  for (const Step& step : steps) {
    if (step.verb != Verb::kInstruction) continue;
    if (chosen) return Illegal(step, "line %d already chose an instruction", chosen->line);
    chosen = &step;
  }
  if (chosen) HONE_RETURN_IF_ERROR(SelectInstruction(*chosen, nest, plan, target));
  nest.lanes = LanesOf(nest, plan, target);

  // A CPU's reduced loops have accumulators of their own, unless an instruction consumes them.
  const int64_t accumulators = TileVectors(
      nest, plan,
      target.device == Device::kCuda || (nest.reduction && nest.reduction->instruction));
  const int64_t registers =
      target.device == Device::kCpu ? HardwareOf(target).vector_registers : kMaxThreadAccumulators;
  if (nest.reduction && accumulators > registers) {
    return Illegal(Blame(steps, {Verb::kRegisters, Verb::kVector}),
                   "the register tile of '%s' needs %d accumulators and %s has room for %d; split "
                   "its loops by smaller factors",
                   nest.name, accumulators, target.model, registers);
  }
  auto bodies = static_cast<double>(TileVectors(nest, plan));
  for (const std::span<const Var> loops : {around, std::span<const Var>(nest.loops)}) {
    for (const Var var : loops) {
      const Loop& loop = plan.loops[var];
      bodies *= static_cast<double>(loop.kind == LoopKind::kUnrolled ? loop.extent : loop.unroll);
      if (loop.peeled && !loop.InTile())
        bodies *= static_cast<double>(std::min<int64_t>(loop.extent, 3));
    }
  }
  if (bodies > kMaxBodies) {
    return Illegal(Blame(steps, {Verb::kRegisters, Verb::kVector, Verb::kUnroll, Verb::kPeel}),
                   "'%s' would be written out %.0f times, and the limit is %.0f; unroll less or "
                   "use a smaller register tile",
                   nest.name, bodies, kMaxBodies);
  }
  return absl::OkStatus();
}

bool KeepsLoads(const Value& term, int64_t accumulators, int registers) {
  return 2 * accumulators <= registers || !term->Is(Op::kMul);
}

}  // namespace hone
