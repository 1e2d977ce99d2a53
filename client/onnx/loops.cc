#include "client/onnx/loops.h"

#include <algorithm>
#include <utility>

#include "client/onnx/order.h"
#include "client/onnx/stages.h"
#include "client/onnx/steps.h"

namespace hone::importer {
namespace {

constexpr int64_t kMostUnrolled = 1024;
// A recurrence goes through all its steps even after its condition has failed. A trip count above
// this is taken to mean that there is none.
constexpr int64_t kMostStepsWithExit = 1 << 20;

// Says along which axis, and in which direction, the iterations lie in a tensor.
struct Traversal {
  int64_t axis = 0;
  bool reversed = false;
};

// This is the form that Loop and Scan share.
struct Iterations {
  const char* op_type;
  const Graph* body;
  Dim count;
  std::optional<Operand> condition;  // If there is one, the loop stops once it is false.
  std::vector<Operand> carried;
  std::vector<Traversal> stacks;

  // The body's outputs start with this many conditions. The carried values follow, and then a part
  // of each stacked output.
  size_t conditions = 0;
  // Returns the body's inputs, given the number of the iteration and the carried values.
  std::function<std::vector<Operand>(const Value&, const std::vector<Operand>&)> inputs;
};

Operand Like(const Operand& like, const Value& value) {
  return {&value, like.boolean, like.type()};
}

// Returns the name of the tensor that a body appends to a carried sequence, if that is all that it
// does with the sequence. PyTorch exports `outputs.append(y)` so.
std::optional<std::string> AppendedItem(const Graph& body, const std::string& before,
                                        const std::string& after) {
  std::optional<std::string> item;
  for (const NodeRecord& node : body.nodes) {
    const std::vector<std::string> read = NamesReadBy(node);
    if (std::ranges::count(read, after) > 0) return std::nullopt;
    if (std::ranges::count(read, before) == 0) continue;
    if (node.op_type != "SequenceInsert" || !node.domain.empty() || node.inputs.size() != 2 ||
        node.outputs[0] != after) {
      return std::nullopt;
    }
    item = node.inputs[1];
  }
  return item;
}

class LoopWriter {
 public:
  LoopWriter(WorkloadWriter& writer, const Iterations& loop, const LoopContext& context)
      : writer_(writer), loop_(loop), context_(context) {}

  std::vector<Operand> Write() {
    const bool never_starts = (loop_.count.fixed() && loop_.count <= 0) ||
                              (loop_.condition && loop_.condition->value->IsAll(0));
    const bool folds =
        context_.reads_only_known && loop_.count.fixed() && loop_.count <= kMostUnrolled;
    if (never_starts || folds) return Unroll("");
    try {
      return Recur();
    } catch (const NotSupported& refusal) {
      return Unroll(Cat(", and it cannot be a recurrence: ", refusal.what()));
    }
  }

 private:
  void BeginOwnLayer() { writer_.BeginLayer(context_.name, loop_.op_type); }

  // Returns what the body is given for each carried value. A sequence starts empty in each step, so
  // that it ends with just the item of that step.
  std::vector<Operand> Carry(Steps& steps) const {
    std::vector<Operand> before;
    for (const Operand& initial : loop_.carried) {
      if (initial.value != nullptr) {
        before.push_back(Like(initial, steps.Carry(*initial.value)));
        continue;
      }
      const Graph& body = *loop_.body;
      const size_t first_input = body.inputs.size() - loop_.carried.size();
      Support(loop_.conditions > 0 && initial.sequence->empty() && initial.stack == nullptr &&
                  AppendedItem(body, body.inputs[first_input + before.size()].name,
                               body.outputs[loop_.conditions + before.size()].name),
              "it does more with a sequence than to append to an empty one");
      before.push_back(initial);
    }
    return before;
  }

