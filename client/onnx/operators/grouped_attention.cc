// This is ONNX Runtime's GroupQueryAttention, which the exports of onnxruntime-genai use. Each
// sequence of a batch has its own length, and its new keys follow its own past ones in the cache.
// If the cache is a state, all sequences have the state's length, and no position depends on data.

#include <cmath>

#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

class GroupedAttention {
 public:
  explicit GroupedAttention(Node& node)
      : node_(node),
        writer_(node.writer),
        heads_({.integers = {node.Int("num_heads")}}),
        cache_heads_({.integers = {node.Int("kv_num_heads")}}),
        batch_(node.In(0, 3).shape[0]),
        length_(node.In(0).shape[1]) {}

  void Write() {
    for (const char* name : {"smooth_softmax", "qk_output"}) {
      Support(node_.Int(name, 0) <= 0, "hone lacks $0", name);
    }
    Support(node_.Int("causal", 1) == 1, "hone lacks causal=0");
    FindPositions();
    // No caller sees how a state is laid out, so it may as well keep what the window has left.
    Support(node_.Int("sliding_window_cache", 0) == 0 || kept_.has_value(),
            "hone takes sliding_window_cache only if the cache is a state");
    Sequence projections = Projections();
    for (const int i : {0, 1}) projections[i] = &Normalised(*projections[i], kQueryNorm + i);
    const Value& keys = Cache(Rotated(*projections[1], cache_heads_), kPastKeys);
    const Value& values = Cache(*projections[2], kPastKeys + 1);
    const Value& queries = Rotated(*projections[0], heads_);
    const Value& mixed = Mixed(Exponentials(queries, keys), values);
    node_.Set(Reshaped(writer_, Transposed(writer_, mixed, {0, 3, 1, 2, 4}),
                       {batch_, length_, values.shape[3] * heads_.integers[0]}));
    node_.Set(keys, 1);
    node_.Set(values, 2);
  }

 private:
  static constexpr int kPastKeys = 3;
  static constexpr int kLastPositions = 5;
  static constexpr int kTotalLength = 6;
  static constexpr int kCosines = 7;
  static constexpr int kPositionIds = 9;
  static constexpr int kQueryNorm = 14;

  // A cache that is longer than the sequences has room to spare, and keeps its length.
  void FindPositions() {
    const Shape total = node_.Extents(kTotalLength);
    Require(total.size() == 1, "total_sequence_length must be one number");
    const Value& last = node_.In(kLastPositions, 1);
    Require(last.shape[0] == last.elements() && Agree(last.shape[0], batch_),
            "seqlens_k needs one number for each sequence");
    if (node_.Has(kPastKeys) && writer_.Grows(node_.In(kPastKeys, 4), 2)) {
      kept_ = node_.In(kPastKeys).shape[2];
      capacity_ = *kept_ + length_;
      Require(Agree(total[0], capacity_),
              "total_sequence_length must count the state's positions and the new ones");
      return writer_.CheckEqual(last, capacity_ - 1,
                                "a state keeps no padded sequences, so a mask must be all ones, "
                                "and seqlens_k must be the last new position");
    }
    capacity_ =
        node_.Has(kPastKeys) ? Greatest(total[0], node_.In(kPastKeys, 4).shape[2]) : total[0];
    writer_.CheckIndices(last, 0, capacity_);
    // A prompt that is padded at its end has no past.
    const Value& flat = Reshaped(writer_, last, {last.shape[0]});
    past_ = &writer_.Compute(flat.shape, Format("max(i64($0) + 1 - $1, 0)", flat(), length_));
  }

  std::string Past(const std::string& sequence) const {
    if (kept_) return kept_->text();
    return (*past_)({Format("min($0, $1)", sequence, past_->shape[0] - 1)});
  }

