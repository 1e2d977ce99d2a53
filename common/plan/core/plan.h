#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/index/facts.h"
#include "common/plan/core/instruction.h"
#include "common/plan/core/value.h"
#include "common/schedule/schedule.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// A position in Plan::nests.
using NestId = int;

enum class BufferScope : uint8_t {
  kArgument,  // One of the caller's tensors.
  kConstant,  // Written by `prepare`, and kept for every `run`.
  kScratch,   // Lives for one call.
  kWorker,    // Likewise, and each worker has its own. On a GPU: a block's shared memory.
};

// How a packed copy is kept in a GPU's shared memory.
struct Staging {
  // The copy for an iteration of `loop` starts this many iterations earlier. The buffer has a part
  // for each that is under way, and addresses say which.
  int ahead = 0;
  Var loop = 0;
  // If set, a power of two: rows of this size have their vectors in different orders, so that those
  // of a column are in different banks. Addresses do not show this.
  int swizzled_row_bytes = 0;
};

struct Buffer {
  std::string name;
  Type type;
  int64_t elements;
  BufferScope scope;
  TensorId tensor = 0;  // For kArgument.
  Staging staging;

  int64_t bytes() const { return elements * SizeOf(type); }
};

struct Address {
  BufferId buffer;
  Index offset;  // In elements.
};

struct Prefetch {
  Address address;  // Need not be in range.
  bool distant;     // Whether it is wanted so much later that it should stay out of L1.
};

struct Assignment {
  Address address;
  Value value;
};

// The stores, with `result` in place of the accumulator in their values.
std::vector<Assignment> WithResult(std::vector<Assignment> stores, const Value& result);

enum class LoopKind : uint8_t {
  kSerial,
  kUnrolled,
  kParallel,  // Neighbouring ones are shared out together, a contiguous run to each worker.
  kBlock,
  kWarp,  // The kinds from here on make up a nest's tile.
  kThread,
  kRegister,
  kVector,
};

// A loop from 0 to extent - 1.
struct Loop {
  std::string name;
  int64_t extent = 1;
  bool reduces = false;
  Var axis = 0;  // The outermost of the loops that its axis is split into.
  LoopKind kind = LoopKind::kSerial;
  int unroll = 1;  // The iterations of a serial loop that share one test of its end.
  // If a parallel loop has one, a worker that has finished its own run takes over this many of
  // another's tasks at a time.
  int64_t grain = 0;
  bool peeled = false;
  std::vector<NestId> nests;         // Run, in order, as each iteration starts.
  std::vector<Prefetch> prefetches;  // Likewise.

  bool InTile() const { return kind >= LoopKind::kWarp; }
  bool InRegisters() const { return kind >= LoopKind::kRegister; }
  bool IsConcurrent() const { return kind >= LoopKind::kParallel && !InTile(); }
};

struct Reduction {
  Op op;
  Value term;
  // Whether a term that is a product goes into the sum unrounded, by a fused multiply-add. No other
  // operations are ever fused, so an element of a stage has one value for all its readers.
  bool fuses_product = false;
  // Wherever one of these fails, the term is the identity and may be skipped.
  std::vector<Condition> support;
  // If set, MatchFactors accepts the term. On a GPU, the nest's loops then end with its rows, along
  // which only the first factor varies, its columns and its depth.
  const Instruction* instruction = nullptr;
  // Where accumulators wait while a reduced loop outside the accumulating ones moves on. The buffer
  // may be of a wider type than they are.
  std::optional<Address> partial;
  // Through which a GPU's warps combine their accumulators, if they share the reduction.
  std::optional<BufferId> exchange;
};

// Loops around one computation. For each point of the loops that do not reduce, it reduces the
// term, if it has one, over the loops that do, and then makes its stores.
struct Nest {
  std::string name;
  std::vector<Var> loops;         // Outermost first, and so the tile's last.
  std::vector<Condition> domain;  // Points where one fails are left out: tails and borders.
  std::optional<Reduction> reduction;
  std::vector<Assignment> stores;
  int lanes = 1;  // Of each vector that the vector loop is cut into.

  // The term, if there is one, and the stored values.
  std::vector<Value> Values() const;
};

// A schedule applied to a workload: loops, placement and buffers, with nothing unrolled. A plan is
// legal by construction, so failing to compile one is our fault.
struct Plan {
  std::vector<Loop> loops;  // By Var.
  std::vector<Buffer> buffers;
  std::vector<Nest> nests;
  std::vector<NestId> prepare;  // The outermost nests of each function, in order.
  std::vector<NestId> run;

  // The ranges of these loops.
  Facts FactsOf(std::span<const Var> vars) const;

  // Where in `nest.loops` the tile starts.
  int TileDepth(const Nest& nest) const;

  // Where in `nest.loops` accumulation starts: from there to the tile, loops only reduce, and the
  // accumulators stay in registers.
  int AccumulationDepth(const Nest& nest) const;
};

}  // namespace hone
