#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "common/workload/scalar.h"
#include "common/workload/workload.h"

namespace hone {

// How far two right results are taken to differ without asking: `absolute` plus `relative` times
// the value. `scale` is a typical magnitude, against which larger differences are ranked.
struct Closeness {
  double absolute = 0;
  double relative = 0;
  double scale = 1;
};

// Consecutive elements that are not close to the baseline's. Either side may be the wrong one.
struct Dispute {
  int64_t first;
  int64_t count;
  double severity;
};

// What the baseline left in one output, to compare other kernels' whole output with at the speed of
// memory. A huge output is not held a second time: it is kept as a hash and a weighted sum for each
// slab of elements, and a dispute is then a slab.
class Expectation {
 public:
  static constexpr int64_t kMostBytesToCopy = int64_t{128} << 20;
  static constexpr size_t kMostDisputes = 256;

  static std::unique_ptr<Expectation> Of(const Tensor& tensor, const void* data,
                                         Closeness closeness,
                                         int64_t most_bytes_to_copy = kMostBytesToCopy);
  static int64_t BytesFor(const Tensor& tensor);

  virtual ~Expectation() = default;

  // The worst kMostDisputes disagreements of `data` with the baseline, the worst first.
  virtual std::vector<Dispute> Compare(const void* data) const = 0;

  // The baseline's value, where it is kept.
  virtual std::optional<Scalar> At(int64_t element) const = 0;
};

}  // namespace hone
