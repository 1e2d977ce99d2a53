#include "coordinator/space/core/partial_sums.h"

#include <algorithm>
#include <optional>
#include <span>

#include "common/value/inliner.h"
#include "common/workload/dependence.h"
#include "common/workload/nodes.h"
#include "common/workload/sparse.h"

namespace hone::space {
namespace {

constexpr double kLongestRun = 128;

bool IsPlainSum(const Tensor& tensor) {
  return tensor.stage && tensor.stage->reduction == Op::kAdd && !tensor.stage->step;
}

// Returns the reader's axis for each index of its one read of `parts`, if the read takes each
// element once and changes with all of those axes.
std::optional<std::vector<int>> FollowedAxes(const Stage& reader, TensorId id,
                                             const Tensor& parts) {
  const std::vector<std::vector<Expr>> reads = DistinctReads(reader, id);
  if (reads.size() != 1 || std::ssize(reader.axes) != parts.rank()) return std::nullopt;
  std::vector<int> axes;
  for (const Expr& index : reads[0][0]->operands) {
    if (index->kind != ExprNode::Kind::kAxis || std::ranges::count(axes, index->id) > 0 ||
        reader.axes[index->id].Length() != parts.Length(static_cast<int>(axes.size()))) {
      return std::nullopt;
    }
    axes.push_back(index->id);
  }
  return axes;
}

}  // namespace

std::vector<PartialSums> FindPartialSums(const Workload& workload) {
  std::vector<std::vector<TensorId>> readers(workload.tensors.size());
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    const std::optional<Stage>& stage = workload.tensors[id].stage;
    for (const TensorId source : stage ? SourcesOf(*stage) : std::vector<TensorId>()) {
      readers[source].push_back(id);
    }
  }
  const std::vector<bool> constant = ConstantTensors(workload);
  std::vector<PartialSums> found;
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    const Tensor& parts = workload.tensors[id];
    if (!IsPlainSum(parts) || parts.role == Role::kOutput || constant[id] ||
        readers[id].size() != 1 || !parts.stage->body->Is(Op::kMul) ||
        CountTerms(parts) > kLongestRun * static_cast<double>(parts.elements())) {
      continue;
    }
    const Tensor& total = workload.tensors[readers[id][0]];
    const auto taken = [&](const PartialSums& other) { return other.total == id; };
    if (!IsPlainSum(total) || total.rank() == 0 || std::ranges::any_of(found, taken)) continue;
    if (std::optional<std::vector<int>> axes = FollowedAxes(*total.stage, id, parts)) {
      found.push_back({id, readers[id][0], *std::move(axes)});
    }
  }
  return found;
}

}  // namespace hone::space
