// These operators are recurrent layers. The inputs of all the steps are multiplied by their weights
// in one product, and both directions then go through one recurrence, side by side.

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"
#include "client/onnx/steps.h"

namespace hone::importer {
namespace {

// An activation takes this many of the node's alphas and betas. Those with a `formula`, in which $0
// is the input, $1 alpha and $2 beta, are no operators of their own.
struct GateFunction {
  const char* name;
  int parameters = 0;
  const char* formula = nullptr;
};

constexpr GateFunction kGateFunctions[] = {
    {"Affine", 2, "$0 * $1 + $2"},
    {"Elu", 1},
    {"HardSigmoid", 2},
    {"LeakyRelu", 1},
    {"Relu"},
    {"ScaledTanh", 2, "$1 * tanh($0 * $2)"},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", 1},
};

struct GateActivation {
  const GateFunction* function;
  std::optional<float> alpha;
  std::optional<float> beta;

  bool operator==(const GateActivation&) const = default;

  const Value& Apply(Node& node, const Value& x) const {
    if (function->formula != nullptr) {
      return node.writer.Compute(
          x.shape, Format(absl::string_view(function->formula), x(), Number(alpha.value_or(1)),
                          Number(beta.value_or(0))));
    }
    const Attribute given[] = {{.reals = {alpha.value_or(0)}}, {.reals = {beta.value_or(0)}}};
    AttributeViews attributes;
    if (alpha) attributes["alpha"] = &given[0];
    if (beta) attributes["beta"] = &given[1];
    return *node.Delegate(function->name, {{&x}}, attributes).value;
  }
};

// Returns the activations of one direction after those of the other.
std::vector<GateActivation> GateActivationsOf(Node& node, const std::vector<std::string>& usual,
                                              int64_t directions) {
  std::vector<std::string> names = directions == 1 ? usual : Joined(usual, usual);
  if (const Attribute* given = node.Find("activations")) {
    Require(given->texts.size() >= names.size(), "it needs $0 activations", names.size());
    names = Part(given->texts, 0, names.size());
  }
  const auto list = [&](const char* name) {
    return [given = node.Find(name), next = size_t{0}]() mutable -> std::optional<float> {
      if (given == nullptr || next == given->reals.size()) return std::nullopt;
      return given->reals[next++];
    };
  };
  auto next_alpha = list("activation_alpha");
  auto next_beta = list("activation_beta");
  std::vector<GateActivation> activations;
  for (const std::string& name : names) {
    const auto* function = std::ranges::find_if(kGateFunctions, [&](const GateFunction& known) {
      return absl::EqualsIgnoreCase(known.name, name);
    });
    Support(function != std::end(kGateFunctions), "hone lacks the activation '$0'",
            Printable(name));
    activations.push_back({function, function->parameters > 0 ? next_alpha() : std::nullopt,
                           function->parameters > 1 ? next_beta() : std::nullopt});
  }
  return activations;
}

// Holds what RNN, GRU and LSTM share. A value of one step has the shape [directions, batch, n],
// where n is the hidden size or that of several gates.
class RecurrentLayer {
 public:
  RecurrentLayer(Node& node, int64_t gates, const std::vector<std::string>& usual_activations)
      : node_(node), writer_(node.writer), gates_(gates), batch_first_(node.Int("layout", 0) != 0) {
    const std::string direction = node.Text("direction", "forward");
    Require(direction == "forward" || direction == "reverse" || direction == "bidirectional",
            "direction is '$0'", direction);
    if (direction != "reverse") reversed_.push_back(false);
    if (direction != "forward") reversed_.push_back(true);
    activations_ = GateActivationsOf(node, usual_activations, directions());
    const Value& x = node.In(0, 3);
    length_ = x.shape[batch_first_ ? 1 : 0];
    batch_ = x.shape[batch_first_ ? 0 : 1];
    hidden_ = node.Int("hidden_size", node.In(2, 3).shape[2]);
    Support(x.elements() != 0 && hidden_ > 0, "its input or its state has no elements");
    Expect(0, Part(x.shape, 0, 3));
    Expect(1, {directions(), gates * hidden_, x.shape[2]});
    Expect(2, {directions(), gates * hidden_, hidden_});
    Expect(3, {directions(), 2 * gates * hidden_});
    Expect(4, {batch_});
    if (node.Has(4)) writer_.CheckIndices(node.In(4), 0, length_ + 1);
  }

  int64_t directions() const { return std::ssize(reversed_); }
  int64_t hidden() const { return hidden_; }

  void Expect(int input, const Shape& shape) {
    if (!node_.Has(input)) return;
    Require(std::ranges::equal(node_.In(input).shape, shape, Agree),
            "input $0 has the shape $1, and needs $2", input, Show(node_.In(input).shape),
            Show(shape));
  }

