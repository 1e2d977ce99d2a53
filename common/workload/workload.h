#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/index/index.h"
#include "common/workload/expr.h"
#include "common/workload/type.h"

namespace hone {

// A tensor's id is its position in Workload::tensors.
using TensorId = int;

enum class Role : uint8_t { kInput, kConst, kIntermediate, kOutput };

// A size is a whole number that each call chooses from a range, ends included.
struct Size {
  std::string name;
  int64_t low = 0;
  int64_t high = 0;
  std::vector<int64_t> typical;  // Tuning favours these values. They are no part of the structure.
  // If this is set, data decides the size and the caller does not: it is the value of this i64
  // scalar intermediate, held within the range. Only later stages use it. See decided_sizes.h.
  std::optional<TensorId> decided_by;
  // If this is set, it is the length of the states, which a library's handle gives. See state.h.
  bool is_state_length = false;
};

struct Axis {
  std::string name;
  int64_t extent;  // If the axis has a `length`, this is at least the greatest that it can be.
  std::optional<Index> length;  // This is the extent in a call, if that depends on sizes.

  // Returns an axis of this length, which must use no variable.
  static Axis Of(std::string name, const Index& length);
  Index Length() const { return length.value_or(extent); }
};

// Makes a stage a member of a recurrence, which recurrence.h describes.
struct StepAxis {
  int recurrence;  // The members of one recurrence share this number, and no other stage has it.
  int axis;        // This one of the tensor's own axes counts the steps.
};

// A stage is the definition of a computed tensor.
struct Stage {
  std::vector<Axis> axes;       // The tensor's own axes come first, and then the reduced ones.
  std::optional<Op> reduction;  // It is kAdd, kMul, kMax or kMin, or kLess for an `argsort`.
  // This computes an element, or one term of its reduction. Its type is ComputeType of the
  // tensor's, except in an `argsort`.
  Expr body;
  std::optional<StepAxis> step;

  // An `argsort` is an i32 tensor with one reduced axis. Its own last axis counts through the
  // positions on the reduced one, in the order of their terms: the least first, NaNs last, and
  // equal ones as they stand. The body does not use that last axis, which is no longer than the
  // reduced one.
  bool sorts() const { return reduction == Op::kLess; }
};

// Tuning draws a tensor's data from this range, ends included.
struct DataRange {
  double low;
  double high;
};

struct Tensor {
  std::string name;
  Role role;
  Type type;
  std::vector<int64_t> shape;
  std::optional<DataRange> range;  // It is stated, or implied by use as an index.
  std::optional<Stage> stage;      // Intermediates and outputs have one.

  // If the shape depends on sizes, this has each axis's Length, and `shape` has its extent.
  std::vector<Index> lengths;
  bool in_place = false;  // It is an `inout`: an output whose old contents the kernel reads.
  bool is_state = false;  // It is a `state`: an input that a library's handle gives.
  // It is an `input cold`, which `--cache model` flushes from the caches as it does constants.
  bool is_cold = false;

  // Only a user's own kernel has such outputs.
  bool lacks_formula() const { return role == Role::kOutput && !stage; }
  // Returns whether the caller gives its contents.
  bool is_given() const { return role == Role::kInput || role == Role::kConst || in_place; }

  Index Length(int axis) const { return lengths.empty() ? shape[axis] : lengths[axis]; }
  std::vector<Axis> Axes() const;  // They have no names, and none is reduced.
  void SetShape(std::span<const Axis> axes);

  int rank() const { return static_cast<int>(shape.size()); }
  // These two hold for the greatest sizes.
  int64_t elements() const;
  int64_t bytes() const;
};

struct Param {
  std::string name;
  std::string value;  // It is spelled as in the language.
};

// Says how a call extends a state, as in `whole = append(state, rows)`. See state.h.
struct Append {
  TensorId state;
  TensorId rows;   // This intermediate has a part in no other Append.
  TensorId whole;  // This intermediate's stage reads the state's rows, and then the new ones.
};

struct UserKernel;

// A workload has passed all checks, so every read is in range wherever its guards hold.
struct Workload {
  // Inputs and constants come first, and then the stages, each in the order written. A stage reads
  // only earlier tensors, unless it is a member of a recurrence.
  std::vector<Tensor> tensors;
  std::vector<Param> params;  // They have their final values, and are no part of the structure.
  std::vector<Size> sizes;
  std::vector<Append> appends;  // There is one for each state.
  // If this is set, kernels are compiled from the user's own source, and the stages only say what
  // they should compute.
  std::shared_ptr<const UserKernel> user_kernel;

  std::vector<TensorId> WithRole(Role role) const;
};

// Returns the workload with names made from positions (tensors T0, T1; axes a, b) and no `params`.
// Workloads with one key give equal results. A user's kernel keeps its names, as its key does.
Workload WithCanonicalNames(const Workload& workload);

// Returns a hash of the structure, in hexadecimal. It is the same in every release.
std::string WorkloadKey(const Workload& workload);

// Returns the number of arithmetic operations in one call, at the main point of any sizes. A
// multiply-add counts as two.
double CountOperations(const Workload& workload);

// Returns that number at the greatest sizes, plus the operations of the stages that are constant or
// that no output needs.
double CountAllOperations(const Workload& workload);

}  // namespace hone