  std::vector<Operand> Recur() {
    Support(!loop_.count.fixed() || loop_.count <= HighestInteger(Type::kI32),
            "it has no trip count below 2^31");
    BeginOwnLayer();
    Steps steps(writer_, Greatest(loop_.count, 0));
    const std::vector<Operand> before = Carry(steps);
    const std::vector<Operand> outputs =
        *context_.run(*loop_.body, loop_.inputs(steps.Counter(), before), std::nullopt);
    BeginOwnLayer();
    std::vector<Operand> results = Part(outputs, loop_.conditions);
    Sequence previous;
    Sequence next;
    for (size_t i = 0; i < results.size(); ++i) {
      const bool appends = i < before.size() && before[i].value == nullptr;
      Support(appends ? results[i].sequence != nullptr : results[i].value != nullptr,
              "an output of its body is not a tensor");
      if (i >= before.size() || appends) continue;
      previous.push_back(before[i].value);
      next.push_back(results[i].value);
    }
    const Value* active = nullptr;
    if (MayStop(outputs)) {
      Support(next.size() == results.size(), "its condition decides the length of an output");
      active = &HoldAfterExit(steps, *outputs[0].value, previous, next);
    }
    const Sequence last = steps.Finish(next, active);

    auto state = last.begin();
    for (size_t i = 0; i < results.size(); ++i) {
      Operand& result = results[i];
      if (i >= before.size()) {
        const Traversal& along = loop_.stacks[i - before.size()];
        const int axis = NormalAxis(along.axis, result.value->rank() + 1);
        result = Like(result, steps.Stack(*result.value, axis, along.reversed));
      } else if (result.value != nullptr) {
        result = Like(result, **state++);
      } else {
        result.stack = &steps.Stack(*result.sequence->front(), 0);
        result.sequence = std::make_shared<Sequence>();
      }
    }
    return results;
  }

  bool MayStop(const std::vector<Operand>& outputs) const {
    if (!loop_.condition) return false;
    Support(outputs[0].value != nullptr && outputs[0].value->elements() == 1,
            "its condition is not a single value");
    return !loop_.condition->value->IsAll(1) || !outputs[0].value->IsAll(1);
  }

  // Makes the states keep their values once the condition has failed, and adds the condition to
  // them. Returns whether each step takes place.
  const Value& HoldAfterExit(Steps& steps, const Value& condition, const Sequence& previous,
                             Sequence& next) {
    Support(loop_.count.range().high <= kMostStepsWithExit,
            "it has a condition, and a trip count above $0", kMostStepsWithExit);
    const Value& active = steps.Carry(Reshaped(writer_, *loop_.condition->value, {}));
    for (size_t i = 0; i < next.size(); ++i) {
      Support(next[i]->shape == previous[i]->shape, "a value that it carries changes its shape");
      next[i] = &writer_.Compute(next[i]->shape, Format("$0 if $1 != 0 else $2", (*next[i])(),
                                                        active(), (*previous[i])()));
    }
    next.push_back(&writer_.Compute(
        {}, Format("u8($0 != 0 and $1 != 0)", active(), Reshaped(writer_, condition, {})())));
    return active;
  }

  // `why` ends the message of a refusal.
  std::vector<Operand> Unroll(const std::string& why) {
    Support(loop_.count.fixed(), "its trip count is a size$0", why);
    std::optional<Operand> condition = loop_.condition;
    const size_t carried = loop_.carried.size();
    std::vector<Operand> results = loop_.carried;
    std::vector<Sequence> stacks(loop_.stacks.size());
    for (int64_t iteration = 0; iteration < loop_.count; ++iteration) {
      if (condition) {
        Support(condition->value != nullptr && condition->value->known(),
                "its condition does not follow from constants and shapes$0", why);
        if (condition->value->IsAll(0)) break;
      }
      Support(iteration < kMostUnrolled, "it runs more than $0 times$1", kMostUnrolled, why);
      BeginOwnLayer();
      const std::optional<std::vector<Operand>> outputs = context_.run(
          *loop_.body, loop_.inputs(writer_.Integers({}, {iteration}), Part(results, 0, carried)),
          iteration);
      if (!outputs) return {};
      if (condition) condition = outputs->front();
      results = Part(*outputs, loop_.conditions);
      for (size_t i = 0; i < stacks.size(); ++i) {
        if (results[carried + i].value == nullptr) return {};
        stacks[i].push_back(results[carried + i].value);
      }
    }
    BeginOwnLayer();
    for (size_t i = 0; i < stacks.size(); ++i) {
      Support(!stacks[i].empty(), "it never runs, so an output has no shape");
      if (loop_.stacks[i].reversed) std::ranges::reverse(stacks[i]);
      const int axis = NormalAxis(loop_.stacks[i].axis, stacks[i][0]->rank() + 1);
      results[carried + i] = Like(results[carried + i], Stacked(writer_, stacks[i], axis));
    }
    return results;
  }

