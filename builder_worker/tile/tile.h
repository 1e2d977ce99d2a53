#pragma once

#include <cstdint>
#include <optional>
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
  Var var;  // Runs from 0 to extent - 1.
  int64_t extent;
  bool vector;
  bool reduces;
};

struct Shape {
  std::vector<Dimension> dimensions;
  int lanes = 1;  // Of each vector that the vector dimension is cut into.
  // On a GPU, each thread of the team has a tile of those dimensions. With an instruction each warp
  // has, and they are its rows, columns and depth.
  Team team;
  const Instruction* instruction = nullptr;
};

struct Statement;
using Block = std::vector<Statement>;

// Runs from `begin` up to but not including `end`, which may mean not at all.
struct For {
  Var var;
  Index begin;
  Index end;
  Range range;    // Holds every value that `var` takes.
  LoopKind kind;  // kSerial, or one of a GPU's.
  int unroll;
  Block body;
};

// Runs its body once for each task. Each worker has a run of them, of which others may take over
// `grain` at a time, unless that is 0.
struct Parallel {
  Var task;
  Var previous;  // The task that the same worker ran last, or -1.
  int64_t tasks;
  int workers;
  int64_t grain;
  Block body;
};

struct Let {
  Var var;
  Index value;
  Range range;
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
  std::optional<BufferId> exchange;   // As in Reduction.
  std::optional<Type> subtotal_type;  // Set if the body has Subtotal statements.
};

// Adds a tile of terms to the accumulators of the nearest Reduce, wherever the mask holds. With an
// instruction, the one dimension that the accumulators lack is summed by it.
struct Accumulate {
  Shape shape;
  Value term;
  const Instruction* instruction;
  std::vector<Condition> mask;
  std::vector<Condition> support;  // Where one fails the term is the identity.
  bool fuses_product;              // As in Reduction.
};

// Adds each accumulator of the nearest Reduce to a running total of its own, and sets it to zero.
// The last one leaves the totals in the accumulators instead.
struct Subtotal {
  bool last = false;
};

// Stores tiles of values, wherever the mask holds.
struct Write {
  Shape shape;
  std::vector<Assignment> stores;
  std::vector<Condition> mask;
  bool asynchronous = false;  // If so, the stores may land at any time until they are awaited.
};

// Orders a GPU's accesses to shared memory.
struct Sync {
  enum class Kind : uint8_t {
    kBarrier,  // Waits for all the block's threads.
    kCommit,   // Makes a group of the thread's asynchronous writes since the last one.
    kAwait,    // Waits for the thread's groups, but for the `pending` latest.
  };

  Kind kind;
  int pending = 0;
};

using hone::Prefetch;

struct Statement
    : std::variant<For, Parallel, Let, If, Reduce, Accumulate, Subtotal, Write, Prefetch, Sync> {
  using variant::variant;
};

// The blocks directly inside a statement.
std::vector<Block*> BlocksOf(Statement& statement);

// The values that a statement itself computes.
std::vector<Value> ValuesOf(const Statement& statement);

// Where a buffer that is no argument starts, in the constants or in the scratch.
struct Allocation {
  int64_t offset = 0;
  int64_t worker_stride = 0;
};

// This many bytes after any allocated element may be read.
inline constexpr int64_t kOverreadBytes = 256;

struct TileProgram {
  std::vector<std::string> var_names;
  std::vector<Buffer> buffers;
  // A block for each outermost nest. Buffers that one block uses never share memory.
  std::vector<Block> prepare;
  std::vector<Block> run;
  std::vector<LaunchGrid> grids;  // On a GPU, one for each of those blocks, in order.

  // Set by AssignBuffers.
  std::vector<Allocation> allocations;
  int64_t constant_bytes = 0;
  int64_t scratch_bytes = 0;
};

}  // namespace hone::tile
