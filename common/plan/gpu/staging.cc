#include "common/plan/gpu/staging.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <ranges>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/plan/core/loops.h"
#include "common/plan/gpu/grid.h"

namespace hone {
namespace {

constexpr int64_t kThreadsOfOwnLaunch = 256;
// A thread's copy is fully unrolled up to this many vectors, and is a loop beyond that.
constexpr int64_t kMostVectorsInRegisters = 32;
constexpr int64_t kVectorsInFlight = 4;
constexpr int kLeastAsynchronousBytes = 4;

// Records in `digits` each loop's value as a mixed-radix digit of `number`, the last loop fastest.
void CountThrough(std::span<const Var> loops, Index number, const Plan& plan,
                  std::map<Var, Index>& digits) {
  for (const Var var : std::views::reverse(loops)) {
    digits[var] = var == loops[0] ? number : FloorMod(number, plan.loops[var].extent);
    number = FloorDiv(number, plan.loops[var].extent);
  }
}

auto Replacer(const std::map<Var, Index>& digits) {
  return [&digits](Var var) {
    const auto found = digits.find(var);
    return found == digits.end() ? std::nullopt : std::optional(found->second);
  };
}

// Returns a value that equals `value` where the domain holds, and 0 elsewhere.
Value ZeroFilled(const Value& value, const std::vector<Condition>& domain) {
  if (domain.empty()) return value;
  const Value guarded = Rewrite({&value, 1}, [&](ValueNode node) {
    if (node.kind == ValueNode::Kind::kLoad) {
      node.conditions.insert(node.conditions.end(), domain.begin(), domain.end());
    }
    return MakeValue(std::move(node));
  })[0];
  return MakeOperation(Op::kSelect, {MakeTest(domain), guarded, MakeConstant(value->type, 0)});
}

}  // namespace

GpuCopy::GpuCopy(Copy copy, const CopyReader& reader, const Gpu& gpu, Plan& plan)
    : copy_(std::move(copy)),
      plan_(plan),
      threads_(reader.threads),
      asynchronous_(reader.ahead > 0 && gpu.CopiesAsynchronously()) {
  copy_.value = ZeroFilled(copy_.value, copy_.domain);
  size_t most = 0;
  Visit({&copy_.value, 1}, [&](const ValueNode& node) {
    if (node.kind != ValueNode::Kind::kLoad || node.index.Vars().size() < most) return;
    source_ = &node;
    most = node.index.Vars().size();
  });
  FindRuns(reader);
  elements_ = DenseSize(plan_, copy_.loops);
  if (threads_ > 0 && runs_.size() > 1) AvoidBankConflicts(reader.by_instruction);
}

void GpuCopy::FindRuns(const CopyReader& reader) {
  // This maps each axis to the position of its innermost loop in the reader.
  std::map<Var, size_t> innermost;
  for (size_t i = 0; i < reader.loops.size(); ++i) innermost[plan_.loops[reader.loops[i]].axis] = i;
  const std::span<const Var> outer = reader.loops.first(reader.outer);
  std::ranges::stable_sort(copy_.loops, {}, [&](Var var) {
    return std::ranges::count(outer, var) > 0
               ? std::pair<size_t, Var>()
               : std::pair(innermost[plan_.loops[var].axis] + 1, var);
  });
  for (const Var var : copy_.loops) {
    if (runs_.empty() || plan_.loops[runs_.back().loops[0]].axis != plan_.loops[var].axis) {
      runs_.emplace_back();
    }
    Run& run = runs_.back();
    run.loops.push_back(var);
    run.extent *= plan_.loops[var].extent;
    if (source_ == nullptr) continue;
    // The stride is measured over the loop's first step, which also works inside the divisions of a
    // fused axis.
    const int64_t step = source_->index.Evaluate([&](Var other) { return other == var; }) -
                         source_->index.Evaluate([](Var) { return 0; });
    run.source_stride = step == 0 ? Range::kUnbounded : std::abs(step);
  }
}

// Pads or swizzles the rows. Where neighbouring threads go down a column, its rows must start in
// different banks. Padding costs memory, while a swizzle costs registers for addresses. A matrix
// instruction needs few addresses, so it gets the swizzle.
void GpuCopy::AvoidBankConflicts(bool by_instruction) {
  Run& row = runs_.back();
  const int size = SizeOf(copy_.value->type);
  const int64_t bytes = row.extent * size;
  const bool down_columns =
      by_instruction || std::any_of(runs_.begin(), runs_.end() - 1, [&](const Run& run) {
        return run.source_stride < row.source_stride ||
               std::ranges::any_of(
                   run.loops, [&](Var var) { return plan_.loops[var].kind == LoopKind::kThread; });
      });
  if (!down_columns || bytes % (int64_t{2} * kWidestAccessBytes) != 0) return;
  if (by_instruction && std::has_single_bit<uint64_t>(bytes)) {
    swizzled_row_bytes_ = static_cast<int>(bytes);
    return;
  }
  row.padding = kWidestAccessBytes / size;
  elements_ =
      elements_ / static_cast<double>(row.extent) * static_cast<double>(row.extent + row.padding);
}

Index GpuCopy::Offset() const {
  Index offset;
  for (const Run& run : runs_) {
    offset = offset * (run.extent + run.padding) + DenseOffset(plan_, run.loops);
  }
  return offset;
}

// Returns how many elements one thread copies at a time.
int GpuCopy::Width(const Run& innermost, bool transposes) const {
  // Single words can be copied asynchronously to any place, where a vector would need registers.
  if (source_ == nullptr || (transposes && asynchronous_ && source_ == copy_.value.get() &&
                             SizeOf(source_->type) >= kLeastAsynchronousBytes)) {
    return 1;
  }
  const auto element = static_cast<Var>(plan_.loops.size());
  std::map<Var, Index> digits;
  CountThrough(innermost.loops, Index::Of(element), plan_, digits);
  ValueNode load = *source_;
  Substitute(load, Replacer(digits));
  Facts facts = plan_.FactsOf(source_->index.Vars());
  facts.SetRange(element, {0, innermost.extent - 1});
  return VectorWidth(load.index, load.conditions, element, kWidestAccessBytes / SizeOf(load.type),
                     std::move(facts));
}

Nest GpuCopy::MakeNest(const Address& start) const {
  std::vector<Run> runs = runs_;
  std::ranges::stable_sort(runs, std::greater(), &Run::source_stride);
  int64_t total = 1;
  for (const Run& run : runs) total *= run.extent;
  const int64_t width =
      runs.empty() ? 1 : Width(runs.back(), runs.back().loops != runs_.back().loops);

  const int64_t together = width * (threads_ > 0 ? threads_ : kThreadsOfOwnLaunch);
  std::vector<Step> steps = {{.verb = Verb::kSplit, .loops = {{}}, .numbers = {together, width}},
                             {.verb = Verb::kThreads, .loops = {{.part = 1}}},
                             {.verb = Verb::kRegisters, .loops = {{.part = 2}}},
                             {.verb = Verb::kBlocks, .loops = {{.part = 0}}}};
  if (threads_ > 0) {
    const bool few = CeilDiv(total, together) <= kMostVectorsInRegisters;
    steps.back().verb = few ? Verb::kRegisters : Verb::kUnroll;
    if (!few) steps.back().numbers = {kVectorsInFlight};
  }
  const LoopNest loops =
      *BuildLoops({.name = copy_.name, .axes = {{"n", total}}, .rank = 1}, steps, plan_);

  // The loops are replaced in two steps, first by digits of one variable for each run and then by
  // positions, because the digits of a single variable are sure to simplify back into it.
  std::map<Var, Index> digits;
  std::map<Var, Index> positions;
  Index number = loops.axes[0];
  for (const Run& run : std::views::reverse(runs)) {
    CountThrough(run.loops, Index::Of(run.loops[0]), plan_, digits);
    positions[run.loops[0]] = &run == runs.data() ? number : FloorMod(number, run.extent);
    number = FloorDiv(number, run.extent);
  }
  const Value value = Rewrite({&copy_.value, 1}, [&](ValueNode node) {
    Substitute(node, Replacer(digits));
    Substitute(node, Replacer(positions));
    return MakeValue(std::move(node));
  })[0];
  const Index offset = Offset().Substitute(Replacer(digits)).Substitute(Replacer(positions));
  return {.name = copy_.name,
          .loops = loops.loops,
          .domain = loops.tails,
          .stores = {{{start.buffer, start.offset + offset}, value}}};
}

}  // namespace hone