  WorkloadWriter& writer_;
  const Iterations& loop_;
  const LoopContext& context_;
};

const Graph& BodyOf(Node& node, int carried, int conditions) {
  const Attribute* body = node.Find("body");
  Require(body != nullptr && body->graph && carried >= 0 && carried <= node.output_count() &&
              std::ssize(body->graph->inputs) == node.input_count() &&
              std::ssize(body->graph->outputs) == node.output_count() + conditions,
          "it lacks a body that fits its inputs and outputs");
  return *body->graph;
}

// Reads Scan's lists of axes and directions, for its inputs or its outputs.
std::vector<Traversal> TraversalsOf(Node& node, const std::string& side, size_t count) {
  const Numbers axes = node.Ints("scan_" + side + "_axes").value_or(Numbers(count));
  const Numbers directions = node.Ints("scan_" + side + "_directions").value_or(Numbers(count));
  Require(axes.size() == count && directions.size() == count,
          "it needs an axis and a direction for each of its $0 scanned $1s", count, side);
  std::vector<Traversal> traversals(count);
  for (size_t i = 0; i < count; ++i) traversals[i] = {axes[i], directions[i] != 0};
  return traversals;
}

}  // namespace

std::vector<Operand> ImportLoop(Node& node, const LoopContext& context) {
  const int carried = node.input_count() - 2;
  Iterations loop = {"Loop", &BodyOf(node, carried, 1), INT64_MAX};
  loop.conditions = 1;
  if (node.Has(0)) {
    const Shape count = node.Extents(0);
    Require(count.size() == 1, "input 0 must be a single number");
    loop.count = count[0];
  }
  if (node.Has(1)) loop.condition = Operand{&node.In(1), true};
  for (int i = 0; i < carried; ++i) loop.carried.push_back(node.OperandOf(2 + i));
  loop.stacks.resize(node.output_count() - carried);
  // The condition holds in each iteration that takes place.
  const Operand holds = {
      &node.writer.Uniform(node.Has(1) ? node.In(1).shape : Shape(), {Type::kU8, 1}), true};
  loop.inputs = [&](const Value& counter, const std::vector<Operand>& state) {
    return Joined({Operand{&counter}, holds}, state);
  };
  return LoopWriter(node.writer, loop, context).Write();
}

std::vector<Operand> ImportScan(Node& node, const LoopContext& context) {
  Support(node.opset() >= 9, "hone lacks its form before opset 9");
  const int64_t scanned = node.Int("num_scan_inputs");
  Require(scanned >= 1 && scanned <= node.input_count(), "num_scan_inputs is $0", scanned);
  const int carried = node.input_count() - static_cast<int>(scanned);
  Iterations loop = {"Scan", &BodyOf(node, carried, 0)};
  for (int i = 0; i < carried; ++i) loop.carried.push_back(node.OperandOf(i));
  loop.stacks = TraversalsOf(node, "output", node.output_count() - carried);
  std::vector<Traversal> along = TraversalsOf(node, "input", scanned);
  for (int i = 0; i < scanned; ++i) {
    const Value& x = node.In(carried + i);
    along[i].axis = NormalAxis(along[i].axis, x.rank());
    const Dim& length = x.shape[along[i].axis];
    Require(i == 0 || Agree(length, loop.count), "it scans axes of $0 and of $1", loop.count,
            length);
    loop.count = i == 0 ? length : Least(loop.count, length);
  }
  loop.inputs = [&](const Value& counter, std::vector<Operand> inputs) {
    for (int i = 0; i < scanned; ++i) {
      const Operand& x = node.OperandOf(carried + i);
      inputs.push_back(Like(x, SliceOfStep(node.writer, *x.value, static_cast<int>(along[i].axis),
                                           counter, along[i].reversed)));
    }
    return inputs;
  };
  return LoopWriter(node.writer, loop, context).Write();
}

}  // namespace hone::importer
