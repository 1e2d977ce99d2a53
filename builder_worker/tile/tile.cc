#include "builder_worker/tile/tile.h"

namespace hone::tile {

std::vector<Block*> BlocksOf(Statement& statement) {
  if (auto* loop = std::get_if<For>(&statement)) return {&loop->body};
  if (auto* parallel = std::get_if<Parallel>(&statement)) return {&parallel->body};
  if (auto* let = std::get_if<Let>(&statement)) return {&let->body};
  if (auto* reduce = std::get_if<Reduce>(&statement)) return {&reduce->body};
  if (auto* branch = std::get_if<If>(&statement)) return {&branch->then, &branch->otherwise};
  return {};
}

std::vector<Value> ValuesOf(const Statement& statement) {
  if (const auto* accumulate = std::get_if<Accumulate>(&statement)) return {accumulate->term};
  std::vector<Value> values;
  if (const auto* write = std::get_if<Write>(&statement)) {
    for (const Assignment& store : write->stores) values.push_back(store.value);
  }
  return values;
}

}  // namespace hone::tile
