// These operators reduce whole axes.

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

// In `term`, $0 is an element. In `result`, $0 is the reduction of the terms and $N is their
// number.
struct ReductionRule {
  const char* op_type;
  Op op;
  const char* term = "$0";
  const char* result = "$0";
  // If this is set, integers are reduced in f64, where their terms cannot overflow.
  bool fractional = false;
};

constexpr ReductionRule kMean = {"ReduceMean", Op::kAdd, "$0", "$0 / $N"};
constexpr ReductionRule kLargest = {"ReduceMax", Op::kMax};
constexpr ReductionRule kReductionRules[] = {
    {"ReduceL1", Op::kAdd, "abs($0)"},
    {"ReduceL2", Op::kAdd, "$0 * $0", "sqrt($0)", true},
    {"ReduceLogSum", Op::kAdd, "$0", "log($0)", true},
    kLargest,
    kMean,
    {"ReduceMin", Op::kMin},
    {"ReduceSum", Op::kAdd},
    {"ReduceSumSquare", Op::kAdd, "$0 * $0"},
};

Reduction ReductionOf(Node& node) {
  const Value& x = node.In(0);
  std::vector<int> axes = NormalAxes(node.Ints("axes", 1).value_or(Numbers()), x.rank());
  if (node.Int("noop_with_empty_axes", 0) == 0 && axes.empty()) axes = AxisRun(0, x.rank());
  return {x.shape, axes, node.Int("keepdims", 1) != 0};
}

// A sum of integers can overflow where their mean does not, so quotients and remainders by their
// number are summed apart. The mean is cut toward zero.
const Value& MeanOfIntegers(WorkloadWriter& writer, const Value& x, const Reduction& over) {
  const Dim count = Greatest(over.terms.count(), 1);
  const auto sum = [&](const char* symbol) {
    return writer.Reduce(Op::kAdd, over.shape, over.terms,
                         Cat(Cast(Type::kI64, x(over.source_at)), symbol, count))();
  };
  const std::string rest = sum(" % ");
  const std::string floor = Cat(sum(" // "), " + ", rest, " // ", count);
  return writer.Compute(
      over.shape, Cast(x.type, Format("$0 + i64($0 < 0 and $1 % $2 != 0)", floor, rest, count)));
}

void ReduceBy(Node& node, const ReductionRule& rule, const Reduction& over) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0);
  if (node.OperandOf(0).boolean && over.terms.count() == 0) {
    return node.Set(writer.Uniform(over.shape, {Type::kU8, rule.op == Op::kMin ? 1 : 0}));
  }
  if (IsInteger(x.type) && std::string_view(rule.op_type) == kMean.op_type) {
    return node.Set(MeanOfIntegers(writer, x, over));
  }
  const std::string element =
      Cast(IsInteger(x.type) && rule.fractional ? Type::kF64 : x.type, x(over.source_at));
  const Value& reduced = writer.Reduce(rule.op, over.shape, over.terms,
                                       absl::StrReplaceAll(rule.term, {{"$0", element}}));
  const std::string result =
      absl::StrReplaceAll(rule.result, {{"$0", reduced()}, {"$N", over.terms.count().text()}});
  node.Set(writer.Compute(over.shape, Cast(x.type, result)));
}

// Returns the largest element of each row, and the logarithm of the sum of exponentials relative to
// it. The terms that are 1 are counted apart, because a sum with them would lose the small ones.
std::pair<const Value&, const Value&> LogOfExponentials(WorkloadWriter& writer, const Value& x,
                                                        const Reduction& over) {
  const Value& largest = writer.Reduce(Op::kMax, over.shape, over.terms, x(over.source_at));
  const Value& peak = writer.Compute(over.shape, Format("$0 if abs($0) < inf else 0", largest()));
  const auto sum = [&](const char* term) {
    return writer.Reduce(Op::kAdd, over.shape, over.terms,
                         Format(absl::string_view(term), x(over.source_at), peak()))();
  };
  const std::string others = sum("0 if $0 == $1 else exp($0 - $1)");
  const std::string ones = Cast(x.type, sum("i32($0 == $1)") + " - 1");
  return {peak, writer.Compute(over.shape, Cat("log1p(", others, " + ", ones, ")"))};
}

void ReduceLogSumExp(Node& node) {
  const Reduction over = ReductionOf(node);
  const auto [peak, log] = LogOfExponentials(node.writer, node.In(0), over);
  node.Set(node.writer.Compute(over.shape, log() + " + " + peak()));
}

// Floats are multiplied in f64, since a part of the product may overflow f32 where the whole does
// not. A few factors are spelled out, so that the product of a shape is known on import.
void ReduceProd(Node& node) {
  constexpr int64_t kMostSpelledOut = 2 * kMaxRank;
  const Reduction over = ReductionOf(node);
  const Value& x = node.In(0);
  if (x.elements() == 0) return node.Set(node.writer.Uniform(over.shape, FromInteger(1, x.type)));
  const Type wide = IsFloat(x.type) ? Type::kF64 : SizeOf(x.type) == 1 ? Type::kI32 : x.type;
  const Dim count = over.terms.count();
  if (!count.fixed() || count > kMostSpelledOut) {
    return node.Set(Converted(
        node.writer,
        node.writer.Reduce(Op::kMul, over.shape, over.terms, Cast(wide, x(over.source_at))),
        x.type));
  }
  Shape extents;
  for (const int axis : over.axes) extents.push_back(x.shape[axis]);
  std::string product;
  for (int64_t term = 0; term < count; ++term) {
    const Indices position = Unflatten(Cat(term), extents);
    Indices at = over.source_at;
    for (size_t i = 0; i < position.size(); ++i) at[over.axes[i]] = position[i];
    product += Cat(term == 0 ? "" : " * ", Cast(wide, x(at)));
  }
  node.Set(node.writer.Compute(over.shape, Cast(x.type, product)));
}

