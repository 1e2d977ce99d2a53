// These are ONNX Runtime's own operators for attention. Each rearranges its inputs for the standard
// operator.

#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

// Returns the condition that a mask of padding lets a query see a key, in a stage of this shape.
std::string KeptByMask(WorkloadWriter& writer, const Value& mask, const Shape& shape) {
  const Indices own = OwnAxes(4);
  const Dim& batch = shape[0];
  if (mask.rank() == 2 || mask.rank() == 3) {
    const Shape ones(4 - mask.rank(), 1);
    return Reshaped(writer, mask, Joined(Joined({mask.shape[0]}, ones), Part(mask.shape, 1)))
               .In(shape) +
           " > 0";
  }
  // The mask has the end of each sequence, and may then have the start of each.
  const bool has_starts = mask.rank() == 1 && mask.shape[0] == 2 * batch;
  Support(has_starts || (mask.rank() == 1 && Agree(mask.shape[0], batch)),
          "hone lacks masks of the shape $0", Show(mask.shape));
  const std::string ends =
      own[3] + " < " + mask({Format("min($0, $1)", own[0], mask.shape[0] - 1)});
  return has_starts ? Cat(ends, " and ", mask({Plus(own[0], batch)}), " <= ", own[3]) : ends;
}

// These are the operands of attention. The queries have the shape [batch, length, heads * size].
// The keys and values have that form too, or [batch, heads, length, size], as the past ones do.
struct AttentionOperands {
  Sequence projections;  // These are the queries, the keys and the values.
  Operand past_keys;
  Operand past_values;
  Operand padding;
  Operand bias;  // It is added to the scores.
};

// Returns the result, and then the keys and the values with the past ones before them.
std::vector<Operand> Attend(Node& node, const AttentionOperands& operands) {
  WorkloadWriter& writer = node.writer;
  const Value& queries = *operands.projections[0];
  const Value& keys = *operands.projections[1];
  Require(queries.rank() == 3 && keys.rank() >= 3, "its queries $0 and keys $1 do not fit",
          Show(queries.shape), Show(keys.shape));
  Operand added = operands.bias;
  const std::string penalty = Number(node.Real("mask_filter_value", -10000));
  if (const Value* mask = operands.padding.value) {
    Dim total = keys.shape[keys.rank() - 2];
    if (const Value* past = operands.past_keys.value) total += past->shape[2];
    const Shape shape = {queries.shape[0], 1, mask->rank() == 3 ? queries.shape[1] : Dim(1), total};
    const Operand penalties = {&writer.Compute(
        shape,
        Cast(queries.type, Format("0 if $0 else $1", KeptByMask(writer, *mask, shape), penalty)))};
    added = added.present() ? node.Delegate("Add", {added, penalties}, {}) : penalties;
  }
  const Attribute heads = {.integers = {node.Int("num_heads")}};
  const bool causal = node.Int("unidirectional", 0) != 0 && queries.shape[1] != 1;
  const Attribute is_causal = {.integers = {causal ? 1 : 0}};
  AttributeViews attributes = {
      {"q_num_heads", &heads}, {"kv_num_heads", &heads}, {"is_causal", &is_causal}};
  if (node.Real("scale", 0) != 0) attributes["scale"] = node.Find("scale");
  std::vector<Operand> results = node.DelegateAll("Attention",
                                                  {{&queries},
                                                   {&keys},
                                                   {operands.projections[2]},
                                                   added,
                                                   operands.past_keys,
                                                   operands.past_values},
                                                  attributes, 3);
  // The node's own inputs, and not these operands, say which type the model gives the results.
  for (Operand& result : results) result.declared.reset();
  return results;
}

Operand OptionalOfRank(Node& node, int input, int rank) {
  Require(!node.Has(input) || node.In(input).rank() == rank, "input $0 must have rank $1", input,
          rank);
  return node.Optional(input);
}

// Sets the outputs of a node whose cache is one tensor, which holds the keys and then the values.
void AttendWithOneCache(Node& node, AttentionOperands operands, int cache) {
  WorkloadWriter& writer = node.writer;
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
    Support(node.Int(name, 0) == 0, "hone lacks $0=1", name);
  }
  node.Ignore({"rotary_embedding_dim"});
  if (const Value* past = OptionalOfRank(node, cache, 5).value) {
    const Sequence halves = SplitAlong(writer, *past, 0, {1, 1});
    operands.past_keys = {&Reshaped(writer, *halves[0], Part(past->shape, 1))};
    operands.past_values = {&Reshaped(writer, *halves[1], Part(past->shape, 1))};
  }
  const std::vector<Operand> results = Attend(node, operands);
  node.Set(results[0]);
  if (node.output_count() > 1 && results[1].value->shape == results[2].value->shape) {
    node.Set(Stacked(writer, {results[1].value, results[2].value}, 0), 1);
  }
}

// Cuts the last axis of an input into the parts for the queries, the keys and the values. An input
// that is left out, or is a single number, serves all three as it is.
std::vector<Operand> ByProjection(Node& node, int input) {
  const Shape widths =
      ShapeOf(node.Ints("qkv_hidden_sizes").value_or(Numbers(3, node.In(1, 2).shape[1] / 3)));
  Require(widths.size() == 3, "qkv_hidden_sizes is $0", Show(widths));
  std::vector<Operand> parts(widths.size(), node.Optional(input));
  if (!node.Has(input) || node.In(input).elements() == 1) return parts;
  const Value& x = node.In(input);
  const Sequence cut = SplitAlong(node.writer, x, x.rank() - 1, widths);
  for (size_t i = 0; i < cut.size(); ++i) parts[i] = {cut[i]};
  return parts;
}

