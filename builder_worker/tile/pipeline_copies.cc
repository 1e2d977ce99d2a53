#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "builder_worker/tile/lower.h"

namespace hone::tile {
namespace {

// Removes the writes that `wanted` accepts from the block, and returns them inside copies of the
// loops and branches that were around them.
Block Extract(Block& block, absl::FunctionRef<bool(const Write&)> wanted) {
  Block taken;
  Block kept;
  for (Statement& statement : block) {
    if (const auto* write = std::get_if<Write>(&statement); write && wanted(*write)) {
      taken.push_back(std::move(statement));
      continue;
    }
    const std::vector<Block*> inner = BlocksOf(statement);
    std::vector<Block> parts;
    parts.reserve(inner.size());
    for (Block* part : inner) parts.push_back(Extract(*part, wanted));
    if (std::ranges::all_of(parts, &Block::empty)) {
      kept.push_back(std::move(statement));
      continue;
    }
    const std::vector<Block*> shell = BlocksOf(taken.emplace_back(statement));
    for (size_t i = 0; i < parts.size(); ++i) *shell[i] = std::move(parts[i]);
    if (!std::ranges::all_of(inner, &Block::empty)) kept.push_back(std::move(statement));
  }
  block = std::move(kept);
  return taken;
}

// Makes the writes of a block asynchronous, and masks them and their loads by a condition.
void MakeAsynchronous(Block& copies, const Condition& condition) {
  for (Statement& statement : copies) {
    for (Block* inner : BlocksOf(statement)) MakeAsynchronous(*inner, condition);
    auto* write = std::get_if<Write>(&statement);
    if (!write) continue;
    write->asynchronous = true;
    write->mask.push_back(condition);
    for (Assignment& store : write->stores) {
      store.value = Rewrite({&store.value, 1}, [&](ValueNode node) {
        if (node.kind == ValueNode::Kind::kLoad) node.conditions.push_back(condition);
        return MakeValue(std::move(node));
      })[0];
    }
  }
}

// Rewrites `copies` to be asynchronous and to copy the data of `iteration` of `loop`. They are
// masked in case that iteration is past the end; a branch would keep the compiler from interleaving
// them with what follows.
void MoveTo(const Index& iteration, const For& loop, Block& copies) {
  for (Statement& statement : copies) Substitute(statement, loop.var, iteration);
  MakeAsynchronous(copies, Condition::Below(iteration, loop.end));
}

// With copies that run 2 ahead, the loop becomes
//
//   copy 0; commit; copy 1; commit
//   for k: await all but 1; barrier; copy k + 2; commit; use k
//
// The one barrier both shows copy k to all threads and frees the part that copy k + 2 takes.
// Returns what comes before the loop.
Block Pipeline(For& loop, const std::vector<Buffer>& buffers) {
  // Each copy is paired with the number of iterations by which it runs ahead.
  std::vector<std::pair<int, Block>> copies;
  for (BufferId id = 0; id < std::ssize(buffers); ++id) {
    const Staging& staging = buffers[id].staging;
    if (staging.ahead == 0 || staging.loop != loop.var) continue;
    copies.emplace_back(staging.ahead, Extract(loop.body, [&](const Write& write) {
                          return write.stores[0].address.buffer == id;
                        }));
  }
  if (copies.empty()) return {};
  const auto [nearest, farthest] =
      std::ranges::minmax(copies | std::views::transform([](const auto& c) { return c.first; }));
  const auto start = [&](const Index& now, int least_ahead, Block& block) {
    for (auto [ahead, copy] : copies) {
      if (ahead < least_ahead) continue;
      MoveTo(now + ahead, loop, copy);
      std::ranges::move(copy, std::back_inserter(block));
    }
    block.push_back(Sync{Sync::Kind::kCommit});
  };
  Block prologue;
  for (int early = farthest; early > 0; --early) start(loop.begin - early, early, prologue);
  Block body = {Sync{Sync::Kind::kAwait, nearest - 1}, Sync{Sync::Kind::kBarrier}};
  start(Index::Of(loop.var), 0, body);
  std::ranges::move(loop.body, std::back_inserter(body));
  loop.body = std::move(body);
  return prologue;
}

void PipelineLoops(Block& block, const std::vector<Buffer>& buffers) {
  Block result;
  for (Statement& statement : block) {
    if (auto* loop = std::get_if<For>(&statement)) {
      std::ranges::move(Pipeline(*loop, buffers), std::back_inserter(result));
    }
    for (Block* inner : BlocksOf(statement)) PipelineLoops(*inner, buffers);
    result.push_back(std::move(statement));
  }
  block = std::move(result);
}

}  // namespace

void PipelineCopies(TileProgram& program, const Target& /*target*/) {
  for (Block& block : program.prepare) PipelineLoops(block, program.buffers);
  for (Block& block : program.run) PipelineLoops(block, program.buffers);
}

}  // namespace hone::tile
