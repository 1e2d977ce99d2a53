#include "common/plan/prefetch.h"

#include <algorithm>
#include <vector>

#include "common/plan/illegal.h"

namespace hone {
namespace {

constexpr int64_t kCacheLineBytes = 64;
constexpr size_t kMaxLines = 64;
constexpr int64_t kMaxDistance = 1 << 12;

// An offset in each cache line that the `inner` loops touch, or more than kMaxLines of them.
std::vector<Index> Lines(const Index& offset, int64_t line_elements, std::span<const Var> inner,
                         const Plan& plan) {
  std::vector<Index> lines = {offset};
  for (const Var var : inner) {
    if (!offset.Uses(var)) continue;
    const int64_t stride = std::abs(offset.Stride(var).value_or(line_elements));
    const int64_t step = std::max<int64_t>(1, line_elements / stride);
    std::vector<Index> more;
    for (const Index& line : lines) {
      for (int64_t at = 0; at < plan.loops[var].extent && more.size() <= kMaxLines; at += step) {
        more.push_back(line.Substitute(var, at));
      }
    }
    lines = std::move(more);
  }
  std::vector<Index> distinct;
  for (const Index& line : lines) {
    const auto covers = [&](const Index& other) {
      return std::abs((line - other).AsConstant().value_or(line_elements)) < line_elements;
    };
    if (lines.size() > kMaxLines || std::ranges::none_of(distinct, covers))
      distinct.push_back(line);
  }
  return distinct;
}

}  // namespace

absl::Status AddPrefetches(const Step& step, const Value& value, Var loop,
                           std::span<const Var> inner, Plan& plan) {
  if (step.numbers[0] > kMaxDistance) {
    return Illegal(step, "a prefetch can run at most %d iterations ahead", kMaxDistance);
  }
  std::vector<Address> addresses;
  bool gathers = false;
  Visit({&value, 1}, [&](const ValueNode& node) {
    if (node.kind != ValueNode::Kind::kLoad) return;
    gathers |= !node.operands.empty();
    const Index ahead = node.index.Substitute(loop, Index::Of(loop) + step.numbers[0]);
    for (Index& line : Lines(ahead, kCacheLineBytes / SizeOf(node.type), inner, plan)) {
      addresses.push_back({node.id, std::move(line)});
    }
  });
  if (gathers) return Illegal(step, "only a read with plain indices of axes can be prefetched");
  if (addresses.size() > kMaxLines) {
    return Illegal(step,
                   "an iteration of '%s' reads more than %d cache lines of that; prefetch at "
                   "a loop further in",
                   plan.loops[loop].name, kMaxLines);
  }
  std::vector<Address>& prefetches = plan.loops[loop].prefetches;
  prefetches.insert(prefetches.end(), addresses.begin(), addresses.end());
  return absl::OkStatus();
}

}  // namespace hone