  // Returns the queries, the keys and the values, which may come packed in the first input.
  Sequence Projections() {
    const int64_t heads = heads_.integers[0];
    const int64_t cache_heads = cache_heads_.integers[0];
    Require(heads > 0 && cache_heads > 0 && heads <= kMaxElements && heads % cache_heads == 0,
            "its $0 heads cannot share $1", heads, cache_heads);
    if (node_.Has(1)) return {&node_.In(0), &node_.In(1, 3), &node_.In(2, 3)};
    const Dim size = node_.In(0).shape[2] / (heads + (2 * cache_heads));
    return SplitAlong(writer_, node_.In(0), 2,
                      {size * heads, size * cache_heads, size * cache_heads});
  }

  // If the node has these weights, each head is normalised by its root mean square.
  const Value& Normalised(const Value& x, int weights) {
    const Attribute epsilon = {.reals = {static_cast<float>(node_.Real("qk_norm_epsilon", 1e-6))}};
    if (!node_.Has(weights)) return x;
    const Dim size = node_.In(weights, 1).shape[0];
    Require(size != 0, "its input $0 is empty", weights);
    const Value& heads = Reshaped(writer_, x, {batch_, length_, x.shape[2] / size, size});
    const Operand normalised = node_.Delegate(
        "RMSNormalization", {{&heads}, node_.OperandOf(weights)}, {{"epsilon", &epsilon}});
    return Reshaped(writer_, *normalised.value, x.shape);
  }

  // Returns the inputs from which RotaryEmbedding takes the angles of the new positions.
  std::vector<Operand> Angles() {
    const Indices own = OwnAxes(kept_ ? 3 : 2);
    const std::string position = Plus(Past(own[0]), own[1]);
    if (!kept_) {
      return {node_.OperandOf(kCosines),
              node_.OperandOf(kCosines + 1),
              {&writer_.Compute({batch_, length_}, position)}};
    }
    std::vector<Operand> tables;
    for (const int input : {kCosines, kCosines + 1}) {
      const Value& table = node_.In(input, 2);
      Require(NeverAbove(*kept_, table.shape[0]),
              "it has angles for $0 positions, and the state's capacity is $1", table.shape[0],
              kept_->range().high);
      // The sizes' ranges alone do not show that a call stays within the capacity.
      const std::string row = Format("min($0, $1)", position, table.shape[0] - 1);
      tables.push_back({&writer_.Compute({1, length_, table.shape[1]}, table({row, own[2]}))});
    }
    return tables;
  }

  const Value& Rotated(const Value& x, const Attribute& heads) {
    const Attribute interleaved = {.integers = {node_.Int("rotary_interleaved", 0)}};
    if (node_.Int("do_rotary", 0) == 0) return x;
    Support(!node_.Has(kPositionIds), "hone lacks the input position_ids");
    if (angles_.empty()) angles_ = Angles();
    const Attribute turned = {.integers = {2 * int64_t{node_.In(kCosines, 2).shape[1]}}};
    return *node_
                .Delegate("RotaryEmbedding", Joined({{&x}}, angles_),
                          {{"num_heads", &heads},
                           {"interleaved", &interleaved},
                           {"rotary_embedding_dim", &turned}})
                .value;
  }

  // Returns the past keys or values of each sequence, then the new ones, and then zeros.
  const Value& Cache(const Value& x, int past_input) {
    const int64_t heads = cache_heads_.integers[0];
    const Shape shape = {batch_, heads, capacity_, x.shape[2] / heads};
    const Indices own = OwnAxes(4);
    const std::string place = Cat(own[2], " - ", Past(own[0]));
    const Value& split = Reshaped(writer_, x, {batch_, length_, heads, shape[3]});
    if (kept_) {
      Require(node_.Has(past_input) && writer_.Grows(node_.In(past_input), 2),
              "its keys are a state, so its values must be too");
      return writer_.Extend(node_.In(past_input), Transposed(writer_, split, {0, 2, 1, 3}));
    }
    std::string earlier = "0";
    if (node_.Has(past_input) && node_.In(past_input).elements() != 0) {
      const Value& past = node_.In(past_input, 4);
      Require(past.shape[0] == batch_ && past.shape[1] == heads && past.shape[3] == shape[3],
              "its cache $0 does not fit", Show(past.shape));
      earlier = Format("($0 if $1 < $2 else 0)", past(own), own[2], past.shape[2]);
    }
    return writer_.Compute(shape, Format("$0 if $1 < 0 else $2 if $1 < $3 else 0", earlier, place,
                                         split({own[0], place, own[1], own[3]}), length_));
  }

