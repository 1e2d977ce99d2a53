#include "common/workload/reductions.h"

#include <algorithm>
#include <utility>

#include "common/workload/nodes.h"
#include "common/workload/to_index.h"

namespace hone {
namespace {

class ReductionSpeller {
 public:
  ReductionSpeller(Tensor tensor, TensorId first,
                   absl::FunctionRef<std::string(std::string)> new_name)
      : tensor_(std::move(tensor)), stage_(*tensor_.stage), first_(first), new_name_(new_name) {}

  // A NaN is both the greatest and the least, so the first of those is taken if there is one.
  void SpellPosition() {
    const Expr key = Keys(/*without=*/std::nullopt, stage_.body->type);
    const TensorId best =
        Add("best", tensor_.rank(), key->type, {stage_.axes, stage_.reduction, key, stage_.step});
    Expr found = MakeOperation(Op::kEqual, {key, Read(best, OwnAxes(tensor_.rank()))});
    if (IsFloat(key->type)) {
      found = MakeOperation(Op::kOr, {found, MakeOperation(Op::kNotEqual, {key, key})});
    }
    const Expr last = ToExpr(stage_.axes.back().Length() - 1);
    stage_.reduction = Op::kMin;
    stage_.body = MakeOperation(Op::kSelect, {found, MakeCast(MakeAxis(tensor_.rank()), Type::kI32),
                                              MakeCast(last, Type::kI32)});
    tensor_.type = Type::kI32;
  }

  void SpellRunning(Op op) {
    const Type type = stage_.body->type;
    const Expr step = MakeAxis(stage_.step->axis);
    std::vector<Expr> before = OwnAxes(tensor_.rank());
    before[stage_.step->axis] = MakeOperation(Op::kSub, {step, ToExpr(1)});
    const Expr so_far = MakeOperation(Op::kSelect, {MakeOperation(Op::kLess, {ToExpr(0), step}),
                                                    MakeRead(first_, type, std::move(before)),
                                                    MakeConstant(IdentityOf(op, type))});
    stage_.body = MakeOperation(op, {so_far, stage_.body});
    if (type == tensor_.type) return;
    // Only the results are rounded to f16 or bf16.
    const TensorId wide = Add("wide", tensor_.rank(), type, stage_);
    stage_ = {stage_.axes, std::nullopt, Read(wide, OwnAxes(tensor_.rank()))};
  }

  void SpellSorted() {
    const int rank = tensor_.rank();
    const Expr key = Keys(/*without=*/rank - 1, tensor_.type);
    const TensorId order = Add("order", rank, Type::kI32, {stage_.axes, Op::kLess, key});
    const Expr position = MakeCast(Read(order, OwnAxes(rank)), Type::kI64);
    const Index length = stage_.axes.back().Length();
    stage_.axes.pop_back();
    stage_.reduction.reset();
    stage_.body = Rebuild(key, [&](const Expr& part) {
      return part->kind == ExprNode::Kind::kAxis && part->id == rank ? ClampIndex(position, length)
                                                                     : part;
    });
  }

  std::vector<Tensor> Finish() && {
    stages_.push_back(std::move(tensor_));
    return std::move(stages_);
  }

 private:
  static std::vector<Expr> OwnAxes(int count) {
    std::vector<Expr> axes;
    axes.reserve(count);
    for (int axis = 0; axis < count; ++axis) axes.push_back(MakeAxis(axis));
    return axes;
  }

  TensorId Add(const std::string& suffix, int rank, Type type, Stage stage) {
    Tensor& added = stages_.emplace_back(Tensor{
        .name = new_name_(tensor_.name + "_" + suffix), .role = Role::kIntermediate, .type = type});
    added.SetShape(std::span(stage.axes).first(rank));
    added.stage = std::move(stage);
    return first_ + static_cast<TensorId>(stages_.size()) - 1;
  }

  Expr Read(TensorId id, std::vector<Expr> position) const {
    const Type type = stages_[id - first_].type;
    return MakeCast(MakeRead(id, type, std::move(position)), ComputeType(type));
  }

  // Gives the terms a stage of their own, so that each has one value wherever it is used. Returns
  // a read of that stage, which lacks the axis `without`.
  Expr Keys(std::optional<int> without, Type type) {
    Stage keys{stage_.axes, std::nullopt, stage_.body, stage_.step};
    std::vector<Expr> position = OwnAxes(static_cast<int>(keys.axes.size()));
    if (without) {
      keys.axes.erase(keys.axes.begin() + *without);
      position.erase(position.begin() + *without);
      keys.body = Rebuild(keys.body, [&](const Expr& part) {
        const bool moves = part->kind == ExprNode::Kind::kAxis && part->id > *without;
        return moves ? MakeAxis(part->id - 1) : part;
      });
    }
    const auto rank = static_cast<int>(keys.axes.size());
    return Read(Add("keys", rank, type, std::move(keys)), std::move(position));
  }

  Tensor tensor_;
  Stage& stage_;
  TensorId first_;
  absl::FunctionRef<std::string(std::string)> new_name_;
  std::vector<Tensor> stages_;
};

}  // namespace

std::span<const ReductionForm> ReductionForms() {
  using enum ReductionForm::Kind;
  static constexpr ReductionForm kForms[] = {
      {"sum", Op::kAdd},
      {"prod", Op::kMul},
      {"max", Op::kMax},
      {"min", Op::kMin},
      {"argsort", Op::kLess},
      {"sort", Op::kLess, kSorted},
      {"argmax", Op::kMax, kPosition},
      {"argmin", Op::kMin, kPosition},
      {"cumsum", Op::kAdd, kRunning},
      {"cumprod", Op::kMul, kRunning},
      {"cummax", Op::kMax, kRunning},
      {"cummin", Op::kMin, kRunning},
  };
  return kForms;
}

std::string_view ReductionName(Op op) {
  return std::ranges::find(ReductionForms(), op, &ReductionForm::op)->name;
}

std::vector<Tensor> SpellOutReduction(const ReductionForm& form, Tensor tensor, TensorId first,
                                      absl::FunctionRef<std::string(std::string)> new_name) {
  using enum ReductionForm::Kind;
  if (form.kind == kPlain && form.op == Op::kLess) tensor.type = Type::kI32;
  ReductionSpeller speller(std::move(tensor), first, new_name);
  if (form.kind == kPosition) speller.SpellPosition();
  if (form.kind == kRunning) speller.SpellRunning(form.op);
  if (form.kind == kSorted) speller.SpellSorted();
  return std::move(speller).Finish();
}

}  // namespace hone
