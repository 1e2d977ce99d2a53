#include "common/plan/core/tile_rules.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/plan/core/illegal.h"

namespace hone {
namespace {

// Unrolling may make at most this many copies of a nest's body. Past that, a build takes seconds.
constexpr double kMaxBodies = 4096;

auto RegisterLoops(const Nest& nest, const Plan& plan) {
  return nest.loops |
         std::views::filter([&plan](Var var) { return plan.loops[var].InRegisters(); });
}

// Returns the step to name when a tile is refused: the last with one of these verbs, or else the
// stage's first step.
Step Blame(std::span<const Step> steps, std::initializer_list<Verb> verbs) {
  Step blamed = steps.empty() ? Step{.verb = Verb::kRoot} : steps.front();
  for (const Step& step : steps) {
    if (std::ranges::count(verbs, step.verb) > 0) blamed = step;
  }
  return blamed;
}

}  // namespace

absl::StatusOr<const Step*> SelectInstruction(Nest& nest, std::span<const Step> steps,
                                              const Target& target) {
  const Step* naming = nullptr;
  for (const Step& step : steps) {
    if (step.verb != Verb::kInstruction) continue;
    if (naming) return Illegal(step, "line %d already chose an instruction", naming->line);
    naming = &step;
  }
  if (!naming) return nullptr;
  const Step& step = *naming;
  std::vector<std::string> available;
  const Instruction* chosen = nullptr;
  for (const Instruction& instruction : Instructions()) {
    if (instruction.name == step.name && instruction.flushes_subnormals &&
        target.device == instruction.device && target.math != Math::kBf16 &&
        target.Has(instruction.features[0])) {
      return Illegal(step, "%s takes subnormal numbers for zero, so it needs --math bf16",
                     step.name);
    }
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
                   chosen->first_bits == 0
                       ? std::string(TypeName(chosen->operands[0]))
                       : absl::StrCat("a number masked to ", chosen->first_bits, " bits"),
                   std::string(TypeName(chosen->operands[1])),
                   std::string(TypeName(chosen->accumulator)), nest.name);
  }
  if (chosen->flushes_subnormals && !nest.reduction->fuses_product) {
    return Illegal(step, "%s needs the product to be written in the body of '%s' itself", step.name,
                   nest.name);
  }
  nest.reduction->instruction = chosen;
  return naming;
}

int ReducedRegisterLoops(const Nest& nest, const Plan& plan) {
  return static_cast<int>(std::ranges::count_if(RegisterLoops(nest, plan),
                                                [&](Var var) { return plan.loops[var].reduces; }));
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
  if (instruction) count /= instruction->threads;
  return static_cast<int64_t>(std::min(count, 0x1p60));
}

absl::Status CheckTileSize(const Nest& nest, int64_t accumulators, int64_t registers,
                           std::span<const Step> steps, std::span<const Var> around,
                           const Plan& plan, const Target& target) {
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

}  // namespace hone
