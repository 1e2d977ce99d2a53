#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "common/plan/core/plan.h"
#include "common/plan/gpu/grid.h"

// The tile IR: control flow around statements that each work on a whole tile. Every tile has a
// constant shape, and its values are expressions of the tile's own variables. How a tile is cut
// into vectors is left to a device's code generator. On a GPU, all threads of a block go through
// the same statements.
namespace hone::tile {

struct Dimension {
  Var var;  // The variable runs from 0 to extent - 1.
  int64_t extent;
  bool vector;
  bool reduces;
};

struct Shape {
  std::vector<Dimension> dimensions;
  int lanes = 1;  // The vector dimension is cut into vectors of this many lanes.
  // On a GPU, each thread of the team has a tile of `dimensions`. If there is an instruction, each
  // warp has one instead, and the dimensions are its rows, columns and depth.
  Team team;
  const Instruction* instruction = nullptr;
};

struct Statement;
using Block = std::vector<Statement>;

// A loop from `begin` up to but not including `end`. It may have no iterations.
struct For {
  Var var;
  Index begin;
  Index end;
  Range range;    // The range includes every value that `var` takes.
  LoopKind kind;  // The kind is kSerial, or on a GPU kBlock.
  int unroll;
  Block body;
};

// Runs its body once for each task. Each worker owns a contiguous run of tasks. Unless `grain` is
// 0, a worker that has finished its own takes over others' tasks, `grain` at a time.
struct Parallel {
  Var task;
  Var previous;  // The task that the same worker ran last, or -1.
  Index tasks;   // There is at least one, and how many may depend on sizes.
  int workers;   // A call with fewer tasks than this uses a worker for each.
  int64_t grain;
  Block body;
};

// Binds `var` to `value` for its body. `range` includes every value that it takes.
struct Let {
  Var var;
  Index value;
  Range range;
  Block body;
};

// Binds a variable to a value from data for its body. On a GPU, all threads get the same value.
struct Bind {
  DataVar binding;
  Block body;
};

struct If {
  Condition condition;
  Block then;
  Block otherwise;
};

// Makes a tile of accumulators, each the identity of `op`, for the statements of its body. Reduced
// dimensions have accumulators of their own, which are folded when one is read. On a GPU only
// the body's last statement reads them.
struct Reduce {
  Op op;
  Type type;
  Shape shape;
  Block body;
  // A GPU's warps combine their results through this buffer in shared memory.
  std::optional<BufferId> exchange;
  // This is the type of the running totals, if the body has Subtotal statements.
  std::optional<Type> subtotal_type;
  bool fetches = false;  // This is set if the body has Fetch statements.
};

// Adds a tile of terms to the accumulators of the nearest Reduce, wherever the mask holds. If there
// is an instruction, it sums the terms along the one dimension that the accumulators lack.
struct Accumulate {
  Shape shape;
  Value term;
  const Instruction* instruction;
  std::vector<Condition> mask;
  // Where one of these fails, the term makes no difference and may be skipped.
  std::vector<Condition> support;
  // If this is set, a term that is a product may be added by a fused multiply-add.
  bool fuses_product;
  // If this is set, the factors are not loaded here. They are the oldest that wait in registers.
  bool fetched = false;
};

// Loads factors that are one instruction deep into registers, where they wait behind those of one
// earlier step. A Reduce that has such statements starts with a step of zeros waiting.
struct Fetch {
  Accumulate products;
};

// Returns how many 32-bit words each lane gets from a Fetch, for a tile of an instruction.
int64_t FetchedWords(const Shape& shape);

// Adds each accumulator of the nearest Reduce to its own running total, and sets it to zero. If
// `last` is set, it leaves the totals in the accumulators instead.
struct Subtotal {
  bool last = false;
};

// Stores tiles of values, wherever the mask holds.
struct Write {
  Shape shape;
  std::vector<Assignment> stores;
  std::vector<Condition> mask;
  bool asynchronous = false;  // Asynchronous stores may land at any time until a Sync awaits them.
};

// Sorts a row for each thread of the team, wherever the mask holds. The shape has no dimensions.
struct SortRows {
  Shape shape;
  Sort sort;
  std::vector<Condition> mask;
};

// Orders the accesses of a GPU's block to memory.
struct Sync {
  enum class Kind : uint8_t {
    kBarrier,  // Waits for all the block's threads.
    kCommit,   // Closes a group of the thread's asynchronous writes since the last commit.
    kAwait,    // Waits for all the thread's groups except the `pending` latest ones.
  };

  Kind kind;
  int pending = 0;
};

using hone::Prefetch;

struct Statement : std::variant<For, Parallel, Let, Bind, If, Reduce, Accumulate, Subtotal, Write,
                                SortRows, Prefetch, Sync, Fetch> {
  using variant::variant;
};

// Returns the blocks directly inside a statement.
std::vector<Block*> BlocksOf(Statement& statement);
std::vector<const Block*> BlocksOf(const Statement& statement);

// Returns the values that a statement itself computes, without those of the blocks inside it.
std::vector<Value> ValuesOf(const Statement& statement);

// Replaces a variable in a statement and in the blocks inside it. The statement may have only
// loops, branches, writes and products.
void Substitute(Statement& statement, Var var, const Index& replacement);

// The buffers that some statements read and write.
struct Accesses {
  std::set<BufferId> read;
  std::set<BufferId> written;

  void Add(const Accesses& more);
};
Accesses AccessesOf(const Block& block);

// Returns the buffers that a block both reads and writes, as a recurrence does its members.
std::set<BufferId> UpdatedBuffers(const Block& block);

// Where a buffer other than an argument starts in the constants or the scratch, in bytes. If each
// worker has a copy, the copies are `worker_stride` apart.
struct Allocation {
  int64_t offset = 0;
  int64_t worker_stride = 0;
  bool on_stack = false;  // A buffer on a CPU's stack has no offset, and may end up in registers.
};

// Generated code may read this many bytes past any element of the constants or the scratch.
inline constexpr int64_t kOverreadBytes = 256;

// A whole kernel: `prepare` computes the constants once, and `run` does the work of each call.
struct TileProgram {
  std::vector<std::string> var_names;
  std::vector<Buffer> buffers;
  // Each function has a block for each outermost nest. Buffers that one block uses never share
  // memory.
  std::vector<Block> prepare;
  std::vector<Block> run;
  // On a GPU there is a grid for each block of `prepare` and then of `run`.
  std::vector<LaunchGrid> grids;
  // A call launches this many iterations of each `blocks` loop, which may be fewer than its extent.
  std::map<Var, Index> block_trips;

  // AssignBuffers sets these. There is an allocation for each buffer.
  std::vector<Allocation> allocations;
  int64_t constant_bytes = 0;
  int64_t scratch_bytes = 0;
};

}  // namespace hone::tile
