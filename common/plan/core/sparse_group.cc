#include "common/plan/core/sparse_group.h"

#include <algorithm>

#include "common/plan/core/illegal.h"
#include "common/workload/sparse.h"

namespace hone {
namespace {

// Returns `value + shift`, held from `low` to `high`. The sum cannot overflow.
Value Held(const Value& value, int64_t shift, const Index& low, const Index& high) {
  Value held = MakeOperation(Op::kMax, {MakeCast(Type::kI64, value), MakeIndex(low - shift)});
  held = MakeOperation(Op::kMin, {held, MakeIndex(high - shift)});
  return shift == 0 ? held : MakeOperation(Op::kAdd, {held, MakeIndex(shift)});
}

absl::Status AddScatter(const Tensor& tensor, const Step& step, Lowering lower, Group& group) {
  const std::optional<Scatter> scatter = ScatterOf(tensor);
  if (!scatter) {
    return Illegal(step, "'%s' is not of the form sum[k:K](... if Target[k] == i else 0)",
                   tensor.name);
  }
  if (group.at || group.recurrence) {
    return Illegal(step, "a scatter must be at the root, and outside any recurrence");
  }
  if (!group.marks.empty()) return Illegal(step, "a scatter has no 'pack' or 'prefetch'");
  group.term = lower(scatter->term);
  group.scatter = {.start = ConstantValue(scatter->start)};
  for (const auto& [axis, value] : scatter->targets) {
    group.scatter->positions[axis] = Held(lower(value), 0, -1, tensor.Length(axis));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AddSparseForms(const Workload& workload, TensorId leader, Lowering plain,
                            Lowering marked, Group& group) {
  const Tensor& tensor = workload.tensors[leader];
  const auto scatters = std::ranges::find(group.steps, Verb::kScatter, &Step::verb);
  if (scatters != group.steps.end()) return AddScatter(tensor, *scatters, plain, group);
  const std::optional<DataBounds> bounds = DataBoundsOf(tensor);
  if (!bounds) return absl::OkStatus();
  const Index length = tensor.stage->axes[bounds->axis].Length();
  BoundedAxis bounded{.axis = bounds->axis,
                      .end = MakeIndex(length),
                      .term = marked(bounds->term),
                      .support = group.support};
  if (const auto& lower = bounds->lower) {
    bounded.begin = Held(plain(lower->value), lower->strict ? 1 : 0, 0, length);
  }
  if (const auto& upper = bounds->upper) {
    bounded.end = Held(plain(upper->value), upper->strict ? 0 : 1, 0, length);
  }
  // A packed copy is made before the bounds are known, and holds the whole axis.
  bool packs_axis = false;
  Visit({&bounded.term, 1}, [&](const ValueNode& node) {
    packs_axis |= node.kind == ValueNode::Kind::kMarked &&
                  std::ranges::count(VarsOf(node.operands[0]), bounded.axis) > 0;
  });
  if (!packs_axis) group.bounded = std::move(bounded);
  return absl::OkStatus();
}

}  // namespace hone
