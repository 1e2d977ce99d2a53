#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/index/facts.h"
#include "common/plan/core/instruction.h"
#include "common/schedule/schedule.h"
#include "common/target/target.h"
#include "common/value/value.h"
#include "common/workload/workload.h"

namespace hone {

// A position in Plan::nests.
using NestId = int;

enum class BufferScope : uint8_t {
  kArgument,  // The buffer is one of the caller's tensors.
  kConstant,  // `prepare` writes the buffer, and it is kept for every `run`.
  kScratch,   // The buffer lives for one call.
  // Each worker has its own buffer for one call. On a GPU, this is a block's shared memory.
  kWorker,
  kRegisters,  // On a GPU, each thread keeps the elements that it uses in its own registers.
};

// How a packed copy, or a tile of results, is kept in a GPU's shared memory.
struct Staging {
  // The copy for an iteration of `loop` starts this many iterations earlier. The buffer has a part
  // for each copy in flight, ahead + 1 in all, and addresses select the part.
  int ahead = 0;
  Var loop = 0;
  // If nonzero, this is a power of two. Rows of this many bytes store their vectors in different
  // orders, so that the vectors of a column fall in different banks. Addresses in the plan do not
  // show this permutation.
  int swizzled_row_bytes = 0;
  bool direct = false;  // The copy runs ahead without passing through registers.
  // The buffer takes a reduction's whole tile on its way to global memory, with no masks. It lies
  // where the reduction's accumulating loops had their buffers.
  bool holds_results = false;
};

struct Buffer {
  std::string name;
  Type type;
  int64_t elements;
  BufferScope scope;
  TensorId tensor = 0;  // A kArgument buffer holds this tensor.
  Staging staging;
  bool sized = false;  // If this is set, a call may have fewer than `elements`.
  bool cold = false;   // It is an `input cold`.
  // If this is set, one nest fills the buffer with a constant, and each step of a recurrence then
  // updates it in place.
  bool carried = false;
  // A kRegisters buffer has a register for each of these offsets, which are in ascending order. An
  // access names one by the part of its offset that is the same for all threads.
  std::vector<int64_t> slots;

  int64_t bytes() const { return elements * SizeOf(type); }
};

struct Address {
  BufferId buffer;
  Index offset;  // The offset counts elements, not bytes.
};

struct Prefetch {
  Address address;  // The address need not be in range.
  bool distant;     // A distant prefetch is needed so much later that it should stay out of L1.
};

struct Assignment {
  Address address;
  Value value;
};

// Returns the stores, with `result` in place of the accumulator in their values.
std::vector<Assignment> WithResult(std::vector<Assignment> stores, const Value& result);

enum class LoopKind : uint8_t {
  kSerial,
  kUnrolled,
  // Adjacent parallel loops are divided together, and each worker gets a contiguous run.
  kParallel,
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
  // This identifies the loop's axis, by the outermost loop that the axis is split into.
  Var axis = 0;
  LoopKind kind = LoopKind::kSerial;
  // A serial loop is unrolled by this factor, and tests for its end once per group.
  int unroll = 1;
  // If this is nonzero, a parallel loop uses work stealing: a worker that has finished its own run
  // takes over this many of another's tasks at a time.
  int64_t grain = 0;
  bool peeled = false;
  // If this is nonzero, data or a mask cuts the loop short, to about this many iterations.
  double usual_trips = 0;
  std::vector<NestId> nests;         // These nests run, in order, at the start of each iteration.
  std::vector<Prefetch> prefetches;  // These are issued at the start of each iteration.

  double Trips() const { return usual_trips > 0 ? usual_trips : static_cast<double>(extent); }
  bool InTile() const { return kind >= LoopKind::kWarp; }
  bool InRegisters() const { return kind >= LoopKind::kRegister; }
  bool IsConcurrent() const { return kind >= LoopKind::kParallel && !InTile(); }
};

struct Reduction {
  Op op;
  Value term;
  // If this is set, a term that is a product goes into the sum unrounded, by a fused multiply-add.
  // No other operations are ever fused, so an element of a stage has one value for all its readers.
  bool fuses_product = false;
  // Wherever one of these conditions fails, the term makes no difference and may be skipped.
  std::vector<Condition> support;
  // If this is set, the reduction uses the instruction, and MatchFactors accepts the term. On a
  // GPU, the nest's last three loops are then the instruction's rows, columns and depth, and only
  // the first factor varies along the rows.
  const Instruction* instruction = nullptr;
  // If a reduced loop lies outside the accumulating loops, the accumulators are saved at this
  // address between its iterations. The buffer may be of a wider type than they are.
  std::optional<Address> partial;
  // If several warps of a GPU share the reduction, they combine their accumulators through this
  // buffer.
  std::optional<BufferId> exchange;
};

// A variable whose value comes from data. It has an entry in Plan::loops, though it is no loop.
struct DataVar {
  Var var;
  Value
      value;  // This is an i64 within `range`. It may use earlier bindings, and no loop of a tile.
  Range range;
};

// Sorts one row of keys, and stores the positions of the first `count`, as an `argsort` does.
struct Sort {
  Value key;     // On a CPU, this loads consecutive elements of a type that SortFunction takes.
  Var position;  // The key depends on this variable, which runs from 0 to length - 1.
  Index length;
  Index count;  // This is at least 1.
  Address order;
  std::optional<BufferId> work;  // A CPU needs SortWorkBytes here.
};

// Loops around one computation. For each point of the loops that do not reduce, it reduces the
// term, if it has one, over the loops that do, and then makes its stores. A nest may
// sort instead. That of a recurrence does neither: its last loop counts the steps, and has the
// members' nests.
struct Nest {
  std::string name;
  std::vector<Var> loops;  // The outermost loop comes first, so the tile's loops are last.
  // The nest skips the points where one of these conditions fails, such as tails and borders.
  std::vector<Condition> domain;
  std::optional<Reduction> reduction;
  std::vector<Assignment> stores;
  int lanes = 1;  // The vector loop is cut into vectors of this many lanes.
  // These get their values where accumulation starts. The terms are skipped wherever one of the
  // conditions on them fails, and so are the stores of a nest that has no reduction.
  std::vector<DataVar> bindings;
  std::vector<Condition> bound_domain;
  std::optional<Sort> sort;

  bool IsRecurrence() const { return stores.empty() && !sort; }

  // Returns the reduction's term, if there is one, and all other values of the nest.
  std::vector<Value> Values() const;
};

// A schedule applied to a workload: loops, placement and buffers, with nothing unrolled. A plan is
// legal by construction, so failing to compile one is our fault.
struct Plan {
  std::vector<Loop> loops;  // A loop's Var is its position here.
  std::vector<Buffer> buffers;
  std::vector<Nest> nests;
  // These two list the outermost nests of each function, in the order in which they run.
  std::vector<NestId> prepare;
  std::vector<NestId> run;

  // Returns facts that hold only the ranges of these loops.
  Facts FactsOf(std::span<const Var> vars) const;

  // Returns the position in `nest.loops` of the tile's first loop.
  int TileDepth(const Nest& nest) const;

  // Returns the position in `nest.loops` where accumulation starts. From there to the tile, loops
  // only reduce or have one iteration, so the accumulators stay in registers.
  int AccumulationDepth(const Nest& nest) const;
};

}  // namespace hone
