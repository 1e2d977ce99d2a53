#include "common/workload/in_range.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/index/facts.h"
#include "common/workload/integer_range.h"
#include "common/workload/nodes.h"
#include "common/workload/sizes.h"
#include "common/workload/to_index.h"

// The proof tries three methods, the cheapest first. Intervals settle most unguarded reads. The
// index algebra adds what guards say about sums of axes. Bisecting the axes settles the rest, or
// finds a point at which the read fails.

namespace hone {
namespace {

// The read happens only where `condition` has this value.
struct Guard {
  Expr condition;
  bool holds;
};

// A box has a range for each size of the workload, and then for each axis of a stage.
struct Box : std::vector<IntegerRange> {
  Box(std::span<const Size> sizes, std::span<const Axis> axes) : first_axis(sizes.size()) {
    for (const Size& size : sizes) Add(size.name, {size.low, size.high});
    for (const Axis& axis : axes) Add(axis.name, {0, axis.extent - 1});
  }

  void Add(const std::string& name, IntegerRange range) {
    push_back(range);
    names.push_back(name);
  }

  // Returns the place of a size or an axis in the box, and nothing for any other node.
  std::optional<size_t> PlaceOf(const ExprNode& node) const {
    if (node.kind == ExprNode::Kind::kSize) return node.id;
    return node.kind == ExprNode::Kind::kAxis ? std::optional(first_axis + node.id) : std::nullopt;
  }

  size_t first_axis;
  std::vector<std::string> names;
};

// A set of a box's places has one bit for each.
using AxisSet = uint64_t;

bool IsAboutData(const Expr& comparison) {
  return SummaryOf(comparison).has_read || SummaryOf(comparison).has_float;
}

class Intervals {
 public:
  // Floats are evaluated only with `trust_floats`, since a kernel may round them otherwise.
  Intervals(const Box& box, bool trust_floats, int64_t& steps_left)
      : box_(box), trust_floats_(trust_floats), steps_left_(steps_left) {}

  // Adds to `open` the axes that, split further, might narrow the result.
  IntegerRange Of(const Expr& expr, AxisSet& open) const {
    AxisSet own = 0;
    const IntegerRange range = Evaluate(expr, own);
    if (!range.is_point()) open |= own;
    return range;
  }

 private:
  IntegerRange Evaluate(const Expr& expr, AxisSet& open) const {
    --steps_left_;
    const ExprNode& node = *expr;
    if (IsConstant(node)) return {node.integer, node.integer};
    if (const std::optional<size_t> place = box_.PlaceOf(node)) {
      open |= AxisSet{1} << *place;
      return box_[*place];
    }
    const Type operand_type = node.operands[0]->type;
    if (IsComparison(node.op) && !trust_floats_ && IsAboutData(expr)) return {0, 1};
    if (IsFloat(operand_type)) {
      const std::optional<Scalar> value = OnlyValue(node, open);
      return value ? IntegerRange{value->integer, value->integer} : IntegerRange::Of(node.type);
    }
    const IntegerRange first = Of(node.operands[0], open);
    if (node.op == Op::kCast) return WrapRange(first, node.type);
    if (node.op == Op::kSelect) {
      if (first.is_point()) return Of(node.operands[first.low != 0 ? 1 : 2], open);
      return Hull(Of(node.operands[1], open), Of(node.operands[2], open));
    }
    const IntegerRange second = node.operands.size() > 1 ? Of(node.operands[1], open) : first;
    return ApplyToRanges(node.op, operand_type, first, second);
  }

  // Returns the value of `node`, if each axis in it has just one value.
  std::optional<Scalar> OnlyValue(const ExprNode& node, AxisSet& open) const {
    --steps_left_;
    if (IsConstant(node)) return ValueOf(node);
    if (const std::optional<size_t> place = box_.PlaceOf(node)) {
      if (box_[*place].is_point()) return Scalar{Type::kI64, box_[*place].low};
      open |= AxisSet{1} << *place;
      return std::nullopt;
    }
    Scalar values[3];
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const std::optional<Scalar> value = OnlyValue(*node.operands[i], open);
      if (!value) return std::nullopt;
      values[i] = *value;
    }
    if (node.op == Op::kCast) return CastScalar(values[0], node.type);
    if (node.op == Op::kSelect) return values[values[0].integer != 0 ? 1 : 2];
    return ApplyToScalars(node.op, values[0], values[1]);
  }

