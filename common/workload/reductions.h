#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/workload/workload.h"

// The language has more reductions than a Stage has. The others are short for a few stages.
namespace hone {

struct ReductionForm {
  enum class Kind : uint8_t {
    kPlain,     // The stage is as it is written.
    kPosition,  // It gives the position of the first term that equals the plain reduction.
    kRunning,   // It reduces the terms up to each position on one of the tensor's own axes.
    kSorted,    // It gives the terms at the positions that an `argsort` gives.
  };

  std::string_view name;
  Op op;
  Kind kind = Kind::kPlain;
};

std::span<const ReductionForm> ReductionForms();

// Returns the name of a Stage's reduction, such as "sum".
std::string_view ReductionName(Op op);

// Returns the stages that a definition is short for, to be numbered from `first` on. The tensor
// itself is the last. It comes with its terms as its body, and with their type. A running reduction
// has no reduced axis, and names its axis as the stage's step. `new_name` makes a name from a stem.
std::vector<Tensor> SpellOutReduction(const ReductionForm& form, Tensor tensor, TensorId first,
                                      absl::FunctionRef<std::string(std::string)> new_name);

}  // namespace hone
