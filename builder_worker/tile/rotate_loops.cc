#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "builder_worker/tile/lower.h"

namespace hone::tile {
namespace {

// A thread needs about this many registers besides its accumulators and its factors.
constexpr int64_t kRegistersForAddresses = 16;

template <typename Kind>
const Kind* As(const Statement& statement) {
  return std::get_if<Kind>(&statement);
}

bool IsSync(const Statement& statement, Sync::Kind kind) {
  return As<Sync>(statement) && As<Sync>(statement)->kind == kind;
}

// Returns the parts of a Write or an Accumulate that each have `length` iterations of one of its
// dimensions.
template <typename Kind>
Block Slices(const Kind& whole, size_t dimension, int64_t length) {
  const Dimension& cut = whole.shape.dimensions[dimension];
  Block slices;
  for (int64_t start = 0; start < cut.extent; start += length) {
    Kind slice = whole;
    slice.shape.dimensions[dimension].extent = length;
    Substitute(slices.emplace_back(std::move(slice)), cut.var, Index::Of(cut.var) + start);
  }
  return slices;
}

// Writes out statements as steps, each of which is one instruction deep. Returns false unless they
// are only products by an instruction, in loops that are unrolled whole.
bool AddSteps(std::span<const Statement> block, Block& steps) {
  for (const Statement& statement : block) {
    if (const auto* products = As<Accumulate>(statement); products && products->instruction) {
      std::ranges::move(Slices(*products, 2, products->instruction->depth),
                        std::back_inserter(steps));
      continue;
    }
    const auto* loop = As<For>(statement);
    if (!loop || !loop->begin.AsConstant() || !loop->end.AsConstant() ||
        loop->range.size() > loop->unroll) {
      return false;
    }
    for (int64_t at = loop->begin.constant(); at < loop->end.constant(); ++at) {
      Block body = loop->body;
      for (Statement& inner : body) Substitute(inner, loop->var, at);
      if (!AddSteps(body, steps)) return false;
    }
  }
  return true;
}

// Turns a pipelined loop of products on tensor cores, whose iterations have steps 0 to n,
//
//   for k: await; barrier; copy k + 2; commit; load and multiply each step of k
//
// into one in which each step's factors are loaded while the step before it is multiplied:
//
//   await; barrier
//   for k: fetch step 0; multiply step n of k - 1; a share of copy k + 2
//          ...
//          fetch step n; multiply step n - 1; a share of copy k + 2
//          commit; await; barrier
//
// The tensor cores then have work as soon as the barrier opens. The barrier ends the loop's body
// because the assembler would otherwise move that work in front of it.
class LoopRotator {
 public:
  LoopRotator(For& loop, const TileProgram& program, const LaunchGrid& grid)
      : loop_(loop), program_(program), grid_(grid) {}

  // Adds what comes before the loop to `before`, and returns the products that are left to do
  // after it. Returns nothing if the loop stays as it is.
  std::optional<Accumulate> Rotate(Block& before) {
    const Block& body = loop_.body;
    const auto commit = std::ranges::find_if(
        body, [](const Statement& statement) { return IsSync(statement, Sync::Kind::kCommit); });
    if (commit == body.end() || !IsSync(body[0], Sync::Kind::kAwait) ||
        !AddSteps({commit + 1, body.end()}, steps_) || steps_.empty() || !CanFetch()) {
      return std::nullopt;
    }
    const Sync await = *As<Sync>(body[0]);
    const std::vector<Block> shares = Shares({body.begin() + 2, commit}, await.pending);
    Accumulate waiting = *As<Accumulate>(steps_.back());
    waiting.fetched = true;
    Block rotated;
    for (size_t step = 0; step < steps_.size(); ++step) {
      rotated.push_back(Fetch{*As<Accumulate>(steps_[step])});
      rotated.push_back(waiting);
      std::ranges::copy(shares[step], std::back_inserter(rotated));
    }
    rotated.push_back(Sync{Sync::Kind::kCommit});
    for (Block* block : {&before, &rotated}) {
      block->insert(block->end(), {await, Sync{Sync::Kind::kBarrier}});
    }
    loop_.body = std::move(rotated);
    return waiting;
  }

 private:
  bool IsShared(BufferId id) const { return program_.buffers[id].scope == BufferScope::kWorker; }

  // Returns whether the steps read no shared memory but this loop's copies, and a thread has
  // registers for two steps' factors.
  bool CanFetch() const {
    for (const BufferId id : AccessesOf(steps_).read) {
      const Staging& staging = program_.buffers[id].staging;
      if (IsShared(id) && (staging.ahead == 0 || staging.loop != loop_.var)) return false;
    }
    const Shape& shape = As<Accumulate>(steps_[0])->shape;
    const int64_t accumulators =
        shape.dimensions[0].extent * shape.dimensions[1].extent / kWarpSize;
    return accumulators + 2 * FetchedWords(shape) + kRegistersForAddresses <=
           std::min<int64_t>(kMaxThreadRegisters, kMultiprocessorRegisters / grid_.threads);
  }

  // Returns the copies that each step starts. Those that pass through registers, and those that are
  // awaited in the same iteration, need all the time that they can get. The others are spread over
  // the steps, so that the tensor cores never wait for many to be issued.
  std::vector<Block> Shares(std::span<const Statement> copies, int pending) const {
    std::vector<Block> shares(steps_.size());
    Block spread;
    for (const Statement& copy : copies) {
      const auto* write = As<Write>(copy);
      if (pending > 0 && write && write->shape.dimensions.size() > 1 &&
          program_.buffers[write->stores[0].address.buffer].staging.direct) {
        std::ranges::move(Slices(*write, 0, 1), std::back_inserter(spread));
      } else {
        shares[0].push_back(copy);
      }
    }
    for (size_t i = 0; i < spread.size(); ++i) {
      shares[i * steps_.size() / spread.size()].push_back(std::move(spread[i]));
    }
    return shares;
  }

  For& loop_;
  const TileProgram& program_;
  const LaunchGrid& grid_;
  Block steps_;
};

// Returns the products that the block leaves waiting for the end of the Reduce around it.
std::optional<Accumulate> RotateIn(Block& block, const TileProgram& program,
                                   const LaunchGrid& grid) {
  std::optional<Accumulate> waiting;
  Block result;
  for (Statement& statement : block) {
    std::optional<Accumulate> own;
    if (auto* loop = std::get_if<For>(&statement)) {
      own = LoopRotator(*loop, program, grid).Rotate(result);
    }
    for (Block* inner : BlocksOf(statement)) {
      if (std::optional<Accumulate> left = RotateIn(*inner, program, grid)) own = std::move(left);
    }
    if (auto* reduce = std::get_if<Reduce>(&statement); reduce && own) {
      reduce->fetches = true;
      reduce->body.insert(reduce->body.end() - 1, *std::move(own));
    } else if (own) {
      waiting = std::move(own);
    }
    result.push_back(std::move(statement));
  }
  block = std::move(result);
  return waiting;
}

}  // namespace

void RotateLoops(TileProgram& program, const Target& /*target*/) {
  auto grid = program.grids.begin();
  for (Block& block : program.prepare) RotateIn(block, program, *grid++);
  for (Block& block : program.run) RotateIn(block, program, *grid++);
}

}  // namespace hone::tile
