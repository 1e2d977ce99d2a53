#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/index/index.h"
#include "common/workload/workload.h"

namespace hone::rewrite {

// Makes a variant, in which one stage is computed from new stages that come just before it.
class Splice {
 public:
  Splice(Workload workload, TensorId stage);

  // Adds a stage whose first `rank` axes are its own, and returns its id. It is named after the
  // rewritten stage, as `Y_suffix`, and has the type of its body. It reduces any further axes by
  // `op`.
  TensorId Add(const std::string& suffix, std::vector<Axis> axes, int rank, Expr body,
               Op op = Op::kAdd);

  // The stages that are added between these two calls are one recurrence. Each has the steps as its
  // first axis.
  void BeginRecurrence() { first_member_ = next(); }
  void EndRecurrence();

  // Returns the id that the next stage will get.
  TensorId next() const { return static_cast<TensorId>(workload_.tensors.size()); }

  // Returns a read of a stage that was added, or of one that comes before those.
  Expr Read(TensorId id, std::span<const Index> position) const;

  // Returns the variant, in which the rewritten stage has this definition.
  Workload Finish(Stage stage) &&;

  // The same, where each element of the stage is the one of `source` at this position.
  Workload FinishAsCopy(TensorId source, std::span<const Index> position) &&;

 private:
  Workload workload_;          // This has the tensors before the rewritten one, and the new ones.
  std::vector<Tensor> later_;  // These are the rewritten one and those after it.
  TensorId stage_;
  TensorId first_member_ = 0;
};

// Returns the test that all the conditions hold.
Expr AllOf(std::span<const Condition> conditions);

// Returns `value` where all the conditions hold, and zero elsewhere.
Expr ZeroUnless(std::span<const Condition> conditions, const Expr& value);

}  // namespace hone::rewrite
