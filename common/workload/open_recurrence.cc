#include "common/workload/open_recurrence.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "common/workload/sizes.h"

namespace hone {

OpenRecurrence::OpenRecurrence(Source source, Workload& workload, Axis steps, size_t offset)
    : source_(source),
      workload_(workload),
      steps_(std::move(steps)),
      offset_(offset),
      first_(static_cast<TensorId>(workload.tensors.size())) {}

std::string OpenRecurrence::StepsText() const {
  return steps_.name + ":" + LengthText(steps_.Length(), workload_.sizes);
}

absl::StatusOr<TensorId> OpenRecurrence::Declare(Tensor tensor, std::vector<Axis> axes,
                                                 size_t offset) {
  const auto step = std::ranges::find(axes, steps_.name, &Axis::name);
  if (step == axes.end() || step->Length() != steps_.Length()) {
    return source_.ErrorAt(
        offset,
        absl::StrFormat("the recurrence of line %d has not ended, so '%s' joins it and must "
                        "have its steps, %s",
                        source_.LineAt(offset_), tensor.name, StepsText()));
  }
  const StepAxis step_axis{first_, static_cast<int>(step - axes.begin())};
  tensor.stage = {.axes = std::move(axes), .step = step_axis};
  const auto id = static_cast<TensorId>(workload_.tensors.size());
  workload_.tensors.push_back(std::move(tensor));
  awaited_[id] = offset;
  return id;
}

absl::Status OpenRecurrence::Admit(Tensor& tensor, bool declared, const ReadSites& reads,
                                   size_t offset) const {
  Stage& stage = *tensor.stage;
  Expr member;
  ForEachRead(stage, [&](const Expr& read) {
    if (!member && IsMember(read->id)) member = read;
  });
  if (!member && !declared) {
    if (tensor.role != Role::kOutput) return absl::OkStatus();
    return RefuseWithin("an output that does not depend on the recurrence", offset);
  }
  if (stage.sorts()) return RefuseWithin("a sort of the recurrence's own values", offset);
  const std::span<const Axis> own = std::span(stage.axes).first(tensor.rank());
  const auto step = std::ranges::find(own, steps_.name, &Axis::name);
  if (step == own.end() || step->Length() != steps_.Length()) {
    return source_.ErrorAt(
        declared ? offset : reads.at(member).syntax->begin,
        absl::StrFormat("'%s' is a part of the recurrence of line %d, so it needs the axis %s",
                        tensor.name, source_.LineAt(offset_), StepsText()));
  }
  stage.step = {first_, static_cast<int>(step - own.begin())};
  return absl::OkStatus();
}

absl::Status OpenRecurrence::Define(Tensor tensor, std::optional<TensorId> declared,
                                    size_t offset) {
  if (!declared) {
    defined_.push_back(static_cast<TensorId>(workload_.tensors.size()));
    workload_.tensors.push_back(std::move(tensor));
    return absl::OkStatus();
  }
  Tensor& place = workload_.tensors[*declared];
  const auto describe = [&](const Tensor& each) {
    return absl::StrFormat("%s%s with its steps along axis %d", std::string(TypeName(each.type)),
                           ShapeText(each, workload_.sizes), each.stage->step->axis);
  };
  if (describe(tensor) != describe(place)) {
    return source_.ErrorAt(
        offset, absl::StrFormat("this is %s, but line %d declares '%s' as %s", describe(tensor),
                                source_.LineAt(awaited_[*declared]), place.name, describe(place)));
  }
  place = std::move(tensor);
  awaited_.erase(*declared);
  defined_.push_back(*declared);
  return absl::OkStatus();
}

void OpenRecurrence::Close(Scope& scope) && {
  std::ranges::stable_partition(defined_, [&](TensorId id) { return !IsMember(id); });
  std::vector<TensorId> new_ids(defined_.size());
  std::vector<Tensor> ordered;
  for (const TensorId id : defined_) {
    new_ids[id - first_] = first_ + static_cast<TensorId>(ordered.size());
    ordered.push_back(std::move(workload_.tensors[id]));
  }
  const auto new_id = [&](TensorId id) { return id < first_ ? id : new_ids[id - first_]; };
  workload_.tensors.resize(first_);
  for (Tensor& tensor : ordered) {
    tensor.stage->body = RenumberReads(tensor.stage->body, new_id);
    if (const auto symbol = scope.find(tensor.name); symbol != scope.end()) {
      symbol->second.tensor = static_cast<TensorId>(workload_.tensors.size());
    }
    workload_.tensors.push_back(std::move(tensor));
  }
}

absl::Status OpenRecurrence::RefuseWithin(const std::string& what, size_t offset) const {
  return source_.ErrorAt(
      offset, absl::StrFormat("%s cannot stand within the recurrence of line %d, which goes on "
                              "until '%s' is defined",
                              what, source_.LineAt(offset_),
                              workload_.tensors[awaited_.rbegin()->first].name));
}

absl::Status OpenRecurrence::RefuseUnfinished() const {
  const auto& [id, offset] = *awaited_.begin();
  return source_.ErrorAt(offset, "'" + workload_.tensors[id].name + "' is never defined");
}

}  // namespace hone