  // Returns how much each query takes of each position, before a softmax's division. The axes are
  // the sequence, the cache's head, the query's head within its group, the query and the position.
  const Value& Exponentials(const Value& x, const Value& keys) {
    const int64_t cache_heads = cache_heads_.integers[0];
    const int64_t group = heads_.integers[0] / cache_heads;
    const Dim size = keys.shape[3];
    const Value& queries = Reshaped(writer_, x, {batch_, length_, cache_heads, group, size});
    const Indices own = OwnAxes(5);
    Product product = {&queries, &keys, {batch_, cache_heads, group, length_, capacity_}};
    const std::string term = product.terms.Add(size);
    product.left_at = {own[0], own[3], own[1], own[2], term};
    product.right_at = {own[0], own[1], own[4], term};
    const double scale = node_.Real("scale", 0);
    std::string score =
        Cat(product.Sum(writer_)(), " * ",
            Number(scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(int64_t{size}))));
    if (const double cap = node_.Real("softcap", 0); cap > 0)
      score = Format("tanh($0 / $1) * $1", score, Number(cap));
    // A query sees its own position and those before it, as far as its window reaches.
    const std::string position = Plus(Past(own[0]), own[3]);
    std::string visible = Cat(own[4], " <= ", position);
    if (const int64_t window = node_.Int("local_window_size", -1); window >= 0) {
      Require(window > 0, "its window has no positions");
      visible += Cat(" and ", position, " - ", own[4], " < ", window);
    }
    const Value& masked =
        writer_.Compute(product.shape, Format("$0 if $1 else -inf", score, visible));
    const Reduction row(product.shape, {4});
    const Value& peak = writer_.Reduce(Op::kMax, row.shape, row.terms, masked(row.source_at));
    // The mask is repeated here, which shows the later sums that they may skip what it hides.
    return writer_.Compute(
        product.shape, Format("exp($0 - $1) if $2 else 0", masked(), peak(row.result_at), visible));
  }

  // Dividing the results is cheaper than dividing the weights, but a narrow type could overflow.
  const Value& Mixed(const Value& exponentials, const Value& values) {
    const Reduction row(exponentials.shape, {4});
    const Value& total =
        writer_.Reduce(Op::kAdd, row.shape, row.terms, exponentials(row.source_at));
    const auto divided = [&](const Value& x) -> const Value& {
      return writer_.Compute(x.shape, x() + " / " + total(row.result_at));
    };
    return exponentials.type == Type::kF32 ? divided(Weighted(exponentials, values))
                                           : Weighted(divided(exponentials), values);
  }

  const Value& Weighted(const Value& weights, const Value& values) {
    const Indices own = OwnAxes(5);
    Product product = {&weights, &Converted(writer_, values, weights.type), weights.shape, {}, own};
    product.shape[4] = values.shape[3];
    product.left_at[4] = product.terms.Add(capacity_);
    product.right_at = {own[0], own[1], product.left_at[4], own[4]};
    return product.Sum(writer_);
  }

  Node& node_;
  WorkloadWriter& writer_;
  const Attribute heads_;
  const Attribute cache_heads_;
  const Dim batch_;
  const Dim length_;
  Dim capacity_;
  std::optional<Dim> kept_;  // If the cache is a state, this is its length.
  const Value* past_ =
      nullptr;  // Otherwise, this has the number of past positions of each sequence.
  std::vector<Operand> angles_;
};

}  // namespace

OperatorTable GroupedAttentionOperators() {
  return {
      {"com.microsoft.GroupQueryAttention", [](Node& node) { GroupedAttention(node).Write(); }}};
}

}  // namespace hone::importer
