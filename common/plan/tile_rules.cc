#include "common/plan/tile_rules.h"

#include <algorithm>
#include <bit>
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

std::span<const Var> TileLoops(const Nest& nest, const Plan& plan) {
  return std::span(nest.loops).subspan(plan.TileDepth(nest));
}

// The step to blame for a tile: the last with one of these verbs.
Step Blame(std::span<const Step> steps, std::initializer_list<Verb> verbs) {
  Step blamed = steps.empty() ? Step{.verb = Verb::kRoot} : steps.front();
  for (const Step& step : steps) {
    if (std::ranges::count(verbs, step.verb) > 0) blamed = step;
  }
  return blamed;
}

absl::Status CheckWarpTile(const Step& step, const Nest& nest, const Plan& plan) {
  const Instruction& instruction = *nest.reduction->instruction;
  const std::span<const Var> tile = TileLoops(nest, plan);
  const std::array<Value, 2> factors = *MatchFactors(instruction, nest.reduction->term);
  const auto uses = [&](int factor, Var var) {
    return std::ranges::binary_search(VarsOf(factors[factor]), var);
  };
  if (tile.size() != 3 || !plan.loops[tile[2]].reduces || uses(0, tile[1]) || uses(1, tile[0]) ||
      plan.loops[tile[0]].extent % instruction.rows != 0 ||
      plan.loops[tile[1]].extent % instruction.columns != 0 ||
      plan.loops[tile[2]].extent % instruction.depth != 0) {
    return Illegal(step,
                   "%s needs a register tile of the first factor's rows, the second's columns and "
                   "a reduced loop, in that order and in multiples of %d, %d and %d",
                   step.name, instruction.rows, instruction.columns, instruction.depth);
  }
  return absl::OkStatus();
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
  for (const Var var : TileLoops(nest, plan)) {
    reduced += plan.loops[var].reduces;
    vector |= plan.loops[var].kind == LoopKind::kVector && !plan.loops[var].reduces;
  }
  if (reduced != 1 || (target.device == Device::kCpu && !vector)) {
    return Illegal(step, "%s needs one reduced loop in the register tile%s", step.name,
                   target.device == Device::kCpu ? ", and a vector loop that is not reduced" : "");
  }
  return target.device == Device::kCuda ? CheckWarpTile(step, nest, plan) : absl::OkStatus();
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

int64_t TileVectors(const Nest& nest, const Plan& plan, bool accumulators_only) {
  const Instruction* instruction = nest.reduction ? nest.reduction->instruction : nullptr;
  double count = 1;
  for (const Var var : TileLoops(nest, plan)) {
    const Loop& loop = plan.loops[var];
    int64_t unit = loop.kind == LoopKind::kVector ? nest.lanes : 1;
    if (instruction && loop.reduces) unit = accumulators_only ? loop.extent : instruction->depth;
    count *= static_cast<double>(CeilDiv(loop.extent, unit));
  }
  if (instruction && instruction->device == Device::kCuda) count /= kWarpSize;
  return static_cast<int64_t>(std::min(count, 0x1p60));
}

absl::Status FinishTile(Nest& nest, std::span<const Step> steps, std::span<const Var> around,
                        const Plan& plan, const Target& target) {
  for (const Step& step : steps) {
    if (step.verb == Verb::kInstruction) {
      HONE_RETURN_IF_ERROR(SelectInstruction(step, nest, plan, target));
    }
  }
  nest.lanes = LanesOf(nest, plan, target);

  const int64_t accumulators = TileVectors(nest, plan, /*accumulators_only=*/true);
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

}  // namespace hone