  // Starts the steps. The recurrent biases of the first `biased` gates are added to the inputs.
  void Begin(int64_t biased) {
    const Value& projected = ProjectInputs(biased);
    steps_.emplace(writer_, length_);
    inputs_ = &Compute(gates_, ByDirection([&](int direction) {
                         return projected({TimeOf(direction, kStep), "b",
                                           Plus("c", direction * gates_ * hidden_)});
                       }));
  }

  // Returns a state before the step. This input, if the node has it, gives its first value.
  const Value& Carry(int input) {
    const Shape shape = StepShape(1);
    Expect(input, batch_first_ ? Shape{batch_, directions(), hidden_} : shape);
    const Value& initial = node_.Has(input)
                               ? SwapIfBatchFirst(node_.In(input))
                               : writer_.Uniform(shape, FromInteger(0, node_.In(0).type));
    return *before_.emplace_back(
        &steps_->Carry(Converted(writer_, Expanded(initial), node_.In(0).type)));
  }

  const Value& Compute(int64_t gates, const std::string& text) {
    return writer_.Compute(StepShape(gates), text);
  }

  // Returns the product of a state and the recurrent weights of `count` gates from `first` on.
  const Value& Multiply(const Value& state, int64_t first, int64_t count) {
    Terms terms;
    const std::string k = terms.Add(hidden_);
    return writer_.Reduce(
        Op::kAdd, StepShape(count), terms,
        Cat(state({"a", "b", k}), " * ", node_.In(2)({"a", Plus("c", first * hidden_), k})));
  }

  // These return the text that reads one gate's part of a value, of the projected inputs, and of a
  // tensor of weights with a row for each direction.
  std::string Gate(const Value& value, int64_t gate) const {
    return value({"a", "b", Plus("c", gate * hidden_)});
  }
  std::string Input(int64_t gate) const { return Gate(*inputs_, gate); }
  std::string Weight(int input, int64_t gate) {
    return node_.In(input)({"a", Plus("c", gate * hidden_)});
  }

  // Applies the node's activation number `which` to a gate.
  const Value& ActivateGate(size_t which, std::string text) {
    if (node_.Find("clip") != nullptr) {
      text = Format("min(max($0, -$1), $1)", text, Number(node_.Real("clip", 0)));
    }
    return Activate(which, Compute(1, text));
  }

  const Value& Activate(size_t which, const Value& x) {
    const GateActivation& first = activations_[which];
    const GateActivation& last =
        activations_[which + activations_.size() - activations_.size() / directions()];
    if (first == last) return first.Apply(node_, x);
    return Compute(1, ByDirection([&](int direction) {
                     return (direction == 0 ? first : last).Apply(node_, x)();
                   }));
  }

  // Takes the states after a step, the hidden one first, and sets the node's outputs.
  void Finish(Sequence next) {
    // A sequence's states stand still at the times that are past its end.
    for (size_t i = 0; i < next.size() && node_.Has(4); ++i) {
      const std::string time = ByDirection([&](int direction) { return TimeOf(direction, kStep); });
      next[i] = &Compute(1, Format("$0 if $1 < i64($2) else $3", (*next[i])(), time,
                                   node_.In(4)({"b"}), (*before_[i])()));
    }
    const Sequence last = steps_->Finish(next);
    SetSequenceOutput(*next[0]);
    for (int i = 0; i < std::ssize(last); ++i) {
      // As in ONNX Runtime, an empty sequence ends with states of 0.
      const Value& state = Compute(1, ZeroPastEnd((*last[i])(), "0", "b"));
      node_.Set(SwapIfBatchFirst(state), 1 + i);
    }
  }

 private:
  Shape StepShape(int64_t gates) const { return {directions(), batch_, gates * hidden_}; }

  const Value& Expanded(const Value& x) {
    return x.shape == StepShape(1) ? x : Compute(1, x.In(StepShape(1)));
  }

  const Value& SwapIfBatchFirst(const Value& x) {
    return batch_first_ ? Transposed(writer_, x, {1, 0, 2}) : x;
  }

  // Converts between the number of a step and the time that it works on, either way.
  std::string TimeOf(int direction, const std::string& step) const {
    return reversed_[direction] ? Cat(length_ - 1, " - ", step) : step;
  }

  std::string ByDirection(absl::FunctionRef<std::string(int)> text,
                          const std::string& axis = "a") const {
    const std::string first = text(0);
    return directions() == 1 ? first : Format("($0 if $1 == 0 else $2)", first, axis, text(1));
  }

  std::string ZeroPastEnd(const std::string& text, const std::string& time,
                          const std::string& sequence) {
    if (!node_.Has(4)) return text;
    return Format("$0 if $1 < i64($2) else 0", text, time, node_.In(4)({sequence}));
  }

