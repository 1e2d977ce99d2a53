#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/workload/workload.h"

namespace hone {

// A loop of a stage: `i` is a whole axis, and `i.0`, `i.1` the parts of a split one, outermost
// first. Another stage's loop is written `Mix.i.0`.
struct LoopRef {
  static constexpr int kWhole = -1;

  TensorId stage = 0;
  int axis = 0;
  int part = kWhole;

  friend auto operator<=>(const LoopRef&, const LoopRef&) = default;
};

// A tensor as one stage reads it. `X` is the first read of X in the stage's body and `X@2` the
// second, counting from the left and counting reads with equal indices once.
struct ReadRef {
  TensorId tensor = 0;
  int occurrence = 0;  // From 0.

  friend auto operator<=>(const ReadRef&, const ReadRef&) = default;
};

enum class Verb : uint8_t {
  kRoot,         // root                        whole, before its readers: the default place
  kInline,       // inline                      recomputed in each reader
  kEpilogue,     // epilogue of STAGE           applied to STAGE's values before they are stored
  kAt,           // at STAGE.LOOP               the part that one iteration needs, inside that loop
  kFuse,         // fuse AXIS... into AXIS      one loop, which takes the last name
  kSplit,        // split AXIS by N, N...       parts that step by each N, and then by 1
  kOrder,        // order LOOP...
  kParallel,     // parallel LOOP... [by N]     with `by`, idle threads take over N at a time
  kUnroll,       // unroll LOOP... [by N]
  kPeel,         // peel LOOP...                separate code for iterations that meet a border
  kRegisters,    // registers LOOP...           the innermost loops, as one tile
  kVector,       // vector LOOP                 the tile's loop that runs across lanes
  kInstruction,  // instruction NAME
  kPack,         // pack READ [as TYPE] (at LOOP | at root | once)
  kPrefetch,     // prefetch READ at LOOP by N  what the iteration N later will read
  kBlocks,       // blocks LOOP...              GPU
  kWarps,        // warps LOOP...               GPU
  kThreads,      // threads LOOP...             GPU
};

// The word that starts the step: "split".
std::string_view VerbName(Verb verb);

// One step. Which fields count follows from the verb's form above. A step is well formed, in that
// its names exist; whether it is legal is for MakePlan to say.
struct Step {
  Verb verb;
  int line = 0;                  // In the text that it was read from.
  std::vector<LoopRef> loops;    // In the order written. Empty for `pack ... at root` and `once`.
  std::vector<int64_t> numbers;  // Each at least 1.
  TensorId stage = 0;            // kEpilogue.
  ReadRef read;                  // kPack and kPrefetch.
  std::optional<Type> type;      // kPack.
  bool once = false;             // kPack.
  std::string name;              // kInstruction.
};

// How to compute a workload. A stage that is not listed is a plain loop nest at the root, so the
// empty schedule is legal for every workload.
struct Schedule {
  std::map<TensorId, std::vector<Step>> stages;
};

// The text form, in the names of `workload`. It starts with the format's version.
std::string ScheduleText(const Schedule& schedule, const Workload& workload);

}  // namespace hone
