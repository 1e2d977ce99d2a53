#include "common/plan/cpu/prefetch.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/plan/core/copy.h"
#include "common/plan/core/illegal.h"

namespace hone {
namespace {

constexpr int64_t kCacheLineBytes = 64;
constexpr size_t kMaxLines = 64;
constexpr int64_t kMaxDistance = 1 << 12;

// Returns one offset in each cache line that the `inner` loops touch. If there are more than
// kMaxLines lines, the list is incomplete, but is still longer than kMaxLines.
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

// Returns the position of the innermost loop from `depth` on that runs as a loop, or `depth - 1`.
int InnermostRolled(std::span<const Var> loops, int depth, const Plan& plan) {
  int position = static_cast<int>(loops.size()) - 1;
  for (; position >= depth; --position) {
    const Loop& loop = plan.loops[loops[position]];
    if (loop.kind == LoopKind::kSerial && loop.extent > 1) break;
  }
  return position;
}

// Returns the cache lines that one iteration of the loop at `site` prefetches from the block
// `distance` blocks ahead. The present block is what the loops from `depth` on read, again in each
// iteration of the loops just outside them. The next one is divided evenly among all that work, so
// that it arrives at a steady rate. The result is empty unless the block is dense.
std::vector<Index> ShareOfBlock(const Index& offset, int64_t distance, int64_t line_elements,
                                std::span<const Var> loops, int depth, int site, const Plan& plan) {
  std::vector<Var> block;
  std::ranges::copy_if(loops.subspan(depth), std::back_inserter(block),
                       [&](Var var) { return offset.Uses(var); });
  const Index start = offset - DenseOffset(plan, block);
  if (std::ranges::any_of(block, [&](Var var) { return start.Uses(var); })) return {};
  int first = depth;
  while (first > 0 && !offset.Uses(loops[first - 1]) &&
         !plan.loops[loops[first - 1]].IsConcurrent()) {
    --first;
  }
  const std::span<const Var> turns = loops.subspan(first, site + 1 - first);
  const auto size = static_cast<int64_t>(DenseSize(plan, block));
  const int64_t share = std::min<int64_t>(
      CeilDiv(size, static_cast<int64_t>(DenseSize(plan, turns))), kMaxLines * line_elements);
  std::vector<Index> lines;
  for (int64_t element = 0; element < share; element += line_elements) {
    lines.push_back(start + distance * size + DenseOffset(plan, turns) * share + element);
  }
  return lines;
}

}  // namespace

absl::Status AddPrefetches(const Step& step, const Value& value, std::span<const Var> loops,
                           int depth, Plan& plan) {
  const int64_t distance = step.numbers[0];
  if (distance > kMaxDistance) {
    return Illegal(step, "a prefetch can run at most %d iterations ahead", kMaxDistance);
  }
  std::vector<const ValueNode*> loads;
  Visit({&value, 1}, [&](const ValueNode& node) {
    if (node.kind == ValueNode::Kind::kLoad) loads.push_back(&node);
  });
  const Var var = loops[depth - 1];
  const Loop& loop = plan.loops[var];
  for (const ValueNode* load : loads) {
    if (!load->operands.empty()) {
      return Illegal(step, "only a read with plain indices of axes can be prefetched");
    }
    const int64_t line_elements = kCacheLineBytes / SizeOf(load->type);
    const std::span<const Var> inner = loops.subspan(depth);
    const bool repeats = !load->index.Uses(var);
    const int site = repeats ? InnermostRolled(loops, depth, plan) : depth - 1;
    const std::vector<Index> lines =
        repeats ? ShareOfBlock(load->index, distance, line_elements, loops, depth, site, plan)
                : Lines(load->index.Substitute(var, Index::Of(var) + distance), line_elements,
                        inner, plan);
    if (lines.empty()) {
      return Illegal(step,
                     "each iteration of '%s' reads the same elements, and only a packed block "
                     "can be prefetched there",
                     loop.name);
    }
    if (lines.size() > kMaxLines) {
      return Illegal(step,
                     "an iteration of '%s' reads more than %d cache lines of that; prefetch at "
                     "a loop further in",
                     loop.name, kMaxLines);
    }
    for (const Index& line : lines) {
      plan.loops[loops[site]].prefetches.push_back({{load->id, line}, repeats});
    }
  }
  return absl::OkStatus();
}

}  // namespace hone
