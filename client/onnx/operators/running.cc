// These operators give each element of an axis a result from all the elements up to it.

#include "client/onnx/node.h"
#include "client/onnx/stages.h"
#include "client/onnx/steps.h"

namespace hone::importer {
namespace {

void RunAlongAxis(Node& node, Op op) {
  const Value& x = node.In(0);
  const int axis = NormalAxis(node.Integer(1), x.rank());
  const bool reversed = node.Int("reverse", 0) != 0;
  const bool exclusive = node.Int("exclusive", 0) != 0;
  if (x.elements() == 0) return node.Set(x);
  const Indices own = OwnAxes(x.rank());
  const auto at = [&](const std::string& step) {
    Indices indices = own;
    indices[axis] = reversed ? Format("$0 - ($1)", x.shape[axis] - 1, step) : step;
    return indices;
  };
  const std::string term = exclusive ? Format("$0 if $1 > 0 else $2", x(at(own[axis] + " - 1")),
                                              own[axis], Literal(IdentityOf(op, x.type)))
                                     : x(at(own[axis]));
  const Value& running = node.writer.Accumulate(op, x.shape, axis, term);
  node.Set(node.writer.Compute(x.shape, running(at(own[axis]))));
}

// The logarithm is carried in f64, so that a long axis loses none of its small terms.
void LogCumSumExp(Node& node) {
  WorkloadWriter& writer = node.writer;
  const Value& x = node.In(0, 1);
  const int axis = NormalAxis(node.Int("axis", 0), x.rank());
  if (x.elements() == 0) return node.Set(x);
  Steps steps(writer, x.shape[axis]);
  const Value& term = SliceOfStep(writer, x, axis, steps.Counter());
  const Value& before = steps.Carry(writer.Uniform(term.shape, IdentityOf(Op::kMax, Type::kF64)));
  const Value& after = writer.Compute(
      term.shape, Format("max($0, $1) + log1p(1 if $0 == $1 else exp(-abs($0 - $1)))", before(),
                         Cast(Type::kF64, term())));
  steps.Finish({&after});
  node.Set(Converted(writer, steps.Stack(after, axis), x.type));
}

}  // namespace

OperatorTable RunningOperators() {
  return {
      {"CumProd", [](Node& node) { RunAlongAxis(node, Op::kMul); }},
      {"CumSum", [](Node& node) { RunAlongAxis(node, Op::kAdd); }},
      {"LogCumSumExp", LogCumSumExp},
  };
}

}  // namespace hone::importer
