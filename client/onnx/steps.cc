#include "client/onnx/steps.h"

#include "client/onnx/refusal.h"

namespace hone::importer {

Steps::Steps(WorkloadWriter& writer, const Dim& count) : writer_(writer), count_(count) {
  writer.BeginSteps(count);
}

Steps::~Steps() {
  if (!finished_) writer_.AbandonSteps();
}

const Value& Steps::Counter() { return writer_.Compute({}, Cast(Type::kI64, kStep)); }

const Value& Steps::Carry(const Value& initial) {
  const Value& declared = initial.elements() == 0 ? initial : writer_.DeclareState(initial);
  states_.push_back({&initial, &declared});
  return writer_.Compute(
      initial.shape,
      Format("$0 if $1 > 0 else $2", AtStep(declared(), Cat(kStep, " - 1")), kStep, initial()));
}

Sequence Steps::Finish(const Sequence& next, const Value* active) {
  for (size_t i = 0; i < states_.size(); ++i) {
    const Value& state = *states_[i].declared;
    Support(next[i]->shape == state.shape && next[i]->type == state.type,
            "a value that it carries changes its shape or type");
    if (state.elements() != 0) writer_.DefineState(state, *next[i]);
  }
  finished_ = true;
  writer_.EndSteps(active);
  Sequence last;
  for (const auto& [initial, declared] : states_) {
    std::string text = AtStep((*declared)(), (count_ - 1).text());
    if (!NeverAbove(1, count_)) text = Format("$0 if $1 > 0 else $2", text, count_, (*initial)());
    last.push_back(&writer_.Compute(initial->shape, text));
  }
  return last;
}

const Value& Steps::Stack(const Value& value, int axis, bool reversed) {
  Shape shape = value.shape;
  shape.insert(shape.begin() + axis, count_);
  Indices at = OwnAxes(shape.size());
  const std::string step = reversed ? Cat(count_ - 1, " - ", at[axis]) : at[axis];
  at.erase(at.begin() + axis);
  return writer_.Compute(shape, AtStep(value(at), step));
}

const Value& SliceOfStep(WorkloadWriter& writer, const Value& x, int axis, const Value& counter,
                         bool reversed) {
  Shape shape = x.shape;
  shape.erase(shape.begin() + axis);
  Indices at = OwnAxes(shape.size());
  at.insert(at.begin() + axis, reversed ? Cat(x.shape[axis] - 1, " - ", counter()) : counter());
  return writer.Compute(shape, x(at));
}

}  // namespace hone::importer