// This one also makes the queries, keys and values, from one input and one matrix of weights.
void ProjectingAttention(Node& node) {
  AttentionOperands operands = {.padding = node.Optional(3), .bias = OptionalOfRank(node, 5, 4)};
  const std::vector<Operand> weights = ByProjection(node, 1);
  const std::vector<Operand> biases = ByProjection(node, 2);
  for (size_t i = 0; i < weights.size(); ++i) {
    Operand projection = node.Delegate("MatMul", {node.OperandOf(0), weights[i]}, {});
    if (node.Has(2)) projection = node.Delegate("Add", {projection, biases[i]}, {});
    operands.projections.push_back(projection.value);
  }
  AttendWithOneCache(node, operands, 4);
}

// This is like ProjectingAttention, but its input and its weights are 8-bit integers.
void QAttention(Node& node) {
  AttentionOperands operands = {.padding = node.Optional(5)};
  const std::vector<Operand> weights = ByProjection(node, 1);
  const std::vector<Operand> biases = ByProjection(node, 2);
  const std::vector<Operand> scales = ByProjection(node, 4);
  const std::vector<Operand> zeros = ByProjection(node, 7);
  for (size_t i = 0; i < weights.size(); ++i) {
    const std::vector<Operand> inputs = {node.OperandOf(0), weights[i],       node.OperandOf(3),
                                         scales[i],         node.Optional(6), zeros[i],
                                         biases[i]};
    operands.projections.push_back(
        node.Delegate("com.microsoft.MatMulIntegerToFloat", inputs, {}).value);
  }
  AttendWithOneCache(node, operands, 8);
}

// Returns the projections that are packed in a tensor of [batch, length, heads, count, size].
Sequence Unpacked(WorkloadWriter& writer, const Value& x, int64_t count) {
  Sequence parts = SplitAlong(writer, x, 3, Shape(count, 1));
  for (const Value*& part : parts) {
    part = &Reshaped(writer, *part, {x.shape[0], x.shape[1], x.shape[2] * x.shape[4]});
  }
  return parts;
}

void MultiHeadAttention(Node& node) {
  WorkloadWriter& writer = node.writer;
  Sequence projections = node.In(0).rank() == 5 ? Unpacked(writer, node.In(0), 3)
                         : node.In(1).rank() == 5
                             ? Joined({&node.In(0, 3)}, Unpacked(writer, node.In(1), 2))
                             : Sequence{&node.In(0, 3), &node.In(1, 3), &node.In(2, 3)};
  if (node.Has(3)) {
    Shape widths;
    for (const Value* x : projections) {
      widths.push_back(x->rank() == 4 ? x->shape[1] * x->shape[3] : x->shape.back());
    }
    const Sequence biases = SplitAlong(writer, node.In(3, 1), 0, widths);
    // Keys and values that are split into heads come from a cache, and have their bias already.
    for (size_t i = 0; i < projections.size(); ++i) {
      if (projections[i]->rank() != 3) continue;
      projections[i] = node.Delegate("Add", {{projections[i]}, {biases[i]}}, {}).value;
    }
  }
  const std::vector<Operand> results = Attend(node, {.projections = projections,
                                                     .past_keys = OptionalOfRank(node, 6, 4),
                                                     .past_values = OptionalOfRank(node, 7, 4),
                                                     .padding = node.Optional(4),
                                                     .bias = OptionalOfRank(node, 5, 4)});
  for (int i = 0; i < std::ssize(results); ++i) node.Set(results[i], i);
}

// The positions come before the tables here, and may be just that of the first token.
void FusedRotaryEmbedding(Node& node) {
  Support(node.Int("is_packed_batching", 0) == 0, "hone lacks is_packed_batching=1");
  Support(node.Real("scale", 1) == 1, "hone lacks a scale other than 1");
  const Value& x = node.In(0, 3);
  const Value* places = &node.In(1);
  if (places->rank() < 2) {
    places = &node.writer.Compute({1, x.shape[x.rank() - 2]},
                                  Along(*places, -1, {}) + " + " + OwnAxes(2)[1]);
  }
  const int64_t given = node.Int("num_heads", 0);
  const Attribute heads = {
      .integers = {given > 0 ? given : int64_t{x.shape.back() / (2 * node.In(2, 2).shape[1])}}};
  AttributeViews attributes = node.TakeAttributes();
  attributes["num_heads"] = &heads;
  node.Set(node.Delegate("RotaryEmbedding",
                         {node.OperandOf(0), node.OperandOf(2), node.OperandOf(3), {places}},
                         attributes));
}

}  // namespace

OperatorTable FusedAttentionOperators() {
  return {{"com.microsoft.Attention", ProjectingAttention},
          {"com.microsoft.MultiHeadAttention", MultiHeadAttention},
          {"com.microsoft.QAttention", QAttention},
          {"com.microsoft.RotaryEmbedding", FusedRotaryEmbedding}};
}

}  // namespace hone::importer
