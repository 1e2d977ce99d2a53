#pragma once

#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/workload/checker.h"
#include "common/workload/in_range.h"
#include "common/workload/source.h"
#include "common/workload/workload.h"

namespace hone {

// Follows a recurrence through the parser, from its first `recur` line to the definition of the
// last tensor that those lines declare. Until then, such a tensor has a stage without a body.
class OpenRecurrence {
 public:
  // `steps` is the step axis of the first declaration, which is at `offset`.
  OpenRecurrence(Source source, Workload& workload, Axis steps, size_t offset);

  // Adds a tensor whose axes have no names, but for the step axis.
  absl::StatusOr<TensorId> Declare(Tensor tensor, std::vector<Axis> axes, size_t offset);

  // Returns whether a tensor is declared, and not yet defined.
  bool Awaits(TensorId id) const { return awaited_.contains(id); }

  // Makes a stage a member if it reads one or is `declared`. Its name is at `offset`.
  absl::Status Admit(Tensor& tensor, bool declared, const ReadSites& reads, size_t offset) const;

  // Adds a stage to the workload, in the place of its declaration if it has one.
  absl::Status Define(Tensor tensor, std::optional<TensorId> declared, size_t offset);

  bool is_complete() const { return awaited_.empty(); }

  // Puts the members in the order of their definitions, after the other stages between them. This
  // changes their ids.
  void Close(Scope& scope) &&;

  // Returns the error for something at `offset` that cannot be done before the recurrence ends.
  absl::Status RefuseWithin(const std::string& what, size_t offset) const;

  // Returns the error for a source that ends too soon.
  absl::Status RefuseUnfinished() const;

 private:
  bool IsMember(TensorId id) const { return id >= first_ && workload_.tensors[id].stage->step; }
  std::string StepsText() const;

  Source source_;
  Workload& workload_;
  Axis steps_;
  size_t offset_;
  TensorId first_;
  std::map<TensorId, size_t> awaited_;  // This has the offset of each declaration.
  std::vector<TensorId> defined_;
};

}  // namespace hone
