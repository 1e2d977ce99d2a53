// These operators score predictions against the right classes, as a perplexity needs.

#include <algorithm>

#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

// Sets the output to the weighted loss of the log-probabilities, whose axis 1 holds the classes.
void SetLoss(Node& node, const Value& logs) {
  WorkloadWriter& writer = node.writer;
  const Value& given = node.In(1);
  const Shape points = Joined({logs.shape[0]}, Part(logs.shape, 2));
  Require(std::ranges::equal(given.shape, points, Agree), "the labels $0 do not fit the scores $1",
          Show(given.shape), Show(logs.shape));
  const std::string counts =
      node.Find("ignore_index") == nullptr
          ? "0 == 0"
          : Cat(Cast(Type::kI64, given.In(points)), " != ", node.Int("ignore_index"));
  const Value& labels = writer.Compute(points, Format("$0 if $1 else 0", given.In(points), counts));
  writer.CheckIndices(labels, 0, logs.shape[1]);
  const std::string weight = node.Has(2) ? node.In(2, 1)({labels()}) : Cast(logs.type, "1");
  const Value& weights = writer.Compute(points, Format("$0 if $1 else 0", weight, counts));
  Indices at = OwnAxes(points.size());
  at.insert(at.begin() + 1, labels());
  const Value& losses =
      writer.Compute(points, Format("-$0 * $1 if $2 else 0", logs(at), weights(), counts));

  const std::string reduction = node.Text("reduction", "mean");
  if (reduction == "none") return node.Set(losses);
  const Reduction all(points, AxisRun(0, losses.rank()));
  const Value& total = writer.Reduce(Op::kAdd, {}, all.terms, losses(all.source_at));
  if (reduction == "sum") return node.Set(total);
  Require(reduction == "mean", "reduction is '$0', and not none, sum or mean", reduction);
  const Value& total_weight = writer.Reduce(Op::kAdd, {}, all.terms, weights(all.source_at));
  node.Set(writer.Compute({}, total() + " / " + total_weight()));
}

void SoftmaxCrossEntropyLoss(Node& node) {
  const Value& logs = LogSoftmax(node.writer, node.In(0, 2), {1});
  SetLoss(node, logs);
  node.Set(logs, 1);
}

}  // namespace

OperatorTable LossOperators() {
  return {{"NegativeLogLikelihoodLoss", [](Node& node) { SetLoss(node, node.In(0, 2)); }},
          {"SoftmaxCrossEntropyLoss", SoftmaxCrossEntropyLoss}};
}

}  // namespace hone::importer
