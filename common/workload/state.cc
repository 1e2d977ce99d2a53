#include "common/workload/state.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/nodes.h"
#include "common/workload/sizes.h"
#include "common/workload/to_index.h"

namespace hone {
namespace {

// Returns the read of a tensor at a stage's own position, but in this row.
Expr ReadRow(const Workload& workload, TensorId id, const Index& row) {
  const Tensor& tensor = workload.tensors[id];
  std::vector<Expr> indices = {ToExpr(row)};
  for (int axis = 1; axis < tensor.rank(); ++axis) indices.push_back(MakeAxis(axis));
  return MakeCast(MakeRead(id, tensor.type, std::move(indices)), ComputeType(tensor.type));
}

Tensor StageOfRows(const Tensor& like, const Index& rows, Expr body) {
  std::vector<Axis> axes = like.Axes();
  axes[0] = Axis::Of("", rows);
  for (size_t axis = 0; axis < axes.size(); ++axis) axes[axis].name = absl::StrCat("i", axis);
  Tensor tensor = {.role = Role::kIntermediate, .type = like.type};
  tensor.SetShape(axes);
  tensor.stage = Stage{.axes = std::move(axes), .body = std::move(body)};
  return tensor;
}

}  // namespace

bool HasState(std::span<const Size> sizes) {
  return std::ranges::any_of(sizes, &Size::is_state_length);
}

std::span<const Size> CallersSizes(std::span<const Size> sizes) {
  return sizes.first(GivenSizes(sizes).size() - (HasState(sizes) ? 1 : 0));
}

absl::Status MakeState(Workload& workload, TensorId input) {
  Tensor& tensor = workload.tensors[input];
  const int last = static_cast<int>(GivenSizes(workload.sizes).size()) - 1;
  Size* const length = last < 0 ? nullptr : &workload.sizes[last];
  if (length == nullptr || length->low != 0 || tensor.lengths.empty() ||
      tensor.lengths[0] != Index::OfSize(last, 0, length->high)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a state's first extent is its length, but the shape of %s is %s; the length is the last "
        "size that data does not decide, and its range is from 0 to the capacity, as in 'param "
        "Past in 0..4096'",
        tensor.name, ShapeText(tensor, workload.sizes)));
  }
  Tensor row = tensor;
  row.lengths[0] = 1;
  if (std::ranges::count(UsedSizes({.tensors = {row}}), last) > 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("only a state's first extent can use its length, but the shape of %s is %s",
                        tensor.name, ShapeText(tensor, workload.sizes)));
  }
  tensor.is_state = length->is_state_length = true;
  return absl::OkStatus();
}

absl::Status CheckAppend(const Workload& workload, TensorId state, TensorId rows) {
  const Tensor& old = workload.tensors[state];
  const Tensor& added = workload.tensors[rows];
  const auto refuse = [](const auto&... parts) {
    return absl::InvalidArgumentError(absl::StrCat(parts...));
  };
  const auto declared = [&](const Tensor& tensor) {
    return absl::StrCat(tensor.name, ": ", std::string(TypeName(tensor.type)),
                        ShapeText(tensor, workload.sizes));
  };
  if (!old.is_state) return refuse("append extends a state, and ", old.name, " is none");
  if (std::ranges::count(workload.appends, state, &Append::state) > 0) {
    return refuse("a call extends a state once, and ", old.name, " has been extended already");
  }
  bool alike = added.type == old.type && added.rank() == old.rank();
  for (int axis = 1; alike && axis < old.rank(); ++axis)
    alike = added.Length(axis) == old.Length(axis);
  if (!alike) {
    return refuse("new rows differ from their state only in their first extent, but these are ",
                  declared(added), " and ", declared(old));
  }
  if (HasDecidedShape(added, workload.sizes)) {
    return refuse("data cannot decide how far a state grows, as it would by ", declared(added));
  }
  if (workload.appends.empty()) return absl::OkStatus();
  const Tensor& earlier = workload.tensors[workload.appends[0].rows];
  if (earlier.Length(0) == added.Length(0)) return absl::OkStatus();
  return refuse("all states have one length, and so grow alike, but the new rows are ",
                declared(earlier), " and ", declared(added));
}

bool CanBeRows(const Workload& workload, TensorId id) {
  const auto has_part = [&](const Append& append) {
    return append.rows == id || append.whole == id;
  };
  return workload.tensors[id].role == Role::kIntermediate &&
         std::ranges::none_of(workload.appends, has_part);
}

Tensor CopyOf(const Workload& workload, TensorId id) {
  const Tensor& tensor = workload.tensors[id];
  return StageOfRows(tensor, tensor.Length(0), ReadRow(workload, id, Index::Of(0)));
}

Tensor Extended(const Workload& workload, TensorId state, TensorId rows) {
  const Tensor& old = workload.tensors[state];
  const Index row = Index::Of(0);
  const Expr is_old = MakeOperation(Op::kLess, {ToExpr(row), ToExpr(old.Length(0))});
  return StageOfRows(old, old.Length(0) + workload.tensors[rows].Length(0),
                     MakeOperation(Op::kSelect, {is_old, ReadRow(workload, state, row),
                                                 ReadRow(workload, rows, row - old.Length(0))}));
}

}  // namespace hone
