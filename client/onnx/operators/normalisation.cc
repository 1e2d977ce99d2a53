// These operators scale a tensor by its own statistics, or by stored ones.

#include <algorithm>

#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

std::string Epsilon(Node& node) { return Number(node.Real("epsilon", 1e-5)); }

const Value& SumOfSquares(WorkloadWriter& writer, const Value& x, const Reduction& over) {
  return writer.Reduce(Op::kAdd, over.shape, over.terms, Format("$0 * $0", x(over.source_at)));
}

// Writes the stages for a mean and a variance, in the form that workloads/layer_norm.hone has.
struct Moments {
  Moments(WorkloadWriter& writer, const Value& x, const std::vector<int>& axes)
      : over(x.shape, axes),
        count(over.terms.count()),
        sum(writer.Reduce(Op::kAdd, over.shape, over.terms, x(over.source_at))),
        centred(writer.Compute(x.shape, Format("$0 - $1 / $2", x(), sum(over.result_at), count))),
        squares(SumOfSquares(writer, centred, over)) {}

  std::string Normalised(const std::string& epsilon) const {
    return Format("$0 / sqrt($1 / $2 + $3)", centred(), squares(over.result_at), count, epsilon);
  }

  const Reduction over;
  const Dim count;
  const Value& sum;
  const Value& centred;
  const Value& squares;
};

// Sets the output to `normalised` times input 1 plus input 2, which each have an element for each
// channel.
void SetScaledByChannel(Node& node, const Shape& shape, const std::string& normalised) {
  node.Set(
      node.writer.Compute(shape, Format("$0 * $1 + $2", normalised, Along(node.In(1), 1, shape),
                                        Along(node.In(2), 1, shape))));
}

void BatchNormalization(Node& node) {
  node.Ignore({"momentum"});
  Support(node.Int("training_mode", 0) == 0 && node.output_count() == 1,
          "hone lacks training mode");
  Support(node.Int("spatial", 1) == 1, "hone lacks spatial=0");
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0);
  const auto channels = [&](int input) -> const Value& {
    return Converted(writer, writer.AsWeights(node.In(input)), x.type);
  };
  const Shape& shape = node.In(1).shape;
  const Value& scale = writer.Compute(
      shape, Format("$0 / sqrt($1 + $2)", channels(1)(), channels(4).In(shape), Epsilon(node)));
  const Value& shift = writer.Compute(
      shape, Format("$0 - $1 * $2", channels(2).In(shape), channels(3).In(shape), scale()));
  node.Set(writer.Compute(
      x.shape, Format("$0 * $1 + $2", x(), Along(scale, 1, x.shape), Along(shift, 1, x.shape))));
}

std::vector<int> TrailingAxes(Node& node) {
  node.Ignore({"stash_type"});  // Statistics are always in f32 or better.
  const int rank = node.In(0).rank();
  return AxisRun(NormalAxis(node.Int("axis", -1), rank), rank);
}

void LayerNormalization(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0);
  const std::vector<int> axes = TrailingAxes(node);
  const Moments moments(writer, x, axes);
  std::string result = moments.Normalised(Epsilon(node)) + " * " + node.In(1).In(x.shape);
  if (node.Has(2)) result += " + " + node.In(2).In(x.shape);
  node.Set(writer.Compute(x.shape, result));
  if (node.output_count() == 1) return;

  const Shape kept = Reduction(x.shape, axes, true).shape;
  const auto statistic = [&](const char* form, const Value& sum) {
    const std::string text = Format(absl::string_view(form), sum(), moments.count, Epsilon(node));
    return Operand{.value = &writer.Compute(kept, text), .declared = Type::kF32};
  };
  node.Set(statistic("f32($0 / $1)", moments.sum), 1);
  node.Set(statistic("f32(1 / sqrt($0 / $1 + $2))", moments.squares), 2);
}

void RmsNormalization(Node& node) {
  const Value& x = node.In(0);
  const Reduction over(x.shape, TrailingAxes(node));
  const Value& squares = SumOfSquares(node.writer, x, over);
  const std::string text =
      Format("$0 / sqrt($1 / $2 + $3) * $4", x(), squares(over.result_at), over.terms.count(),
             Epsilon(node), Converted(node.writer, node.In(1), x.type).In(x.shape));
  node.Set({.value = &node.writer.Compute(x.shape, Cast(node.In(1).type, text)),
            .declared = node.OperandOf(1).type()});
}

