#include "common/plan/gpu/box.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <ranges>
#include <utility>

#include "common/plan/core/copy.h"
#include "common/plan/gpu/grid.h"

namespace hone {
namespace {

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

// Returns each loop as a digit of its run's first loop, which stands for the position in the run.
// Loops are replaced by these first and by positions afterwards, because the digits of a single
// variable are sure to simplify back into it.
std::map<Var, Index> DigitsOfRuns(const Box& box, const Plan& plan) {
  std::map<Var, Index> digits;
  for (const Box::Run& run : box.runs()) {
    CountThrough(run.loops, Index::Of(run.loops[0]), plan, digits);
  }
  return digits;
}

}  // namespace

Box::Box(std::span<const Var> loops, const Index* global, const Plan& plan) : plan_(plan) {
  for (const Var var : loops) {
    if (runs_.empty() || plan.loops[runs_.back().loops[0]].axis != plan.loops[var].axis) {
      runs_.emplace_back();
    }
    Run& run = runs_.back();
    run.loops.push_back(var);
    run.extent *= plan.loops[var].extent;
    if (global == nullptr) continue;
    // The stride is measured over the loop's first step, which also works inside the divisions of a
    // fused axis.
    const int64_t step = global->Evaluate([&](Var other) { return other == var; }) -
                         global->Evaluate([](Var) { return 0; });
    run.global_stride = step == 0 ? Range::kUnbounded : std::abs(step);
  }
}

void Box::OrderAsInGlobalMemory() {
  std::ranges::stable_sort(runs_, std::greater(), &Run::global_stride);
}

double Box::Elements() const {
  double elements = 1;
  for (const Run& run : runs_) {
    elements *= DenseSize(plan_, run.loops) +
                (&run == &runs_.back() ? static_cast<double>(layout_.padding) : 0);
  }
  return elements;
}

Index Box::Offset() const {
  Index offset;
  for (const Run& run : runs_) {
    const int64_t length = run.extent + (&run == &runs_.back() ? layout_.padding : 0);
    offset = offset * length + DenseOffset(plan_, run.loops);
  }
  return offset;
}

WarpRequest Box::Request(int width, absl::FunctionRef<int64_t(Var, int)> value) const {
  WarpRequest request{.width = width};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    int64_t dense = 0;
    for (const Run& run : runs_) {
      for (const Var var : run.loops) dense = dense * plan_.loops[var].extent + value(var, lane);
    }
    request.cells[lane] = {dense / runs_.back().extent, dense % runs_.back().extent};
  }
  return request;
}

int Box::VectorAlong(const Run& run, const Index& global, std::span<const Condition> conditions,
                     int most) const {
  const auto element = static_cast<Var>(plan_.loops.size());
  std::map<Var, Index> digits;
  CountThrough(run.loops, Index::Of(element), plan_, digits);
  std::vector<Condition> along;
  for (const Condition& each : conditions)
    along.push_back({each.slack.Substitute(Replacer(digits))});
  Facts facts = plan_.FactsOf(global.Vars());
  facts.SetRange(element, {0, run.extent - 1});
  return VectorWidth(global.Substitute(Replacer(digits)), along, element, most, std::move(facts));
}

const Box::Run& Sweep::Innermost(const Box& box) {
  return *std::ranges::min_element(std::views::reverse(box.runs()), {}, &Box::Run::global_stride);
}

Sweep::Sweep(const Box& box, int width, int64_t piece, const Plan& plan)
    : box_(box), plan_(plan), width_(width) {
  for (const Box::Run& run : std::views::reverse(box.runs())) {
    places_.push_back({&run, run.extent, 1});
  }
  std::ranges::stable_sort(places_, {},
                           [](const Place& place) { return place.run->global_stride; });
  if (piece == 0) return;
  const Place rest{places_[0].run, places_[0].extent / piece, piece};
  places_[0].extent = piece;
  const auto rows = std::ranges::find(places_, &box.runs().back(), &Place::run);
  std::rotate(places_.begin() + 1, rows, rows + 1);
  places_.insert(places_.begin() + 2, rest);
}

int64_t Sweep::Vectors() const {
  int64_t elements = 1;
  for (const Place& place : places_) elements *= place.extent;
  return elements / width_;
}

int64_t Sweep::ValueIn(int thread, Var var) const {
  const Box::Run& run = *std::ranges::find_if(
      box_.runs(), [&](const Box::Run& each) { return std::ranges::count(each.loops, var) > 0; });
  int64_t position = 0;
  for (int64_t number = int64_t{thread} * width_; const Place& place : places_) {
    if (place.run == &run) position += number % place.extent * place.weight;
    number /= place.extent;
  }
  for (const Var inner : std::views::reverse(run.loops)) {
    if (inner == var) break;
    position /= plan_.loops[inner].extent;
  }
  return position % plan_.loops[var].extent;
}

// A sweep that transposes stores the elements of each vector apart. The second warp differs from
// the first where rows and warps do not divide each other.
std::vector<WarpRequest> Sweep::Requests() const {
  const int width = places_[0].run == &box_.runs().back() ? width_ : 1;
  std::vector<WarpRequest> requests;
  for (const int first : {0, kWarpSize}) {
    requests.push_back(
        box_.Request(width, [&](Var var, int lane) { return ValueIn(first + lane, var); }));
  }
  return requests;
}

LoopNest Sweep::AddLoops(const std::string& name, int64_t threads, Step outer, Plan& plan) const {
  outer.loops = {{.part = 0}};
  const std::vector<Step> steps = {
      {.verb = Verb::kSplit, .loops = {{}}, .numbers = {width_ * threads, width_}},
      {.verb = Verb::kThreads, .loops = {{.part = 1}}},
      {.verb = Verb::kRegisters, .loops = {{.part = 2}}},
      std::move(outer)};
  return *BuildLoops({.name = name, .axes = {{"n", Vectors() * width_}}, .rank = 1}, steps, plan);
}

Sweep::Positions Sweep::PositionsAt(const LoopNest& loops) const {
  Positions positions;
  for (Index number = loops.axes[0]; const Place& place : places_) {
    const Index digit = &place == &places_.back() ? number : FloorMod(number, place.extent);
    Index& position = positions[place.run->loops[0]];
    position = position + digit * place.weight;
    number = FloorDiv(number, place.extent);
  }
  return positions;
}

Index Sweep::At(const Index& index, const Positions& positions) const {
  const std::map<Var, Index> digits = DigitsOfRuns(box_, plan_);
  return index.Substitute(Replacer(digits)).Substitute(Replacer(positions));
}

std::vector<Value> Sweep::At(std::span<const Value> values, const Positions& positions) const {
  const std::map<Var, Index> digits = DigitsOfRuns(box_, plan_);
  return Rewrite(values, [&](ValueNode node) {
    Substitute(node, Replacer(digits));
    Substitute(node, Replacer(positions));
    return MakeValue(std::move(node));
  });
}

}  // namespace hone
