#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "builder_worker/tile/lower.h"

namespace hone::tile {
namespace {

// The accesses that a piece of code may make before its first barrier (`head`) and after its last
// (`tail`).
struct Ends {
  Accesses head;
  Accesses tail;
  bool fenced = false;  // This is set if every path through the code has a barrier.
};

class BarrierPlacer {
 public:
  BarrierPlacer(const TileProgram& program, const Block& launch, const LaunchGrid& grid)
      : program_(program), grid_(grid), updated_(UpdatedBuffers(launch)) {}

  // Inserts the barriers that a block needs. Inner blocks are handled first, so that each barrier
  // stays outside as many loops as it can.
  Ends Place(Block& block, std::optional<BufferId> exchange = std::nullopt) const {
    Ends all;
    Block result;
    for (Statement& statement : block) {
      Ends own = EndsOf(statement);
      if (exchange && &statement == &block.back()) {
        own.tail.read.insert(*exchange);
        own = {{.written = {*exchange}}, std::move(own.tail), /*fenced=*/true};
      }
      if (Race(all.tail, own.head)) {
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
  // Returns whether two different buffers have bytes of shared memory in common.
  bool Overlap(BufferId a, BufferId b) const {
    const std::map<BufferId, int64_t>& starts = grid_.shared_offsets;
    const auto reaches = [&](BufferId from, BufferId to) {
      return starts.at(from) + program_.buffers[from].bytes() > starts.at(to);
    };
    return a != b && starts.contains(a) && starts.contains(b) && reaches(a, b) && reaches(b, a);
  }

  // Returns whether a barrier is needed between two stretches of code. Two writes to one buffer
  // never race, because each element is always written by the same thread.
  bool Race(const Accesses& first, const Accesses& later) const {
    const auto spoils = [&](const Accesses& writer, const Accesses& other) {
      return std::ranges::any_of(writer.written, [&](BufferId id) {
        const auto overlaps = [&](BufferId used) { return Overlap(id, used); };
        return other.read.contains(id) || std::ranges::any_of(other.read, overlaps) ||
               std::ranges::any_of(other.written, overlaps);
      });
    };
    return spoils(first, later) || spoils(later, first);
  }

  // Returns whether one of a block's threads may read what another writes there.
  bool IsShared(BufferId id) const {
    const BufferScope scope = program_.buffers[id].scope;
    return scope == BufferScope::kWorker ||
           (scope != BufferScope::kRegisters && updated_.contains(id));
  }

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
    if (auto* bind = std::get_if<Bind>(&statement)) {
      const Ends inner = Place(bind->body);
      ends.head.Add(inner.head);
      ends.tail.Add(inner.tail);
    }
    if (const auto* write = std::get_if<Write>(&statement)) {
      for (const Assignment& store : write->stores) {
        if (!IsShared(store.address.buffer)) continue;
        ends.head.written.insert(store.address.buffer);
        // Other threads fill a carried buffer than update it, so its writes must be ordered too.
        if (program_.buffers[store.address.buffer].carried) {
          ends.head.read.insert(store.address.buffer);
        }
        // A pipeline has its own barrier between a copy and its readers.
        if (!write->asynchronous) ends.tail.written.insert(store.address.buffer);
      }
    }
    return ends;
  }

  Ends EndsOfLoop(For& loop) const {
    Ends ends = Place(loop.body);
    // Each block of a launch runs just one iteration of such a loop, so iterations cannot race.
    if (loop.kind != LoopKind::kSerial) return ends;
    if (Race(ends.tail, ends.head)) {
      loop.body.push_back(Sync{Sync::Kind::kBarrier});
      ends.tail = {};
    }
    ends.fenced &= (loop.end - loop.begin).AsConstant().value_or(0) > 0;
    return ends;
  }

  const TileProgram& program_;
  const LaunchGrid& grid_;
  std::set<BufferId> updated_;
};

}  // namespace

void PlaceBarriers(TileProgram& program, const Target& /*target*/) {
  auto grid = program.grids.begin();
  for (Block& block : program.prepare) BarrierPlacer(program, block, *grid++).Place(block);
  for (Block& block : program.run) BarrierPlacer(program, block, *grid++).Place(block);
}

}  // namespace hone::tile