  // Returns a tensor of the shape [time, batch, all the gates of all directions].
  const Value& ProjectInputs(int64_t biased) {
    const Value& x = SwapIfBatchFirst(node_.In(0));
    const int64_t width = gates_ * hidden_;
    const Value& weights = Reshaped(writer_, node_.In(1), {directions() * width, x.shape[2]});
    const Value& product = MatrixProduct(x, Transposed(writer_, weights, {1, 0})).Sum(writer_);
    if (!node_.Has(3)) return product;
    const Value& biases = node_.In(3);
    const Value& both = writer_.Compute({directions(), width},
                                        Format("$0 + ($1 if b < $2 else 0)", biases(),
                                               biases({"a", Plus("b", width)}), biased * hidden_));
    const Value& bias = writer_.AsWeights(Reshaped(writer_, both, {directions() * width}));
    return writer_.Compute(product.shape, Cat(product(), " + ", bias({"c"})));
  }

  void SetSequenceOutput(const Value& hidden) {
    const Shape shape = batch_first_ ? Shape{batch_, length_, directions(), hidden_}
                                     : Shape{length_, directions(), batch_, hidden_};
    const std::string time = batch_first_ ? "b" : "a";
    const std::string side = batch_first_ ? "c" : "b";
    const std::string sequence = batch_first_ ? "a" : "c";
    const auto read = [&](int direction) {
      return AtStep(hidden({side, sequence, "d"}), TimeOf(direction, time));
    };
    node_.Set(writer_.Compute(shape, ZeroPastEnd(ByDirection(read, side), time, sequence)));
  }

  Node& node_;
  WorkloadWriter& writer_;
  int64_t gates_;
  bool batch_first_;
  std::vector<bool> reversed_;  // It has an entry for each direction.
  std::vector<GateActivation> activations_;
  Dim length_;
  Dim batch_;
  int64_t hidden_ = 0;
  std::optional<Steps> steps_;
  const Value* inputs_ = nullptr;  // These are the projected inputs of a step.
  Sequence before_;
};

void Rnn(Node& node) {
  RecurrentLayer layer(node, 1, {"Tanh"});
  layer.Begin(/*biased=*/1);
  const Value& sums = layer.Multiply(layer.Carry(5), 0, 1);
  layer.Finish({&layer.ActivateGate(0, Cat(layer.Input(0), " + ", sums()))});
}

void Gru(Node& node) {
  enum : uint8_t { kUpdate, kReset, kCandidate, kGates };
  RecurrentLayer layer(node, kGates, {"Sigmoid", "Tanh"});
  const bool resets_last = node.Int("linear_before_reset", 0) != 0;
  layer.Begin(/*biased=*/resets_last ? kCandidate : kGates);
  const Value& hidden = layer.Carry(5);
  const Value& sums = layer.Multiply(hidden, 0, resets_last ? kGates : kCandidate);
  const auto gate = [&](int which) -> const Value& {
    return layer.ActivateGate(0, Cat(layer.Input(which), " + ", layer.Gate(sums, which)));
  };
  const Value& reset = gate(kReset);
  std::string memory;
  if (resets_last) {
    memory = Format("$0 * ($1$2)", reset(), layer.Gate(sums, kCandidate),
                    node.Has(3) ? " + " + layer.Weight(3, kGates + kCandidate) : "");
  } else {
    memory = layer.Multiply(layer.Compute(1, Cat(reset(), " * ", hidden())), kCandidate, 1)();
  }
  const Value& candidate = layer.ActivateGate(1, Cat(layer.Input(kCandidate), " + ", memory));
  layer.Finish({&layer.Compute(
      1, Format("(1 - $0) * $1 + $0 * $2", gate(kUpdate)(), candidate(), hidden()))});
}

void Lstm(Node& node) {
  enum : uint8_t { kInput, kOutput, kForget, kCandidate, kGates };
  constexpr int kPeepholes = 7;
  RecurrentLayer layer(node, kGates, {"Sigmoid", "Tanh", "Tanh"});
  layer.Expect(kPeepholes, {layer.directions(), 3 * layer.hidden()});
  layer.Begin(/*biased=*/kGates);
  const Value& hidden = layer.Carry(5);
  const Value& cell = layer.Carry(6);
  const Value& sums = layer.Multiply(hidden, 0, kGates);
  const auto gate = [&](int which, const Value& seen) {
    std::string text = Cat(layer.Input(which), " + ", layer.Gate(sums, which));
    if (which != kCandidate && node.Has(kPeepholes)) {
      text += Cat(" + ", layer.Weight(kPeepholes, which), " * ", seen());
    }
    return layer.ActivateGate(which == kCandidate ? 1 : 0, text)();
  };
  const std::string input = gate(kInput, cell);
  const std::string forget =
      node.Int("input_forget", 0) != 0 ? Cat("(1 - ", input, ")") : gate(kForget, cell);
  const Value& next_cell =
      layer.Compute(1, Format("$0 * $1 + $2 * $3", forget, cell(), input, gate(kCandidate, cell)));
  const std::string output = gate(kOutput, next_cell);
  layer.Finish({&layer.Compute(1, Cat(output, " * ", layer.Activate(2, next_cell)())), &next_cell});
}

}  // namespace

OperatorTable RecurrentOperators() { return {{"GRU", Gru}, {"LSTM", Lstm}, {"RNN", Rnn}}; }

}  // namespace hone::importer
