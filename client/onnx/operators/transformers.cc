// These are the parts of a transformer that newer opsets have as single operators.

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

// Returns an input with the shape [batch, heads, length, size], which it has already if its rank is
// 4.
const Value& ByHeads(Node& node, int input, const char* heads_attribute) {
  const Value& x = node.In(input);
  const int64_t heads = node.Int(heads_attribute, 0);
  if (x.rank() == 4) return x;
  Require(x.rank() == 3 && heads > 0, "input $0 needs rank 4, or rank 3 and $1", input,
          heads_attribute);
  const Shape split = {x.shape[0], x.shape[1], heads, x.shape[2] / heads};
  return Transposed(node.writer, Reshaped(node.writer, x, split), {0, 2, 1, 3});
}

// Sets the output to `y`, with its heads joined again if ByHeads split them.
void SetFromHeads(Node& node, const Value& y) {
  if (node.In(0).rank() == 4) return node.Set(y);
  const Shape joined = {y.shape[0], y.shape[2], y.shape[1] * y.shape[3]};
  node.Set(Reshaped(node.writer, Transposed(node.writer, y, {0, 2, 1, 3}), joined));
}

// These are the positions of Attention's inputs after the queries, keys and values.
constexpr int kMaskInput = 3;
constexpr int kPastKeysInput = 4;
constexpr int kLengthsInput = 6;

// Returns the keys (input 1) or the values (input 2) with those of the cache before them, and sets
// the output of the same number to that.
const Value& WithPast(Node& node, int input) {
  const Value* all = &ByHeads(node, input, "kv_num_heads");
  const int past = kPastKeysInput + input - 1;
  if (node.Has(past)) all = &Concatenated(node.writer, {&node.In(past, 4), all}, 2);
  node.Set({.value = all, .declared = node.OperandOf(input).type()}, input);
  return *all;
}

// Returns the conditions on their positions under which a query sees a key.
std::vector<std::string> Visibility(Node& node, const Shape& scores) {
  const Indices own = OwnAxes(4);
  std::vector<std::string> conditions;
  std::string position =
      Plus(own[2], node.Has(kPastKeysInput) ? node.In(kPastKeysInput).shape[2] : Dim(0));
  if (node.Has(kLengthsInput)) {
    const std::string length = Along(node.In(kLengthsInput), 0, scores);
    position = Plus(Plus(own[2], length), -scores[2]);
    conditions.push_back(own[3] + " < " + length);
  }
  if (node.Int("is_causal", 0) != 0) conditions.push_back(own[3] + " <= " + position);
  if (const int64_t left = node.Int("left_window_size", -1); left >= 0) {
    conditions.push_back(Cat(position, " - ", own[3], " <= ", left));
  }
  if (const int64_t right = node.Int("right_window_size", -1); right >= 0) {
    conditions.push_back(Cat(own[3], " - (", position, ") <= ", right));
  }
  return conditions;
}

const Value& Masked(Node& node, const Value& scores) {
  std::vector<std::string> conditions = Visibility(node, scores.shape);
  std::string text = scores();
  if (node.Has(kMaskInput)) {
    const bool boolean = node.OperandOf(kMaskInput).boolean;
    const Value& given = node.In(kMaskInput, 1);
    const bool pads = node.opset() >= 24 && given.shape.back() != scores.shape[3] &&
                      NeverAbove(given.shape.back(), scores.shape[3]);
    const Value& whole =
        pads ? Padded(node.writer, given, {{scores.shape[3]}}, boolean ? "0" : "-inf") : given;
    const std::string mask = whole.In(scores.shape);
    if (boolean) conditions.push_back(mask + " != 0");
    if (!boolean) text += " + " + Cast(scores.type, mask);
  }
  if (!conditions.empty())
    absl::StrAppend(&text, " if ", absl::StrJoin(conditions, " and "), " else -inf");
  return node.writer.Compute(scores.shape, text);
}

