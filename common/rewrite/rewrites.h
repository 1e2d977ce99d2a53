#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

// A rewrite turns a workload into a variant: a workload that is equal to it in exact arithmetic,
// and that has other stages. To add one, write a function that applies it and one that offers it,
// and give them a row in rewrites.cc.

namespace hone {

// One use of a rewrite, which a schedule writes as `rewrite STAGE as NAME by N, N...`.
struct RewriteStep {
  std::string name;
  TensorId stage = 0;  // This is a stage of the variant that the earlier steps have made.
  std::vector<int64_t> numbers;

  friend bool operator==(const RewriteStep&, const RewriteStep&) = default;
};
using Rewrites = std::vector<RewriteStep>;

std::vector<std::string> RewriteNames();

// Returns the variant that the steps make, one after another. It keeps all of the workload's
// tensors, in their order, and has its new stages just before each one that was rewritten. Returns
// InvalidArgument, with the reason, if a step does not fit its stage.
absl::StatusOr<Workload> ApplyRewrites(Workload workload, std::span<const RewriteStep> steps);

// Returns the strictest level of arithmetic that allows all the steps.
Math LevelOf(std::span<const RewriteStep> steps);

// Returns InvalidArgument, naming the flag that it takes, unless the target allows all the steps.
absl::Status CheckLevel(std::span<const RewriteStep> steps, const Target& target);

// Returns the variants that may be faster than the workload on this target, each as its steps. It
// is quick, and empty, for a workload that no rewrite suits.
std::vector<Rewrites> Variants(const Workload& workload, const Target& target);

}  // namespace hone
