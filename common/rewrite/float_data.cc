#include "common/rewrite/float_data.h"

#include <algorithm>

#include "common/workload/dependence.h"

namespace hone::rewrite {

std::vector<bool> ReadsFloatData(const Workload& workload) {
  std::vector<bool> reads;
  // A float that is fed back is taken for data.
  const auto is_data = [&](TensorId id) {
    return id < std::ssize(reads) ? reads[id] : IsFloat(workload.tensors[id].type);
  };
  for (const Tensor& tensor : workload.tensors) {
    reads.push_back(IsFloat(tensor.type) &&
                    (!tensor.stage || std::ranges::any_of(SourcesOf(*tensor.stage), is_data)));
  }
  return reads;
}

}  // namespace hone::rewrite