  const Box& box_;
  bool trust_floats_;
  int64_t& steps_left_;
};

// Bounds an index through the index algebra. What that cannot express becomes a new variable.
class Algebra {
 public:
  Algebra(const Box& box, int64_t& steps_left) : box_(box), steps_left_(steps_left) {}

  // Returns a range that holds the index wherever the guards hold, or nothing if they never all do.
  std::optional<IntegerRange> Bound(const Expr& index, std::span<const Guard> guards) {
    Cases cases(1);
    for (const Guard& guard : guards)
      cases = Assume(std::move(cases), guard.condition, guard.holds);
    if (cases.size() == 1) guarded_ = cases[0];
    std::optional<IntegerRange> bound;
    Extend(bound, index, std::move(cases));
    return bound;
  }

 private:
  // At least one of the cases holds.
  using Cases = std::vector<Facts>;
  static constexpr size_t kMaxCases = 32;
  static constexpr int64_t kStepsPerCondition = 16;

  // Values in this range are small enough for the algebra's 64-bit coefficients.
  static constexpr IntegerRange kModest = {-(int64_t{1} << 60), int64_t{1} << 60};

  // Makes `bound` hold each value that `index` has in these cases.
  void Extend(std::optional<IntegerRange>& bound, const Expr& index, Cases cases) {
    if (index->Is(Op::kSelect)) {
      Extend(bound, index->operands[1], Assume(cases, index->operands[0], true));
      Extend(bound, index->operands[2], Assume(std::move(cases), index->operands[0], false));
      return;
    }
    const std::optional<Index> value = Convert(index);
    for (Facts& facts : cases) {
      IntegerRange part = IntegerRange::Of(Type::kI64);
      if (value) {
        Declare(*value, facts);
        const Range range = facts.RangeOf(value->HasSizes() ? facts.Simplify(*value) : *value);
        part = {range.low, range.high};
      }
      if (part.low <= part.high) bound = Hull(bound.value_or(part), part);
    }
  }

  // Gives the variables of `index` their ranges, unless a condition has narrowed them already.
  void Declare(const Index& index, Facts& facts) const {
    for (const Var var : index.Vars()) {
      if (facts.RangeOf(Index::Of(var)) == Range()) facts.SetRange(var, ranges_[var]);
    }
  }

  std::optional<Index> Convert(const Expr& expr) {
    if (steps_left_ < 0) return std::nullopt;
    AxisSet open = 0;
    const IntegerRange range = Intervals(box_, false, steps_left_).Of(expr, open);
    if (!kModest.Contains(range)) return std::nullopt;
    if (range.is_point()) return range.low;
    if (expr->kind == ExprNode::Kind::kSize) return IndexOfSizes(expr);
    if (expr->kind == ExprNode::Kind::kOperation && expr->type == Type::kI64) {
      if (std::optional<Index> index = ConvertOperation(*expr)) return index;
    }
    const auto [entry, added] = vars_.emplace(StructureOf(*expr), static_cast<Var>(vars_.size()));
    if (added) ranges_.push_back({range.low, range.high});
    return Index::Of(entry->second);
  }

  std::optional<Index> ConvertOperation(const ExprNode& node) {
    if (node.op == Op::kCast || node.op == Op::kSelect) return std::nullopt;
    const std::optional<Index> a = Convert(node.operands[0]);
    const std::optional<Index> b = node.operands.size() > 1 ? Convert(node.operands[1]) : a;
    return a && b ? ApplyToIndices(node.op, *a, *b, guarded_) : std::nullopt;
  }

  Cases Narrow(Cases cases, const Condition& condition) {
    Cases narrowed;
    for (Facts& facts : cases) {
      steps_left_ -= kStepsPerCondition;
      Declare(condition.slack, facts);
      if (facts.Decide(condition) == false) continue;
      facts.Assume(condition);
      narrowed.push_back(std::move(facts));
    }
    return narrowed;
  }

