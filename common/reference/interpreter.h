#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/workload/scalar.h"
#include "common/workload/workload.h"

namespace hone {

// What one element should be, and everything that a right kernel may give in its place.
struct Reference {
  // For a float tensor, these three are f64. For an integer tensor they have its type, and differ
  // only where the element depends on a float that lies near a rounding or a comparison.
  Scalar value;  // Computed in f64, and rounded wherever the workload rounds to f16 or bf16.
  Scalar low;    // A right kernel gives a number from `low` to `high`, infinities included,
  Scalar high;
  bool may_be_nan = false;  // or NaN, if this is set. Where only NaN is right, low > high.

  // Whether a right kernel may give `actual`, a value of the tensor's type.
  bool Admits(const Scalar& actual) const;

  // How far the bounds reach from `value`: 0 where one result alone is right, and infinite where
  // right kernels may disagree on whether the result is finite.
  double Tolerance() const;

  std::string ToString() const;  // Such as "1.5 (from 1.4999999 to 1.5000001)".
};

// Computes single elements of a workload's tensors on demand, and remembers the elements that it
// needed on the way, so time and memory follow what is asked for and not the tensors' sizes.
//
// The bounds cover all that a schedule may do: sums in any order, fused multiply-adds, reciprocals,
// and functions that are off by a few units in the last place. They assume IEEE subnormals.
// They have no width where all of that is exact, as in a sum of small whole numbers.
//
// One thread at a time may use an interpreter; several interpreters may share their data.
class Interpreter {
 public:
  // `data[id]` points to the elements of each input and const, in the tensor's own type; entries
  // for other tensors are ignored and may be missing. The workload and the data must outlive the
  // interpreter, and the data must not change.
  Interpreter(const Workload& workload, std::vector<const void*> data);
  ~Interpreter();

  // The element at a row-major position of any tensor.
  Reference At(TensorId tensor, int64_t element);

  // How many terms and elements have been evaluated so far: a measure of time spent that does not
  // depend on the machine.
  int64_t work() const;

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace hone
