#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/plan/core/copy.h"
#include "common/plan/core/group.h"
#include "common/plan/core/loops.h"
#include "common/plan/core/plan.h"

namespace hone {

struct Placement;
struct Site;
class Storage;

// Everything about planning that depends on the kind of device. An object serves one plan, to which
// it adds loops, buffers and nests. Each method that returns a status refuses an illegal step.
class DeviceRules {
 public:
  virtual ~DeviceRules() = default;

  // Cuts an iteration space into loops, as the steps say.
  virtual absl::StatusOr<LoopNest> MakeLoops(IterationSpace space, std::span<const Step> steps) = 0;

  // Returns whether each worker needs its own copy of a buffer that is filled inside `loop`.
  virtual bool IsPrivateInside(const Loop& loop) const = 0;

  // Returns how many unused elements should follow each row of a stage that is placed at a loop.
  virtual int64_t RowPadding(const Placement& placement, int64_t row, Type type) const = 0;

  // Checks that the device lets a reduction run in several passes, with partial results in memory
  // between them. That is needed when the reduced loop `reduced` lies outside a loop over tiles.
  virtual absl::Status CheckPartialResults(std::span<const Step> steps,
                                           const Loop& reduced) const = 0;

  // Packs and prefetches one read as `mark` says. Returns what the nest loads in place of `value`.
  virtual absl::StatusOr<Value> ApplyMark(const Mark& mark, Value value, const Placement& placement,
                                          Storage& storage) = 0;

  // Returns a nest that writes the copy to `buffer` once, when the kernel is created.
  virtual Nest CopyOnce(const Copy& copy, BufferId buffer) = 0;

  // Returns the steps of a nest that no schedule names. It fills a buffer, or combines the partial
  // results (shares) of a parallel reduction, which then lie along the last axis of `space`.
  virtual std::vector<Step> UsualSteps(const IterationSpace& space, Type type) const = 0;

  // Returns the verb that spreads a nest's outermost loops over the whole device.
  virtual Verb OutermostVerb() const = 0;

  // Gives a sort the keys and the memory that the device needs. Its rows' loops end at `site`, and
  // it skips the positions where a condition of `domain` fails.
  virtual void PrepareSort(Sort& sort, const Site& site, std::vector<Condition> domain,
                           Storage& storage) = 0;

  // Fits the nest's tile to the device's instructions and registers. `around` are the loops around
  // the nest.
  virtual absl::Status FinishNest(Nest& nest, std::span<const Step> steps,
                                  std::span<const Var> around, Storage& storage) = 0;
};

}  // namespace hone