  // Returns both lists of cases. If that would be too many, it returns `before`, the cases that
  // were split.
  static Cases Either(Cases first, const Cases& second, const Cases& before) {
    if (first.size() + second.size() > kMaxCases) return before;
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  Cases AssumeComparison(Cases cases, const ExprNode& node, bool holds) {
    const std::optional<Index> a = Convert(node.operands[0]);
    const std::optional<Index> b = Convert(node.operands[1]);
    if (!a || !b) return cases;
    if (node.op == Op::kLess || node.op == Op::kLessEqual) {
      const Condition condition = CompareIndices(node.op, *a, *b)[0];
      return Narrow(std::move(cases), holds ? condition : condition.Negated());
    }
    if (holds == (node.op == Op::kEqual)) {
      return Narrow(Narrow(std::move(cases), Condition::AtMost(*a, *b)), Condition::AtMost(*b, *a));
    }
    return Either(Narrow(cases, Condition::Below(*a, *b)), Narrow(cases, Condition::Below(*b, *a)),
                  cases);
  }

  Cases Assume(Cases cases, const Expr& condition, bool holds) {
    const ExprNode& node = *condition;
    const std::vector<Expr>& parts = node.operands;
    if (IsConstant(node)) return (node.integer != 0) == holds ? cases : Cases();
    if (cases.empty() || !SummaryOf(condition).has_guard) return cases;
    steps_left_ -= kStepsPerCondition;
    if (steps_left_ < 0) return cases;
    if (IsComparison(node.op)) {
      return IsAboutData(condition) ? cases : AssumeComparison(std::move(cases), node, holds);
    }
    if (node.op == Op::kNot) return Assume(std::move(cases), parts[0], !holds);
    if (node.op == Op::kSelect) {
      return Either(Assume(Assume(cases, parts[1], holds), parts[0], true),
                    Assume(Assume(cases, parts[2], holds), parts[0], false), cases);
    }
    if (node.op == Op::kXor) return cases;
    if (holds == (node.op == Op::kAnd)) {
      return Assume(Assume(std::move(cases), parts[0], holds), parts[1], holds);
    }
    return Either(Assume(cases, parts[0], holds), Assume(cases, parts[1], holds), cases);
  }

  const Box& box_;
  int64_t& steps_left_;
  Facts guarded_;                    // These hold wherever the index is used.
  std::map<std::string, Var> vars_;  // The key is the expression's structure.
  std::vector<Range> ranges_;        // This has each variable's range.
};

// Searches for a point at which the guards may hold and an index is out of range.
class Bisection {
 public:
  enum class Outcome : uint8_t { kInRange, kOutOfRange, kUndecided };

  Bisection(Box box, Expr index, IntegerRange allowed, std::span<const Guard> guards,
            int64_t& steps_left)
      : whole_(box),
        box_(std::move(box)),
        index_(std::move(index)),
        allowed_(allowed),
        guards_(guards),
        steps_left_(steps_left) {}

  Outcome Search() {
    AxisSet open = 0;
    value_ = Intervals(box_, true, steps_left_).Of(index_, open);
    if (allowed_.Contains(value_)) return Outcome::kInRange;
    if (steps_left_ < 0) return Outcome::kUndecided;
    AxisSet open_in_guards = 0;
    for (const Guard& guard : guards_) {
      const IntegerRange truth =
          Intervals(box_, false, steps_left_).Of(guard.condition, open_in_guards);
      if (truth.is_point() && (truth.low != 0) != guard.holds) return Outcome::kInRange;
    }
    if ((open | open_in_guards) == 0) return Outcome::kOutOfRange;

    // Once the index is out of range everywhere in the box, only the guards can save it.
    const bool all_outside = value_.high < allowed_.low || value_.low > allowed_.high;
    IntegerRange& axis = Widest(all_outside && open_in_guards != 0 ? open_in_guards : open);
    const IntegerRange whole = axis;
    const int64_t middle = whole.low + (whole.high - whole.low) / 2;
    for (const IntegerRange half : {IntegerRange{whole.low, middle}, {middle + 1, whole.high}}) {
      axis = half;
      if (const Outcome outcome = Search(); outcome != Outcome::kInRange) return outcome;
    }
    axis = whole;
    return Outcome::kInRange;
  }

  // These two describe the point at which Search has returned kOutOfRange. The text is such as
  // " at i = 7, j = 0", or empty if any point will do.
  int64_t ValueAtFailure(const Expr& expr) const {
    Box point = box_;
    for (IntegerRange& range : point) range.high = range.low;
    AxisSet open = 0;
    return Intervals(point, true, steps_left_).Of(expr, open).low;
  }
  std::string DescribePoint() const {
    std::vector<std::string> point;
    for (size_t place = 0; place < box_.size(); ++place) {
      if (place >= box_.first_axis && box_[place].Contains(whole_[place])) continue;
      point.push_back(absl::StrFormat("%s = %d", box_.names[place], box_[place].low));
    }
    return point.empty() ? "" : " at " + absl::StrJoin(point, ", ");
  }

