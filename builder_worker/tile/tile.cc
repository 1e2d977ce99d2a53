#include "builder_worker/tile/tile.h"

namespace hone::tile {

namespace {

template <typename Result, typename Owner>
std::vector<Result*> InnerBlocks(Owner& statement) {
  if (auto* loop = std::get_if<For>(&statement)) return {&loop->body};
  if (auto* parallel = std::get_if<Parallel>(&statement)) return {&parallel->body};
  if (auto* let = std::get_if<Let>(&statement)) return {&let->body};
  if (auto* bind = std::get_if<Bind>(&statement)) return {&bind->body};
  if (auto* reduce = std::get_if<Reduce>(&statement)) return {&reduce->body};
  if (auto* branch = std::get_if<If>(&statement)) return {&branch->then, &branch->otherwise};
  return {};
}

}  // namespace

std::vector<Block*> BlocksOf(Statement& statement) { return InnerBlocks<Block>(statement); }

std::vector<const Block*> BlocksOf(const Statement& statement) {
  return InnerBlocks<const Block>(statement);
}

int64_t FetchedWords(const Shape& shape) {
  const Instruction& instruction = *shape.instruction;
  const int64_t elements =
      (shape.dimensions[0].extent + shape.dimensions[1].extent) * instruction.depth;
  return elements * SizeOf(instruction.operands[0]) / (int64_t{sizeof(uint32_t)} * kWarpSize);
}

void Substitute(Statement& statement, Var var, const Index& replacement) {
  const auto in_index = [&](Index& index) { index = index.Substitute(var, replacement); };
  const auto in_conditions = [&](std::vector<Condition>& conditions) {
    for (Condition& condition : conditions) in_index(condition.slack);
  };
  const auto in_value = [&](Value& value) {
    value = Rewrite({&value, 1}, [&](ValueNode node) {
      in_index(node.index);
      in_conditions(node.conditions);
      return MakeValue(std::move(node));
    })[0];
  };
  for (Block* inner : BlocksOf(statement)) {
    for (Statement& each : *inner) Substitute(each, var, replacement);
  }
  if (auto* branch = std::get_if<If>(&statement)) in_index(branch->condition.slack);
  if (auto* loop = std::get_if<For>(&statement)) {
    in_index(loop->begin);
    in_index(loop->end);
  }
  if (auto* accumulate = std::get_if<Accumulate>(&statement)) {
    in_value(accumulate->term);
    in_conditions(accumulate->mask);
    in_conditions(accumulate->support);
  }
  if (auto* write = std::get_if<Write>(&statement)) {
    in_conditions(write->mask);
    for (Assignment& store : write->stores) {
      in_index(store.address.offset);
      in_value(store.value);
    }
  }
}

void Accesses::Add(const Accesses& more) {
  read.insert(more.read.begin(), more.read.end());
  written.insert(more.written.begin(), more.written.end());
}

Accesses AccessesOf(const Block& block) {
  Accesses all;
  for (const Statement& statement : block) {
    if (const auto* write = std::get_if<Write>(&statement)) {
      for (const Assignment& store : write->stores) all.written.insert(store.address.buffer);
    }
    if (const auto* rows = std::get_if<SortRows>(&statement)) {
      all.written.insert(rows->sort.order.buffer);
      if (rows->sort.work) all.written.insert(*rows->sort.work);
    }
    Visit(ValuesOf(statement), [&](const ValueNode& node) {
      if (node.kind == ValueNode::Kind::kLoad) all.read.insert(node.id);
    });
    for (const Block* inner : BlocksOf(statement)) all.Add(AccessesOf(*inner));
  }
  return all;
}

std::set<BufferId> UpdatedBuffers(const Block& block) {
  Accesses all = AccessesOf(block);
  std::erase_if(all.read, [&](BufferId id) { return !all.written.contains(id); });
  return std::move(all.read);
}

std::vector<Value> ValuesOf(const Statement& statement) {
  if (const auto* accumulate = std::get_if<Accumulate>(&statement)) return {accumulate->term};
  if (const auto* fetch = std::get_if<Fetch>(&statement)) return {fetch->products.term};
  if (const auto* bind = std::get_if<Bind>(&statement)) return {bind->binding.value};
  if (const auto* rows = std::get_if<SortRows>(&statement)) return {rows->sort.key};
  std::vector<Value> values;
  if (const auto* write = std::get_if<Write>(&statement)) {
    for (const Assignment& store : write->stores) values.push_back(store.value);
  }
  return values;
}

}  // namespace hone::tile
