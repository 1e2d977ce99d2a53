#include "common/plan/core/copy.h"

#include <algorithm>
#include <utility>

namespace hone {
namespace {

bool Contains(std::span<const Var> vars, Var var) {
  return std::ranges::find(vars, var) != vars.end();
}

}  // namespace

// A loop that the value does not use is left out, and the domain is taken at its first iteration.
// That is exact where conditions only bound the loop from above; under any other condition the loop
// stays in the copy.
Copy CopyFor(std::string name, const Value& value, std::span<const Var> inner,
             std::span<const Condition> domain) {
  std::vector<Var> used = VarsOf(value);
  const auto matters = [&](const Condition& condition) {
    return std::ranges::any_of(used, [&](Var var) { return condition.slack.Uses(var); });
  };
  for (size_t known = 0; std::exchange(known, used.size()) != used.size();) {
    for (const Condition& condition : domain) {
      if (!matters(condition)) continue;
      for (const Var var : inner) {
        if (condition.slack.Stride(var).value_or(1) > 0 && !Contains(used, var))
          used.push_back(var);
      }
    }
  }
  Copy copy{.name = std::move(name), .value = value};
  for (const Var var : inner) {
    if (Contains(used, var)) copy.loops.push_back(var);
  }
  for (const Condition& condition : domain) {
    if (!matters(condition)) continue;
    copy.domain.push_back({condition.slack.Substitute([&](Var var) {
      return Contains(inner, var) && !Contains(used, var) ? std::optional<Index>(0) : std::nullopt;
    })});
  }
  return copy;
}

Index DenseOffset(const Plan& plan, std::span<const Var> loops) {
  Index offset;
  for (const Var var : loops) offset = offset * plan.loops[var].extent + Index::Of(var);
  return offset;
}

double DenseSize(const Plan& plan, std::span<const Var> loops) {
  double size = 1;
  for (const Var var : loops) size *= static_cast<double>(plan.loops[var].extent);
  return size;
}

}  // namespace hone