 private:
  IntegerRange& Widest(AxisSet axes) {
    size_t widest = 0;
    int64_t width = 0;
    for (size_t axis = 0; axis < box_.size(); ++axis) {
      if ((axes >> axis & 1) == 0 || box_[axis].high - box_[axis].low <= width) continue;
      widest = axis;
      width = box_[axis].high - box_[axis].low;
    }
    return box_[widest];
  }

  Box whole_;
  Box box_;
  Expr index_;
  IntegerRange allowed_;
  std::span<const Guard> guards_;
  int64_t& steps_left_;
  IntegerRange value_ = {};
};

// Says what is known of a value that could not be proved to lie in its allowed range.
struct Doubt {
  IntegerRange range;                // It lies in this range.
  std::optional<Bisection> failure;  // This has found a point at which it is outside, if it is set.
};

std::optional<Doubt> ProveWithin(const Expr& value, IntegerRange allowed, const Box& box,
                                 std::span<const Guard> guards, int64_t& steps_left) {
  AxisSet open = 0;
  IntegerRange range = Intervals(box, true, steps_left).Of(value, open);
  if (allowed.Contains(range)) return std::nullopt;

  const std::optional<IntegerRange> bound = Algebra(box, steps_left).Bound(value, guards);
  if (!bound) return std::nullopt;
  range = {std::max(range.low, bound->low), std::min(range.high, bound->high)};
  if (allowed.Contains(range)) return std::nullopt;

  Bisection bisection(box, value, allowed, guards, steps_left);
  const Bisection::Outcome outcome = bisection.Search();
  if (outcome == Bisection::Outcome::kInRange) return std::nullopt;
  if (outcome == Bisection::Outcome::kUndecided) return Doubt{range};
  return Doubt{range, std::move(bisection)};
}

constexpr IntegerRange kPositive = {1, std::numeric_limits<int64_t>::max()};

class StageProof {
 public:
  StageProof(Source source, const Stage& stage, const ReadSites& sites, const Workload& workload,
             int64_t& steps_left)
      : source_(source),
        sites_(sites),
        workload_(workload),
        steps_left_(steps_left),
        stage_(stage),
        box_(workload.sizes, stage.axes) {
    for (int axis = 0; axis < std::ssize(stage.axes); ++axis) {
      if (const std::optional<Index>& length = stage.axes[axis].length) {
        guards_.push_back({MakeOperation(Op::kLess, {MakeAxis(axis), ToExpr(*length)}), true});
      }
    }
  }

  absl::Status Visit(const Expr& expr) {
    if (!SummaryOf(expr).has_read) return absl::OkStatus();
    for (size_t i = 0; i < expr->operands.size(); ++i) {
      const bool guarded = expr->Is(Op::kSelect) && i > 0;
      if (guarded) guards_.push_back({expr->operands[0], i == 1});
      HONE_RETURN_IF_ERROR(Visit(expr->operands[i]));
      if (guarded) guards_.pop_back();
      if (expr->kind == ExprNode::Kind::kRead) {
        const Tensor& tensor = workload_.tensors[expr->id];
        HONE_RETURN_IF_ERROR(ProveStep(sites_.at(expr), static_cast<int>(i), tensor));
        HONE_RETURN_IF_ERROR(ProveIndex(sites_.at(expr), static_cast<int>(i), tensor));
      }
    }
    return absl::OkStatus();
  }

 private:
  // Returns an expression without data that is no less than the index, or null.
  static Expr Ceiling(const Expr& index) {
    if (!IsAboutData(index)) return index;
    if (!index->Is(Op::kMin)) return nullptr;
    const Expr first = Ceiling(index->operands[0]);
    const Expr second = Ceiling(index->operands[1]);
    if (first && second) return MakeOperation(Op::kMin, {first, second});
    return first ? first : second;
  }

