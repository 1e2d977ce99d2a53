#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/workload/expr.h"
#include "common/workload/type.h"

namespace hone {

// A position in Workload::tensors.
using TensorId = int;

enum class Role : uint8_t { kInput, kConst, kIntermediate, kOutput };

struct Axis {
  std::string name;
  int64_t extent;
};

// How a computed tensor is defined.
struct Stage {
  std::vector<Axis> axes;       // The tensor's own axes, then the reduced ones.
  std::optional<Op> reduction;  // kAdd, kMax or kMin.
  // An element, or one term of its reduction. Its type is ComputeType of the tensor's.
  Expr body;
};

// The values that tuning draws a tensor's data from, ends included.
struct DataRange {
  double low;
  double high;
};

struct Tensor {
  std::string name;
  Role role;
  Type type;
  std::vector<int64_t> shape;
  std::optional<DataRange> range;  // Stated, or implied by use as an index.
  std::optional<Stage> stage;      // Present for kIntermediate and kOutput.

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const;
  int64_t bytes() const;
};

struct Param {
  std::string name;
  std::string value;  // As the language would spell it.
};

// A checked workload. Every read is in range wherever its guards hold.
struct Workload {
  // Inputs and constants in the order written, then the stages in the order written.
  std::vector<Tensor> tensors;
  std::vector<Param> params;  // With their final values. No part of the structure.

  std::vector<TensorId> WithRole(Role role) const;
};

// The same workload with names made from positions (tensors T0, T1; axes a, b) and no `params`.
// Workloads with one key give equal results.
Workload WithCanonicalNames(const Workload& workload);

// A hash of the structure, in hexadecimal; the same in every release.
std::string WorkloadKey(const Workload& workload);

// The arithmetic operations of one call, a multiply-add counting two.
double CountOperations(const Workload& workload);

// Those, and the operations of the stages that are constant or that no output needs.
double CountAllOperations(const Workload& workload);

}  // namespace hone
