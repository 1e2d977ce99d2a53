#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/target/bf16.h"
#include "common/workload/scalar.h"
#include "common/workload/workload.h"

namespace hone {

// What one element should be, and everything that a correct kernel may give in its place.
struct Reference {
  // For a float tensor, `value`, `low` and `high` are f64. For an integer tensor they have its
  // type, and differ only where the element depends on a float that lies near the boundary of a
  // rounding or a comparison.
  //
  // `value` is computed in f64, and rounded wherever the workload rounds to f16 or bf16.
  Scalar value;
  // A correct kernel may give any number from `low` to `high`, infinities included.
  Scalar low;
  Scalar high;
  // If this is set, a correct kernel may also give NaN. Where only NaN is correct, low > high.
  bool may_be_nan = false;

  // Returns whether a correct kernel may give `actual`, a value of the tensor's type.
  bool Admits(const Scalar& actual) const;

  // Returns how far the bounds reach from `value`. That is 0 where only one result is correct, and
  // infinite where correct kernels may disagree on whether the result is finite.
  double Tolerance() const;

  // Returns text such as "1.5 (from 1.4999999 to 1.5000001)".
  std::string ToString() const;
};

enum class Subnormals : uint8_t {
  kKept,
  // A kernel may use bf16 instructions, which take a subnormal number for zero in three places: in
  // a conversion to bf16, in a factor of a sum of products of two bf16 values, and in a partial
  // result of such a sum.
  kFlushedByBf16,
};

inline Subnormals SubnormalsOf(const Target& target) {
  return UsesBf16Instructions(target) ? Subnormals::kFlushedByBf16 : Subnormals::kKept;
}

// Computes single elements of a workload's tensors on demand, and remembers the elements that it
// needed on the way, so time and memory follow what is asked for and not the tensors' sizes.
//
// The bounds cover all that a schedule may do: sums in any order, a sum's fused multiply-adds,
// and functions that are off by a few units in the last place.
// They have no width where all of that is exact, as in a sum of small whole numbers.
//
// A workload with sizes must first be taken to one point, by AtPoint.
//
// One thread at a time may use an interpreter; several interpreters may share their data.
class Interpreter {
 public:
  // `data[id]` points to the elements of each input and const, in the tensor's own type; entries
  // for other tensors are ignored and may be missing. The workload and the data must outlive the
  // interpreter, and the data must not change.
  Interpreter(const Workload& workload, std::vector<const void*> data,
              Subnormals subnormals = Subnormals::kKept);
  ~Interpreter();

  // Returns the reference for the element at a row-major position of any tensor.
  Reference At(TensorId tensor, int64_t element);

  // Does the same, unless that takes more than `work`.
  std::optional<Reference> AtWithin(TensorId tensor, int64_t element, int64_t work);

  // Returns how many terms and elements have been evaluated so far. This measures the time spent in
  // a way that does not depend on the machine.
  int64_t work() const;

  // Makes At give up once work() has passed `limit`. Its results are then meaningless, and
  // gave_up() returns true.
  void LimitWork(int64_t limit);
  bool gave_up() const;

  // The elements of recurrences, the keys of sorts and the terms of scatters are taken one by one,
  // and each costs about a hundred times as much as a plain term. These count and limit those.
  int64_t slow_work() const;
  void LimitSlowWork(int64_t limit);

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace hone