  // Proves that a member of a recurrence reads only the steps of another that are done.
  absl::Status ProveStep(const ReadSite& site, int position, const Tensor& tensor) {
    const std::optional<StepAxis> theirs = tensor.stage ? tensor.stage->step : std::nullopt;
    if (!theirs || !stage_.step || theirs->recurrence != stage_.step->recurrence ||
        theirs->axis != position) {
      return absl::OkStatus();
    }
    const bool defined = tensor.stage->body != nullptr;
    const std::string& step = stage_.axes[stage_.step->axis].name;
    const Expr& index = site.indices[position];
    std::string detail = absl::StrCat("; limit it with min(..., ", step, defined ? ")" : " - 1)");
    if (Expr latest = Ceiling(index)) {
      if (IsAboutData(index)) latest = MakeOperation(Op::kMax, {latest, ToExpr(0)});
      const std::optional<Doubt> doubt =
          ProveWithin(MakeOperation(Op::kSub, {MakeAxis(stage_.step->axis), latest}),
                      {defined ? 0 : 1, kPositive.high}, box_, guards_, steps_left_);
      if (!doubt) return absl::OkStatus();
      if (doubt->failure) {
        const std::string point = doubt->failure->DescribePoint();
        detail = point.empty() ? "" : "; it is not" + point;
      }
    }
    const Syntax& written = site.syntax->operands[position];
    return source_.ErrorAt(
        written.begin,
        absl::StrFormat("the read %s needs a step that is not computed yet: %s must be %s %s%s",
                        Quote(*site.syntax), Quote(written), defined ? "at most" : "below", step,
                        detail));
  }

  absl::Status ProveIndex(const ReadSite& site, int position, const Tensor& tensor) {
    const Expr& index = site.indices[position];
    const Index length = tensor.Length(position);
    const auto prove = [&](const Expr& value, IntegerRange allowed) {
      return ProveWithin(value, allowed, box_, guards_, steps_left_);
    };
    const Syntax& written = site.syntax->operands[position];
    const auto refuse = [&](const Doubt& doubt, const std::string& reason, const Expr& shown) {
      std::string detail = "; guard the read, or limit the index with min and max";
      if (doubt.failure) {
        detail = doubt.failure->DescribePoint();
        if (!detail.empty()) {
          detail = absl::StrCat("; it is ", doubt.failure->ValueAtFailure(shown), detail);
        }
      }
      return source_.ErrorAt(
          written.begin,
          absl::StrFormat("the read %s %s: %s%s", Quote(*site.syntax),
                          doubt.failure ? "is out of range" : "cannot be proved in range", reason,
                          detail));
    };
    const auto axis = [&] {
      return absl::StrCat("that axis of ", tensor.name, " is 0..",
                          LengthText(length - 1, workload_.sizes));
    };
    const Summary& summary = SummaryOf(index);
    if (summary.has_read || (summary.has_float && length.HasSizes())) {
      // The index is clamped, so it only needs an element to be clamped to.
      const std::optional<Doubt> doubt = prove(ToExpr(length), kPositive);
      if (!doubt) return absl::OkStatus();
      return refuse(*doubt, axis() + ", so its extent must not be 0", ToExpr(length));
    }
    if (const std::optional<Doubt> doubt =
            prove(index, {0, length.HasSizes() ? kPositive.high : tensor.shape[position] - 1})) {
      return refuse(*doubt,
                    absl::StrFormat("the index %s spans %d..%d, and %s", Quote(written),
                                    doubt->range.low, doubt->range.high, axis()),
                    index);
    }
    if (!length.HasSizes()) return absl::OkStatus();
    const std::optional<Doubt> doubt =
        prove(MakeOperation(Op::kSub, {ToExpr(length), index}), kPositive);
    if (!doubt) return absl::OkStatus();
    return refuse(*doubt, absl::StrCat("the index is ", Quote(written), ", and ", axis()), index);
  }

  std::string Quote(const Syntax& syntax) const {
    constexpr size_t kLongest = 80;
    std::string text(source_.text.substr(syntax.begin, syntax.end - syntax.begin));
    std::ranges::replace_if(text, absl::ascii_isspace, ' ');
    absl::RemoveExtraAsciiWhitespace(&text);
    return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
  }

  Source source_;
  const ReadSites& sites_;
  const Workload& workload_;
  int64_t& steps_left_;
  const Stage& stage_;
  Box box_;
  std::vector<Guard> guards_;
};

}  // namespace

absl::Status RangeProver::Prove(const Stage& stage, const ReadSites& sites,
                                const Workload& workload) {
  return StageProof(source_, stage, sites, workload, steps_left_).Visit(stage.body);
}

std::optional<std::string> RangeProver::Refute(const Expr& condition, std::span<const Size> sizes) {
  // No point may get past a guard that the condition fails.
  const Guard fails{condition, false};
  const std::optional<Doubt> doubt =
      ProveWithin(ToExpr(0), kPositive, Box(sizes, {}), {&fails, 1}, steps_left_);
  if (!doubt) return std::nullopt;
  if (!doubt->failure) return "cannot be proved for all of " + RangesText(sizes);
  return absl::StrCat("does not hold", doubt->failure->DescribePoint(), ", which is within ",
                      RangesText(sizes));
}

}  // namespace hone
