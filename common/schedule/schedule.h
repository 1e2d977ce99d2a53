#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/rewrite/rewrites.h"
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
  int occurrence = 0;  // This counts from 0, so `X@2` has occurrence 1.

  friend auto operator<=>(const ReadRef&, const ReadRef&) = default;
};

// The kinds of step, each with its syntax. Code compares verbs, so their order matters.
// Verbs up to kAt say where a stage is computed, and those from kBlocks on are
// only for a GPU.
enum class Verb : uint8_t {
  // `root` computes the whole stage before its readers. This is the default.
  kRoot,
  // `inline` recomputes the stage in each reader.
  kInline,
  // `epilogue of STAGE` applies the stage to STAGE's values before they are stored.
  kEpilogue,
  // `at STAGE.LOOP` computes, inside that loop, the part that one iteration needs.
  kAt,
  // `fuse AXIS... into AXIS` makes one loop, which takes the last name.
  kFuse,
  // `split AXIS by N, N...` makes loops that step by each N, and then by 1.
  kSplit,
  // `order LOOP...` orders the loops, outermost first.
  kOrder,
  // `parallel LOOP... [by N]` uses threads. With `by`, idle ones steal N at a time.
  kParallel,
  // `unroll LOOP... [by N]` unrolls the loops fully, or by a factor of N.
  kUnroll,
  // `peel LOOP...` gives separate code to the iterations that meet a border.
  kPeel,
  // `registers LOOP...` makes the innermost loops one register tile.
  kRegisters,
  // `vector LOOP` names the tile's loop that runs across vector lanes.
  kVector,
  // `instruction NAME` computes the reduction with that machine instruction.
  kInstruction,
  // `pack READ [as TYPE] (at LOOP | at root | once)` copies the read densely.
  kPack,
  // `prefetch READ at LOOP by N` fetches what is read N iterations later.
  kPrefetch,
  // `chains AXIS by N` lets each N chains of a recurrence go through the steps on their own.
  kChains,
  // `scatter` goes through the terms, and combines each with the element that data chooses.
  kScatter,
  // `blocks LOOP...` spreads the loops over a GPU's blocks.
  kBlocks,
  // `warps LOOP...` spreads the loops over the warps of a block.
  kWarps,
  // `threads LOOP...` spreads the loops over the threads of a block or a warp.
  kThreads,
};

// Returns the keyword that starts a step with this verb, such as "split".
std::string_view VerbName(Verb verb);

// One step of a schedule. The verb's syntax above says which fields it uses. A step is well formed,
// in that its names exist; whether it is legal is for MakePlan to say.
struct Step {
  Verb verb;
  int line = 0;  // Error messages cite this line of the schedule's text.
  // The loops are in the order written. `pack ... at root` and `pack ... once` have none.
  std::vector<LoopRef> loops;
  std::vector<int64_t> numbers;  // These follow `by`, and each is at least 1.
  TensorId stage = 0;            // kEpilogue names this stage.
  ReadRef read;                  // kPack and kPrefetch apply to this read.
  std::optional<Type> type;      // kPack converts to this type, if it has `as`.
  bool once = false;             // This is set for `pack ... once`.
  std::string name;              // kInstruction names this instruction.
  // In `pack ... once across LOOP`, each iteration of this loop gets its own part of the copy.
  std::optional<LoopRef> across;
};

// A bucket's last value is at most this far above the least of its range. A runner checks kernels
// at every value up to there, and at enough more to meet each remainder by a tile.
inline constexpr int64_t kBucketsReach = 64;

// The steps for the calls in which a size is at most `most`, and above that of the bucket before.
template <typename StepType>
struct BucketOf {
  int size;
  int64_t most;
  std::map<TensorId, std::vector<StepType>> stages;
};
using Bucket = BucketOf<Step>;

// Returns the workload over the part of its range that lies above these buckets.
Workload AboveBuckets(const Workload& workload, std::span<const Bucket> buckets);

// The launch of a user's own CUDA kernel.
struct UserLaunch {
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
  int64_t shared_bytes = 0;
};

// How to compute a workload. A stage that is not listed is a plain loop nest at the root, so the
// empty schedule is legal for every workload.
struct Schedule {
  Rewrites rewrites;
  // The stages, and the tensors that their steps name, are those of the variant that the rewrites
  // make of the workload.
  std::map<TensorId, std::vector<Step>> stages;
  // These are in ascending order, and all cut one size. `stages` serves the rest of its range.
  std::vector<Bucket> buckets;
  UserLaunch launch;
};

// Returns the schedule as text, in the names of `workload`. It starts with the format's version.
std::string ScheduleText(const Schedule& schedule, Workload workload);

}  // namespace hone