void ArgExtreme(Node& node, Op extreme) {
  const Value& x = node.In(0);
  node.Set(PlaceOfExtreme(node.writer, x, extreme, NormalAxis(node.Int("axis", 0), x.rank()),
                          node.Int("keepdims", 1) != 0, node.Int("select_last_index", 0) != 0));
}

// Equal elements keep their order, and NaNs come last.
void TopK(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0, 1);
  const int axis = NormalAxis(node.Int("axis", -1), x.rank());
  const Shape count = node.opset() < 10 ? Shape{node.Int("k")} : node.Extents(1);
  Require(count.size() == 1 && NeverAbove(0, count[0]) && NeverAbove(count[0], x.shape[axis]),
          "it cannot take $0 out of an axis of $1", Show(count), x.shape[axis]);
  node.Ignore({"sorted"});
  const Reduction row(x.shape, {axis});
  std::string key = x(row.source_at);
  if (node.Int("largest", 1) != 0)
    key = IsFloat(x.type) ? "-" + key : Cat(key, " ^ ", Cast(x.type, "-1"));
  const Value& order = writer.Order(Joined(row.shape, count), row.terms, key);

  Shape shape = x.shape;
  shape[axis] = count[0];
  Indices at = OwnAxes(x.rank());
  const std::string place =
      order(Joined(Joined(Part(at, 0, axis), Part(at, axis + 1)), {at[axis]}));
  at[axis] = place;
  node.Set(writer.Compute(shape, x(at)));
  node.Set(writer.Compute(shape, Cast(Type::kI64, place)), 1);
}

// Returns the axes of a softmax's row. Before opset 13, a row is all the axes from `axis` on.
std::vector<int> RowAxes(Node& node) {
  const int rank = node.In(0).rank();
  const bool flattens = node.opset() < 13;
  const int axis = NormalAxis(node.Int("axis", flattens ? 1 : -1), rank);
  return AxisRun(axis, flattens ? rank : axis + 1);
}

void SoftmaxOperator(Node& node) { node.Set(Softmax(node.writer, node.In(0), RowAxes(node))); }

void LogSoftmaxOperator(Node& node) {
  node.Set(LogSoftmax(node.writer, node.In(0), RowAxes(node)));
}

void Hardmax(Node& node) {
  const Shape& shape = node.In(0).shape;
  const std::vector<int> axes = RowAxes(node);
  const int axis = axes[0];
  const Shape rows =
      Joined(Joined(Part(shape, 0, axis), {Elements(Part(shape, axis, axes.back() + 1))}),
             Part(shape, axes.back() + 1));
  const Value& x = Reshaped(node.writer, node.In(0), rows);
  const Value& place = PlaceOfExtreme(node.writer, x, Op::kMax, axis, true, false);
  const std::string text = Cast(x.type, place.In(rows) + " == " + OwnAxes(rows.size())[axis]);
  node.Set(Reshaped(node.writer, node.writer.Compute(rows, text), shape));
}

void GlobalPool(Node& node, const ReductionRule& rule) {
  const Value& x = node.In(0, 2);
  ReduceBy(node, rule, {x.shape, AxisRun(2, x.rank()), true});
}

}  // namespace

const Value& LogSoftmax(WorkloadWriter& writer, const Value& x, const std::vector<int>& axes) {
  const Reduction row(x.shape, axes);
  const auto [peak, log] = LogOfExponentials(writer, x, row);
  return writer.Compute(x.shape,
                        Format("$0 - $1 - $2", x(), peak(row.result_at), log(row.result_at)));
}

OperatorTable ReductionOperators() {
  OperatorTable table = {
      {"ArgMax", [](Node& node) { ArgExtreme(node, Op::kMax); }},
      {"ArgMin", [](Node& node) { ArgExtreme(node, Op::kMin); }},
      {"GlobalAveragePool", [](Node& node) { GlobalPool(node, kMean); }},
      {"GlobalMaxPool", [](Node& node) { GlobalPool(node, kLargest); }},
      {"Hardmax", Hardmax},
      {"LogSoftmax", LogSoftmaxOperator},
      {"ReduceLogSumExp", ReduceLogSumExp},
      {"ReduceProd", ReduceProd},
      {"Softmax", SoftmaxOperator},
      {"TopK", TopK},
  };
  for (const ReductionRule& rule : kReductionRules) {
    table[rule.op_type] = [&rule](Node& node) { ReduceBy(node, rule, ReductionOf(node)); };
  }
  return table;
}

}  // namespace hone::importer
