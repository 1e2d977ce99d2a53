#include "common/workload/index_ranges.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "common/workload/scalar.h"

namespace hone {
namespace {

constexpr int64_t kNoAxis = std::numeric_limits<int64_t>::max();

// Lowers `shortest` for each tensor that `node` uses as an index. The value of `node` itself
// indexes an axis of `extent`, unless that is kNoAxis.
void FindUses(const Workload& workload, const ExprNode& node, int64_t extent,
              std::vector<int64_t>& shortest) {
  if (!IsInteger(node.type)) extent = kNoAxis;
  const bool read = node.kind == ExprNode::Kind::kRead;
  if (read) shortest[node.id] = std::min(shortest[node.id], extent);
  for (size_t i = 0; i < node.operands.size(); ++i) {
    FindUses(workload, *node.operands[i], read ? workload.tensors[node.id].shape[i] : extent,
             shortest);
  }
}

}  // namespace

void ImplyIndexRanges(Workload& workload) {
  std::vector<int64_t> shortest(workload.tensors.size(), kNoAxis);
  for (size_t id = workload.tensors.size(); id-- > 0;) {
    Tensor& tensor = workload.tensors[id];
    if (tensor.stage) {
      FindUses(workload, *tensor.stage->body, tensor.stage->reduction ? kNoAxis : shortest[id],
               shortest);
    } else if (!tensor.range && shortest[id] != kNoAxis) {
      const int64_t last = std::min(shortest[id] - 1, HighestInteger(tensor.type));
      tensor.range = {0, static_cast<double>(last)};
    }
  }
}

}  // namespace hone
