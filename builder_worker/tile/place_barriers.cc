#include <algorithm>
#include <set>
#include <utility>

#include "builder_worker/tile/lower.h"

namespace hone::tile {
namespace {

// Accesses to shared memory with no barrier between them.
struct Accesses {
  std::set<BufferId> read;
  std::set<BufferId> written;

  void Add(const Accesses& more) {
    read.insert(more.read.begin(), more.read.end());
    written.insert(more.written.begin(), more.written.end());
  }

  // Two writes never race: each element is always written by the same thread.
  bool RaceWith(const Accesses& later) const {
    return std::ranges::any_of(read, [&](BufferId id) { return later.written.contains(id); }) ||
           std::ranges::any_of(written, [&](BufferId id) { return later.read.contains(id); });
  }
};

// What a piece of code may do before its first barrier, and after its last.
struct Ends {
  Accesses head;
  Accesses tail;
  bool fenced = false;  // Whether it is sure to have a barrier.
};

class BarrierPlacer {
 public:
  explicit BarrierPlacer(const TileProgram& program) : program_(program) {}

  // Inner blocks come first, so that a barrier stays outside every loop that it can.
  Ends Place(Block& block, std::optional<BufferId> exchange = std::nullopt) const {
    Ends all;
    Block result;
    for (Statement& statement : block) {
      Ends own = EndsOf(statement);
      if (exchange && &statement == &block.back()) {
        own.tail.read.insert(*exchange);
        own = {{.written = {*exchange}}, std::move(own.tail), /*fenced=*/true};
      }
      if (all.tail.RaceWith(own.head)) {
        result.push_back(Sync{Sync::Kind::kBarrier});
        all.tail = {};
        all.fenced = true;
      }
      if (!all.fenced) all.head.Add(own.head);
      if (own.fenced) all.tail = {};
      all.tail.Add(own.tail);
      all.fenced |= own.fenced;
      result.push_back(std::move(statement));
    }
    block = std::move(result);
    return all;
  }

 private:
  bool IsShared(BufferId id) const { return program_.buffers[id].scope == BufferScope::kWorker; }

  Ends EndsOf(Statement& statement) const {
    if (const auto* sync = std::get_if<Sync>(&statement)) {
      return {.fenced = sync->kind == Sync::Kind::kBarrier};
    }
    if (auto* reduce = std::get_if<Reduce>(&statement))
      return Place(reduce->body, reduce->exchange);
    if (auto* loop = std::get_if<For>(&statement)) return EndsOfLoop(*loop);
    if (auto* branch = std::get_if<If>(&statement)) {
      Ends ends = Place(branch->then);
      const Ends other = Place(branch->otherwise);
      ends.head.Add(other.head);
      ends.tail.Add(other.tail);
      ends.fenced &= other.fenced;
      return ends;
    }
    Ends ends;
    Visit(ValuesOf(statement), [&](const ValueNode& node) {
      if (node.kind == ValueNode::Kind::kLoad && IsShared(node.id)) ends.head.read.insert(node.id);
    });
    ends.tail = ends.head;
    if (const auto* write = std::get_if<Write>(&statement)) {
      for (const Assignment& store : write->stores) {
        if (!IsShared(store.address.buffer)) continue;
        ends.head.written.insert(store.address.buffer);
        // A pipeline has its own barrier between a copy and its readers.
        if (!write->asynchronous) ends.tail.written.insert(store.address.buffer);
      }
    }
    return ends;
  }

  Ends EndsOfLoop(For& loop) const {
    Ends ends = Place(loop.body);
    if (loop.kind != LoopKind::kSerial) return ends;  // A block runs one iteration.
    if (ends.tail.RaceWith(ends.head)) {
      loop.body.push_back(Sync{Sync::Kind::kBarrier});
      ends.tail = {};
    }
    ends.fenced &= (loop.end - loop.begin).AsConstant().value_or(0) > 0;
    return ends;
  }

  const TileProgram& program_;
};

}  // namespace

void PlaceBarriers(TileProgram& program, const Target& /*target*/) {
  for (Block& block : program.prepare) BarrierPlacer(program).Place(block);
  for (Block& block : program.run) BarrierPlacer(program).Place(block);
}

}  // namespace hone::tile