// Multiplies each head of `left` by its group's head of `right`, which is transposed if `by_rows`
// is set.
const Value& HeadProduct(WorkloadWriter& writer, const Value& left, const Value& right,
                         bool by_rows) {
  Require(right.elements() != 0 && left.shape[0] == right.shape[0] && left.shape[1] > 0 &&
              left.shape[1] % right.shape[1] == 0 && left.shape[3] == right.shape[by_rows ? 3 : 2],
          "the shapes $0 and $1 do not multiply", Show(left.shape), Show(right.shape));
  const Indices own = OwnAxes(4);
  Product product = {&left, &right, left.shape, {}, own, own};
  product.shape[3] = right.shape[by_rows ? 2 : 3];
  product.right_at[1] = Quotient(own[1], left.shape[1] / right.shape[1]);
  product.right_at[2] = own[3];
  product.left_at[3] = product.right_at[by_rows ? 3 : 2] = product.terms.Add(left.shape[3]);
  return product.Sum(writer);
}

void Attention(Node& node) {
  node.Ignore({"softmax_precision"});  // It is always f32 or better.
  WorkloadWriter& writer = node.writer;
  const Value& queries = ByHeads(node, 0, "q_num_heads");
  const Value& products = HeadProduct(writer, queries, WithPast(node, 1), true);
  const Shape& shape = products.shape;
  const double scale = node.Real("scale", 1 / std::sqrt(static_cast<double>(queries.shape[3])));
  const Value& scores = writer.Compute(shape, products() + " * " + Number(scale));
  const double cap = node.Real("softcap", 0);
  const Value& capped = writer.Compute(
      shape, cap > 0 ? Format("tanh($0 / $1) * $1", scores(), Number(cap)) : scores());
  const Value& masked = Masked(node, capped);
  const Value* weights = &Softmax(writer, masked, {3});
  if (node.Has(kMaskInput) || node.Has(kLengthsInput) || node.Int("left_window_size", -1) >= 0) {
    // A query that sees no key gives zeros.
    weights = &writer.Compute(shape, Format("0 if $0 == -inf else $1", masked(), (*weights)()));
  }
  SetFromHeads(node, HeadProduct(writer, *weights,
                                 Converted(writer, WithPast(node, 2), weights->type), false));

  const Value* steps[] = {&scores, &capped, &masked, weights};
  const int64_t shown = node.Int("qk_matmul_output_mode", 0);
  Require(shown >= 0 && shown < std::ssize(steps), "qk_matmul_output_mode is $0", shown);
  node.Set(*steps[shown], 3);
}

void RotaryEmbedding(Node& node) {
  const Value& x = ByHeads(node, 0, "num_heads");
  const int64_t given = node.Int("rotary_embedding_dim", 0);
  const int64_t turned = given == 0 ? int64_t{x.shape[3]} : given;
  Require(turned > 0 && turned % 2 == 0 && turned <= x.shape[3],
          "it cannot rotate $0 of $1 elements", turned, x.shape[3]);
  const int64_t half = turned / 2;
  const bool interleaved = node.Int("interleaved", 0) != 0;
  const Indices own = OwnAxes(4);
  const std::string& i = own[3];

  const auto angle = [&](int input) {
    const Value& table = node.In(input, 2);
    const Value& places = node.Has(3) ? node.In(3, 2) : table;
    Indices at = {places.shape[0] == 1 ? "0" : own[0], own[2]};
    if (node.Has(3)) {
      node.writer.CheckIndices(places, 0, table.shape[0]);
      at = {places(at)};
    }
    at.push_back(interleaved ? Quotient(i, 2) : Remainder(i, half));
    return table(at);
  };
  const auto partner = [&](int64_t direction) {
    return x(Joined(Part(own, 0, 3), {Plus(i, direction * (interleaved ? 1 : half))}));
  };
  const std::string leads = interleaved ? i + " % 2 == 0" : Cat(i, " < ", half);
  SetFromHeads(node,
               node.writer.Compute(
                   x.shape, Format("$0 * $1 + (-$2 if $3 else $4) * $5 if $6 < $7 else $0", x(),
                                   angle(1), partner(1), leads, partner(-1), angle(2), i, turned)));
}

}  // namespace

OperatorTable TransformerOperators() {
  return {{"Attention", Attention}, {"RotaryEmbedding", RotaryEmbedding}};
}

}  // namespace hone::importer
