#include "common/rewrite/splice.h"

#include <algorithm>
#include <utility>

#include "common/rewrite/reads.h"
#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone::rewrite {

Splice::Splice(Workload workload, TensorId stage)
    : workload_(std::move(workload)),
      later_(workload_.tensors.begin() + stage, workload_.tensors.end()),
      stage_(stage) {
  workload_.tensors.resize(stage);
}

TensorId Splice::Add(const std::string& suffix, std::vector<Axis> axes, int rank, Expr body,
                     Op op) {
  Tensor tensor{.name = later_[0].name + "_" + suffix, .role = Role::kIntermediate};
  while (std::ranges::count(workload_.tensors, tensor.name, &Tensor::name) > 0 ||
         std::ranges::count(later_, tensor.name, &Tensor::name) > 0) {
    tensor.name += "_";
  }
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    while (std::ranges::count(axes.begin(), axis, axis->name, &Axis::name) > 0) axis->name += "_";
  }
  tensor.SetShape(std::span(axes).first(rank));
  tensor.type = body->type;
  const auto reduction = rank < std::ssize(axes) ? std::optional(op) : std::nullopt;
  tensor.stage = Stage{std::move(axes), reduction, MakeCast(body, ComputeType(tensor.type))};
  workload_.tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(workload_.tensors.size()) - 1;
}

void Splice::EndRecurrence() {
  int unused = 0;
  for (const std::vector<Tensor>* tensors : {&workload_.tensors, &later_}) {
    for (const Tensor& tensor : *tensors) {
      if (tensor.stage && tensor.stage->step)
        unused = std::max(unused, tensor.stage->step->recurrence + 1);
    }
  }
  for (Tensor& member : std::span(workload_.tensors).subspan(first_member_)) {
    member.stage->step = StepAxis{unused, 0};
  }
}

Expr Splice::Read(TensorId id, std::span<const Index> position) const {
  std::vector<Expr> indices;
  for (const Index& index : position) indices.push_back(ToExpr(index));
  return MakeRead(id, workload_.tensors[id].type, std::move(indices));
}

Workload Splice::Finish(Stage stage) && {
  const int added = static_cast<int>(workload_.tensors.size()) - stage_;
  for (Tensor& tensor : std::span(later_).subspan(1)) {
    tensor.stage->body = RenumberReads(tensor.stage->body,
                                       [&](TensorId id) { return id >= stage_ ? id + added : id; });
  }
  later_[0].stage = std::move(stage);
  workload_.tensors.insert(workload_.tensors.end(), later_.begin(), later_.end());
  return std::move(workload_);
}

Workload Splice::FinishAsCopy(TensorId source, std::span<const Index> position) && {
  std::vector<Axis> own = later_[0].stage->axes;
  own.resize(later_[0].rank());
  const Expr body = SubstituteAxes(Read(source, position), AxisIndices(later_[0].rank()), own);
  return std::move(*this).Finish({own, std::nullopt, body});
}

Expr AllOf(std::span<const Condition> conditions) {
  Expr all = MakeConstant({Type::kBool, 1});
  for (const Condition& condition : conditions) {
    all = MakeShortCircuit(Op::kAnd, all,
                           MakeOperation(Op::kLessEqual, {ToExpr(0), ToExpr(condition.slack)}));
  }
  return all;
}

Expr ZeroUnless(std::span<const Condition> conditions, const Expr& value) {
  return MakeOperation(Op::kSelect,
                       {AllOf(conditions), value, MakeConstant(FromInteger(0, value->type))});
}

}  // namespace hone::rewrite
