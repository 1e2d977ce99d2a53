// These operators are matrix products.

#include <algorithm>

#include "absl/strings/str_join.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"
#include "common/einsum/einsum.h"

namespace hone::importer {
namespace {

std::string Scaled(const std::string& text, double factor, Type type) {
  if (factor == 1) return text;
  return Cast(type, (IsFloat(type) ? text : Cast(Type::kF64, text)) + " * " + Number(factor));
}

void MatMul(Node& node) {
  node.Set(MultiplyInputs(node, [](const Value& a, const Value& b, const std::string& /*fill*/) {
    return MatrixProduct(a, b);
  }));
}

// Since opset 29 the left operand may have any rank, and transA swaps its last two axes.
Product GemmProduct(Node& node, const Value& a, const Value& b, const std::string& /*fill*/) {
  const int a_terms = a.rank() - (node.Int("transA", 0) != 0 && a.rank() > 1 ? 2 : 1);
  const int b_columns = node.Int("transB", 0) != 0 ? 0 : 1;
  Require(a.rank() > 0 && b.rank() == 2 && Agree(a.shape[a_terms], b.shape[1 - b_columns]),
          "the shapes $0 and $1 do not multiply", Show(a.shape), Show(b.shape));
  Product product = {&a, &b, a.shape};
  product.shape.erase(product.shape.begin() + a_terms);
  product.shape.push_back(b.shape[b_columns]);
  const std::string term = product.terms.Add(Least(a.shape[a_terms], b.shape[1 - b_columns]));
  product.left_at = OwnAxes(a.rank() - 1);
  product.left_at.insert(product.left_at.begin() + a_terms, term);
  product.right_at = Indices(2, term);
  product.right_at[b_columns] = OwnAxes(a.rank()).back();
  return product;
}

void Gemm(Node& node) {
  const Value& sum = MultiplyInputs(node, std::bind_front(GemmProduct, std::ref(node)));
  std::string text = Scaled(sum(), node.Real("alpha", 1), sum.type);
  const double beta = node.Real("beta", 1);
  if (node.Has(2) && beta != 0) {
    text += " + " + Scaled(node.writer.AsWeights(node.In(2)).In(sum.shape), beta, sum.type);
  }
  node.Set(node.writer.Compute(sum.shape, text));
}

// Multiplies each row by the matrices of the experts that were chosen for it.
void GroupedMatMul(Node& node) {
  const Value& x = node.In(0);
  const Value& experts = node.In(1);
  const Value& chosen = node.In(2);
  const int columns = node.Int("transB", 0) != 0 ? 1 : 2;
  Require(x.rank() == 2 && experts.rank() == 3 && chosen.rank() == 2 &&
              x.shape[1] == experts.shape[3 - columns] && Agree(x.shape[0], chosen.shape[0]),
          "the shapes $0 and $1 do not multiply with the choices $2", Show(x.shape),
          Show(experts.shape), Show(chosen.shape));
  node.writer.CheckIndices(chosen, 0, experts.shape[0]);
  const Indices own = OwnAxes(3);
  const std::string expert = chosen(Part(own, 0, 2));
  Product product = {
      &x, &experts, {Least(x.shape[0], chosen.shape[0]), chosen.shape[1], experts.shape[columns]}};
  const std::string term = product.terms.Add(x.shape[1]);
  product.left_at = {own[0], term};
  product.right_at = {expert, term, term};
  product.right_at[columns] = own[2];
  const Value& sum = product.Sum(node.writer);
  if (!node.Has(3)) return node.Set(sum);
  node.Set(node.writer.Compute(sum.shape, sum() + " + " + node.In(3, 2)({expert, own[2]})));
}

// A factor is a tensor, with the equation's axis for each of its own axes.
struct Factor {
  const Value* value;
  std::vector<int> axes;
};

// Multiplies `factors`, and sums over all axes but `kept`.
Factor Contract(WorkloadWriter& writer, const Shape& lengths, const std::vector<Factor>& factors,
                const std::vector<int>& kept) {
  std::map<int, std::string> indices = {{Einsum::kBroadcast, "0"}};
  const Indices own = OwnAxes(kept.size());
  Shape shape;
  for (const int axis : kept) {
    indices[axis] = own[shape.size()];
    shape.push_back(lengths[axis]);
  }
  Terms terms;
  std::vector<std::string> reads;
  for (const Factor& factor : factors) {
    Indices at;
    for (const int axis : factor.axes) {
      if (!indices.contains(axis)) indices[axis] = terms.Add(lengths[axis]);
      at.push_back(indices[axis]);
    }
    reads.push_back((*factor.value)(at));
  }
  return {&writer.Reduce(Op::kAdd, shape, terms, absl::StrJoin(reads, " * ")), kept};
}

// Operands are multiplied two at a time, from the left.
void EinsumOperator(Node& node) {
  // The equation is checked with a number in place of each extent that depends on sizes. Each has
  // its own, which is the least from 2 up that no other extent has.
  std::map<int64_t, Dim> extents = {{0, 0}, {1, 1}};
  for (const Value* operand : node.AllInputs()) {
    for (const Dim& extent : operand->shape) {
      if (extent.fixed()) extents[extent] = extent;
    }
  }
  const auto stand_in = [&](const Dim& extent) {
    int64_t number = 0;
    for (const auto& [own, meant] : extents) {
      if (meant == extent) return own;
      if (own == number) ++number;
    }
    extents[number] = extent;
    return number;
  };
  std::vector<Numbers> shapes(node.input_count());
  for (int i = 0; i < node.input_count(); ++i) {
    std::ranges::transform(node.In(i).shape, std::back_inserter(shapes[i]), stand_in);
  }
  const absl::StatusOr<Einsum> einsum = ParseEinsum(node.Text("equation", ""), shapes);
  Require(einsum.ok(), "$0", einsum.status().message());
  Shape lengths;
  for (const auto& axis : einsum->axes) lengths.push_back(extents.at(axis.extent));
  std::vector<int> uses(einsum->axes.size());
  const auto count_uses = [&](const std::vector<int>& axes, int change) {
    for (const int axis : axes) {
      if (axis != Einsum::kBroadcast) uses[axis] += change;
    }
  };
  count_uses(einsum->output, 1);
  for (const std::vector<int>& axes : einsum->operands) count_uses(axes, 1);

  std::vector<Factor> factors;
  for (int i = 0; i < node.input_count(); ++i) {
    if (factors.size() == 2) {
      std::vector<int> kept;
      for (const int axis : Joined(factors[0].axes, factors[1].axes)) {
        const bool needed = axis != Einsum::kBroadcast && uses[axis] > 0;
        if (needed && std::ranges::count(kept, axis) == 0) kept.push_back(axis);
      }
      factors = {Contract(node.writer, lengths, factors, kept)};
    }
    factors.push_back({&node.In(i), einsum->operands[i]});
    count_uses(einsum->operands[i], -1);
  }
  node.Set(*Contract(node.writer, lengths, factors, einsum->output).value);
}

}  // namespace

OperatorTable ProductOperators() {
  return {
      {"Einsum", EinsumOperator},
      {"Gemm", Gemm},
      {"GroupedMatMul", GroupedMatMul},
      {"MatMul", MatMul},
  };
}

}  // namespace hone::importer
