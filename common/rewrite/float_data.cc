#include "common/rewrite/float_data.h"

#include <algorithm>

#include "common/workload/dependence.h"

namespace hone::rewrite {

std::vector<bool> ReadsFloatData(const Workload& workload) {
  std::vector<bool> reads;
  for (const Tensor& tensor : workload.tensors) {
    reads.push_back(IsFloat(tensor.type) &&
                    (!tensor.stage || std::ranges::any_of(SourcesOf(*tensor.stage),
                                                          [&](TensorId s) { return reads[s]; })));
  }
  return reads;
}

}  // namespace hone::rewrite
