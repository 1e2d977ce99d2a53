#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "common/workload/scalar.h"
#include "common/workload/workload.h"

namespace hone {

// Two results that differ by less than `absolute` plus `relative` times the value are taken to
// agree, and the interpreter is not asked. Larger differences are ranked against `scale`, which is
// a typical magnitude.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  double scale = 1;
};

// A mismatch is a run of elements that differ from the baseline's. Either side may be wrong.
struct Mismatch {
  int64_t first;
  int64_t count;
  double severity;
};

// Keeps what the baseline left in one output, so that other kernels' outputs can be compared with
// it at the speed of memory. A huge output is not copied: it is kept as a hash and a weighted sum
// for each slab of 256 elements, and a mismatch is then a whole slab.
class BaselineOutput {
 public:
  static constexpr int64_t kMostBytesToCopy = int64_t{128} << 20;
  static constexpr size_t kMostMismatches = 256;

  static std::unique_ptr<BaselineOutput> Of(const Tensor& tensor, const void* data,
                                            Tolerance tolerance,
                                            int64_t most_bytes_to_copy = kMostBytesToCopy);
  static int64_t BytesFor(const Tensor& tensor);

  virtual ~BaselineOutput() = default;

  // Returns up to kMostMismatches places where `data` differs from the baseline, the worst first.
  virtual std::vector<Mismatch> Compare(const void* data) const = 0;

  // Returns the baseline's value, unless the output was too large to copy.
  virtual std::optional<Scalar> At(int64_t element) const = 0;
};

}  // namespace hone