void InstanceNormalization(Node& node) {
  const Value& x = node.In(0, 2);
  SetScaledByChannel(node, x.shape,
                     Moments(node.writer, x, AxisRun(2, x.rank())).Normalised(Epsilon(node)));
}

void GroupNormalization(Node& node) {
  node.Ignore({"stash_type"});
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0, 2);
  const int64_t groups = node.Int("num_groups");
  Require(groups > 0 && x.shape[1] % groups == 0, "$0 channels do not make $1 groups", x.shape[1],
          groups);
  const Shape grouped = Joined({x.shape[0], groups, x.shape[1] / groups}, Part(x.shape, 2));
  const Moments moments(writer, Reshaped(writer, x, grouped), AxisRun(2, x.rank() + 1));
  std::string text = moments.Normalised(Epsilon(node));
  // Opset 18 has a scale and a shift for each group, and later ones for each channel.
  if (node.In(1).elements() == x.shape[1]) {
    return SetScaledByChannel(node, x.shape,
                              Reshaped(writer, writer.Compute(grouped, text), x.shape)());
  }
  text += " * " + Along(node.In(1), 1, grouped) + " + " + Along(node.In(2), 1, grouped);
  node.Set(Reshaped(writer, writer.Compute(grouped, text), x.shape));
}

void MeanVarianceNormalization(Node& node) {
  const Value& x = node.In(0);
  const std::vector<int> axes = NormalAxes(node.Ints("axes").value_or(Numbers{0, 2, 3}), x.rank());
  const Moments moments(node.writer, x, axes.empty() ? AxisRun(0, x.rank()) : axes);
  node.Set(node.writer.Compute(x.shape, Format("$0 / (sqrt($1 / $2) + $3)", moments.centred(),
                                               moments.squares(moments.over.result_at),
                                               moments.count, Number(node.Real("epsilon", 1e-9)))));
}

void LpNormalization(Node& node) {
  const Value& x = node.In(0);
  const int64_t p = node.Int("p", 2);
  Require(p == 1 || p == 2, "p is $0, not 1 or 2", p);
  const Reduction over(x.shape, {NormalAxis(node.Int("axis", -1), x.rank())});
  const Value& sum = p == 2 ? SumOfSquares(node.writer, x, over)
                            : node.writer.Reduce(Op::kAdd, over.shape, over.terms,
                                                 "abs(" + x(over.source_at) + ")");
  node.Set(node.writer.Compute(x.shape, Format("0 if $1 == 0 else $0 / $2($1)", x(),
                                               sum(over.result_at), p == 2 ? "sqrt" : "")));
}

void Lrn(Node& node) {
  const Value& x = node.In(0, 2);
  const int64_t size = node.Int("size");
  Require(size > 0 && size <= kMaxElements, "its size is $0", size);
  Terms terms;
  Indices at = OwnAxes(x.rank());
  at[1] = Plus(Plus(at[1], terms.Add(size)), -((size - 1) / 2));
  const Value& squares = node.writer.Reduce(
      Op::kAdd, x.shape, terms, Format("$0 * $0 if 0 <= $1 < $2 else 0", x(at), at[1], x.shape[1]));
  node.Set(node.writer.Compute(
      x.shape, Format("$0 * exp($1 * log($2 + $3 * $4))", x(), Number(-node.Real("beta", 0.75)),
                      Number(node.Real("bias", 1)),
                      Number(node.Real("alpha", 1e-4) / static_cast<double>(size)), squares())));
}

}  // namespace

OperatorTable NormalisationOperators() {
  return {
      {"BatchNormalization", BatchNormalization},
      {"GroupNormalization", GroupNormalization},
      {"InstanceNormalization", InstanceNormalization},
      {"LRN", Lrn},
      {"LayerNormalization", LayerNormalization},
      {"LpNormalization", LpNormalization},
      {"MeanVarianceNormalization", MeanVarianceNormalization},
      {"RMSNormalization", RmsNormalization},
  };
}

}  // namespace hone::importer
