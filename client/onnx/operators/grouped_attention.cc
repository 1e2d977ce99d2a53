// This is ONNX Runtime's GroupQueryAttention, which the exports of onnxruntime-genai use. Each
// sequence of a batch has its own length, and its new keys follow its own past ones in the cache.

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
    for (const char* name : {"smooth_softmax", "sliding_window_cache", "qk_output"}) {
      Support(node_.Int(name, 0) <= 0, "hone lacks $0", name);
    }
    Support(node_.Int("causal", 1) == 1, "hone lacks causal=0");
    FindPositions();
    const Sequence projections = Projections();
    const Value& keys = Cache(Rotated(*projections[1], cache_heads_), kPastKeys);
    const Value& values = Cache(*projections[2], kPastKeys + 1);
    AttributeViews attributes = {{"q_num_heads", &heads_}};
    for (const char* name : {"scale", "softcap"}) {
      if (node_.Real(name, 0) != 0) attributes[name] = node_.Find(name);
    }
    const Operand visible = {.value = &Visibility(), .boolean = true};
    node_.Set(*node_
                   .Delegate("Attention",
                             {{&Rotated(*projections[0], heads_)}, {&keys}, {&values}, visible},
                             attributes)
                   .value);
    node_.Set(keys, 1);
    node_.Set(values, 2);
  }

 private:
  static constexpr int kPastKeys = 3;
  static constexpr int kLastPositions = 5;
  static constexpr int kTotalLength = 6;
  static constexpr int kCosines = 7;
  static constexpr int kPositionIds = 9;

  // A cache that is longer than the sequences has room to spare, and keeps its length.
  void FindPositions() {
    const Shape total = node_.Extents(kTotalLength);
    Require(total.size() == 1, "total_sequence_length must be one number");
    capacity_ =
        node_.Has(kPastKeys) ? Greatest(total[0], node_.In(kPastKeys, 4).shape[2]) : total[0];
    const Value& last = node_.In(kLastPositions, 1);
    Require(last.shape[0] == last.elements() && Agree(last.shape[0], batch_),
            "seqlens_k needs one number for each sequence");
    writer_.CheckIndices(last, 0, capacity_);
    // A prompt that is padded at its end has no past.
    const Value& flat = Reshaped(writer_, last, {last.shape[0]});
    past_ = &writer_.Compute(flat.shape, Format("max(i64($0) + 1 - $1, 0)", flat(), length_));
  }

  std::string Past(const std::string& sequence) const {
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

  const Value& Rotated(const Value& x, const Attribute& heads) {
    const Attribute interleaved = {.integers = {node_.Int("rotary_interleaved", 0)}};
    if (node_.Int("do_rotary", 0) == 0) return x;
    Support(!node_.Has(kPositionIds), "hone lacks the input position_ids");
    const Indices own = OwnAxes(2);
    if (!positions_) positions_ = &writer_.Compute({batch_, length_}, Plus(Past(own[0]), own[1]));
    const Attribute turned = {.integers = {2 * int64_t{node_.In(kCosines, 2).shape[1]}}};
    return *node_
                .Delegate(
                    "RotaryEmbedding",
                    {{&x}, node_.OperandOf(kCosines), node_.OperandOf(kCosines + 1), {positions_}},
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

  // A query sees its own position and those before it, as far as its window reaches.
  const Value& Visibility() {
    const Indices own = OwnAxes(4);
    const std::string distance = Cat(Past(own[0]), " + ", own[2], " - ", own[3]);
    const int64_t window = node_.Int("local_window_size", -1);
    return writer_.Compute(
        {batch_, 1, length_, capacity_},
        Cast(Type::kU8, Cat("0 <= ", distance, window < 0 ? "" : Cat(" < ", window))));
  }

  Node& node_;
  WorkloadWriter& writer_;
  const Attribute heads_;
  const Attribute cache_heads_;
  const Dim batch_;
  const Dim length_;
  Dim capacity_;
  const Value* past_ = nullptr;  // This has the number of past positions of each sequence.
  const Value* positions_ = nullptr;
};

}  // namespace

OperatorTable GroupedAttentionOperators() {
  return {
      {"com.microsoft.GroupQueryAttention", [](Node& node) { GroupedAttention(node).Write(); }}};
}

}  // namespace hone::importer
