// These operators work on lists of tensors, whose lengths and positions are known on import. The
// lists leave no trace at run time.

#include <algorithm>

#include "client/onnx/node.h"
#include "client/onnx/stages.h"
#include "client/onnx/steps.h"

namespace hone::importer {
namespace {

Sequence SequenceOf(Node& node) {
  const Operand& operand = node.OperandOf(0);
  Require(operand.sequence != nullptr, "its first input is not a sequence");
  if (operand.stack == nullptr) return *operand.sequence;
  node.writer.CountEntries(operand.stack->shape[0]);
  Sequence items;
  for (int64_t i = 0; i < operand.stack->shape[0]; ++i) {
    items.push_back(&SliceOfStep(node.writer, *operand.stack, 0, node.writer.Integers({}, {i})));
  }
  return items;
}

// `like` is an input that has the type of the items.
void SetSequence(Node& node, Sequence items, int like) {
  node.writer.CountEntries(std::ssize(items));
  node.Set(Operand{.boolean = node.Has(like) && node.OperandOf(like).boolean,
                   .sequence = std::make_shared<Sequence>(std::move(items))});
}

// A position may count from the end, and may be up to `last`.
int64_t PositionIn(const Sequence& items, int64_t position, int64_t last) {
  Require(-std::ssize(items) <= position && position <= last,
          "position $0 is outside a sequence of $1", position, items.size());
  return position < 0 ? position + std::ssize(items) : position;
}

void SequenceEmpty(Node& node) {
  node.Ignore({"dtype"});
  SetSequence(node, {}, 0);
}

void SequenceConstruct(Node& node) { SetSequence(node, node.AllInputs(), 0); }

void SequenceInsert(Node& node) {
  Sequence items = SequenceOf(node);
  const int64_t end = std::ssize(items);
  items.insert(items.begin() + (node.Has(2) ? PositionIn(items, node.Integer(2), end) : end),
               &node.In(1));
  SetSequence(node, std::move(items), 1);
}

void SequenceErase(Node& node) {
  Sequence items = SequenceOf(node);
  items.erase(items.begin() +
              PositionIn(items, node.Has(1) ? node.Integer(1) : -1, std::ssize(items) - 1));
  SetSequence(node, std::move(items), 0);
}

void SequenceAt(Node& node) {
  const Sequence items = SequenceOf(node);
  node.Set(*items[PositionIn(items, node.Integer(1), std::ssize(items) - 1)]);
}

void SequenceLength(Node& node) {
  node.Set(node.writer.Integers({}, {std::ssize(SequenceOf(node))}));
}

void SplitToSequence(Node& node) {
  const Value& x = node.In(0);
  const int axis = NormalAxis(node.Int("axis", 0), x.rank());
  const int64_t extent = x.shape[axis];
  Shape sizes;
  if (node.Has(1) && node.In(1).rank() > 0) {
    sizes = node.Extents(1);
  } else {
    const int64_t size = node.Has(1) ? node.Integer(1) : 1;
    Require(size > 0, "it splits into parts of $0", size);
    node.writer.CountEntries(extent / size);
    sizes.assign(extent / size, size);
    if (extent % size > 0) sizes.push_back(extent % size);
  }
  Sequence items = SplitAlong(node.writer, x, axis, sizes);
  if (node.Int("keepdims", 1) == 0 && !node.Has(1)) {
    const Shape shape = Joined(Part(x.shape, 0, axis), Part(x.shape, axis + 1));
    for (const Value*& item : items) item = &Reshaped(node.writer, *item, shape);
  }
  SetSequence(node, std::move(items), 0);
}

// Joins the items that lie along the first axis of `stack`, however many they are.
const Value& JoinedStack(Node& node, const Value& stack, bool stacks) {
  const int axis = NormalAxis(node.Int("axis"), stack.rank() - (stacks ? 0 : 1));
  std::vector<int> order = AxisRun(1, stack.rank());
  order.insert(order.begin() + axis, 0);
  const Value& moved = Transposed(node.writer, stack, order);
  if (stacks) return moved;
  Shape shape = Part(stack.shape, 1);
  shape[axis] *= stack.shape[0];
  return Reshaped(node.writer, moved, shape);
}

void ConcatFromSequence(Node& node) {
  const bool stacks = node.Int("new_axis", 0) != 0;
  if (const Value* stack = node.OperandOf(0).stack)
    return node.Set(JoinedStack(node, *stack, stacks));
  const Sequence items = SequenceOf(node);
  Require(!items.empty(), "its sequence is empty");
  const int axis = NormalAxis(node.Int("axis"), items[0]->rank() + (stacks ? 1 : 0));
  node.Set(stacks ? Stacked(node.writer, items, axis) : Concatenated(node.writer, items, axis));
}

}  // namespace

OperatorTable SequenceOperators() {
  return {
      {"ConcatFromSequence", ConcatFromSequence}, {"SequenceAt", SequenceAt},
      {"SequenceConstruct", SequenceConstruct},   {"SequenceEmpty", SequenceEmpty},
      {"SequenceErase", SequenceErase},           {"SequenceInsert", SequenceInsert},
      {"SequenceLength", SequenceLength},         {"SplitToSequence", SplitToSequence},
  };
}

}  // namespace hone::importer
