#include "common/plan/cpu/vectors.h"

#include <algorithm>
#include <bit>

namespace hone {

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
  const Instruction* instruction = nest.reduction ? nest.reduction->instruction : nullptr;
  const uint64_t least = instruction ? 4 : 1;
  // Without AVX2, integer instructions work only on 128-bit vectors, which have 4 lanes.
  if (instruction && !IsFloat(instruction->accumulator) && !target.Has("avx2")) {
    return static_cast<int>(least);
  }
  const uint64_t wanted = std::bit_ceil<uint64_t>(plan.loops[*vector].extent);
  return static_cast<int>(
      std::min<uint64_t>(std::max(wanted, least), HardwareOf(target).vector_bytes / bytes));
}

bool KeepsLoads(const Value& term, int64_t accumulators, int registers) {
  return 2 * accumulators <= registers || !term->Is(Op::kMul);
}

}  // namespace hone
