// These are the methods of WorkloadWriter that declare and extend states.

#include <algorithm>

#include "client/onnx/refusal.h"
#include "client/onnx/stages.h"
#include "client/onnx/workload_writer.h"

namespace hone::importer {
namespace {

// Returns the items with the one at `axis` moved to the front.
template <typename T>
std::vector<T> WithFirst(std::vector<T> items, int axis) {
  std::rotate(items.begin(), items.begin() + axis, items.begin() + axis + 1);
  return items;
}

// Returns the items with the first moved to `axis`.
template <typename T>
std::vector<T> WithFirstAt(std::vector<T> items, int axis) {
  std::rotate(items.begin(), items.begin() + 1, items.begin() + axis + 1);
  return items;
}

const Value& ViewOf(WorkloadWriter& writer, const Value& stored, int axis) {
  return Transposed(writer, stored, WithFirstAt(AxisRun(0, stored.rank()), axis));
}

}  // namespace

const Value& WorkloadWriter::State(ElementType type, const Shape& shape, int axis) {
  Require(Elements(shape) != 0, "a state of the shape $0 can hold nothing", Show(shape));
  Value& state = values_[Input(type, WithFirst(shape, axis)).id];
  state.is_state = true;
  const Value& view = ViewOf(*this, state, axis);
  views_[view.id] = {state.id, axis};
  return view;
}

const Value* WorkloadWriter::StateOf(const Value& view) const {
  const auto found = views_.find(view.id);
  if (found == views_.end() || !values_[found->second.stored].is_state) return nullptr;
  return &values_[found->second.stored];
}

bool WorkloadWriter::Grows(const Value& view, int axis) const {
  return !steps_ && StateOf(view) != nullptr && views_.at(view.id).axis == axis;
}

const Value& WorkloadWriter::Extend(const Value& view, const Value& rows) {
  const Value& state = *StateOf(view);
  const int axis = views_.at(view.id).axis;
  Shape shape = view.shape;
  if (rows.rank() == view.rank()) shape[axis] = rows.shape[axis];
  Require(std::ranges::equal(shape, rows.shape, Agree) && rows.type == view.type,
          "the state $0 cannot be extended by $1", Show(view.shape), Show(rows.shape));
  const Value& fitted = Compute(shape, rows.In(shape));
  Indices at = OwnAxes(shape.size());
  const Value& added = AddStage(state.stored, WithFirst(shape, axis),
                                Cast(state.stored, fitted(WithFirstAt(at, axis))));
  shape = added.shape;
  shape[0] += state.shape[0];
  const std::string row = at[0];
  at[0] = Cat(row, " - ", state.shape[0]);
  const Value& whole = AddStage(
      state.stored, shape,
      Cast(state.stored, Format("$0 if $1 < $2 else $3", state(), row, state.shape[0], added(at))));
  const Value& extended = ViewOf(*this, whole, axis);
  views_[extended.id] = {whole.id, axis};
  return extended;
}

bool WorkloadWriter::KeepState(const Value& view, const Value& extended) {
  const auto found = views_.find(extended.id);
  if (found == views_.end()) return false;
  Value& whole = values_[found->second.stored];
  if (whole.is_state || &values_[whole.sources[0]] != StateOf(view)) return false;
  return whole.appends = true;
}

}  // namespace hone::importer
