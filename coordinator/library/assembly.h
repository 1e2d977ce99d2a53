#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "coordinator/dispatch/run_leases.h"
#include "coordinator/library/selection.h"

namespace hone {

// Gets the kernels for one request's selection of schedules. It is for one thread.
class Assembly {
 public:
  // The selection's origins are updated to say which kernel each task got, and whether it is
  // checked.
  Assembly(Store& store, const Planner& planner, Dispatcher& dispatcher, int priority,
           KeepWaiting keep_waiting, Selection& selection);

  // Returns the kernels and their calls. A stored kernel is used if a present builder has its
  // compiler. Any other is built, and if a runner fits, is checked and stored.
  //
  // FailedPrecondition if a kernel does not compile or fails its check, or if the selection is
  // strict and a kernel stays unchecked.
  absl::StatusOr<v1::Program> Build();

  // Has a builder do `lease` for the whole workload, and returns the report with its result.
  absl::StatusOr<v1::Report> Ask(v1::Lease lease);

 private:
  struct Part {
    const v1::Task& task;
    const ResolvedWorkload& resolved;
    Selection::Choice& choice;
    std::shared_ptr<const v1::Kernel> kernel;

    bool IsOwnBaseline() const {
      return choice.is_default && kernel->rewrites().empty() && !resolved.formula;
    }
  };
  using Parts = std::vector<Part*>;

  // A runner compares a kernel's whole output with a baseline's, and that with the interpreter at
  // some points. As in tuning, the baseline is the default schedule under `ieee`, or the plain one
  // if that fails.
  enum class Baseline : uint8_t { kDefault, kPlain };

  // The `parts` of these calls all have the target of `queue`.
  absl::Status BuildFor(WorkQueue& queue, Parts parts);
  absl::Status Check(WorkQueue& queue, const Parts& parts, Baseline baseline);
  // These two return a report for each part. The second tells of a baseline that does not compile
  // as a runner tells of one that does not run, and of a missing runner with a NotFound error.
  absl::StatusOr<std::vector<v1::Report>> BuildBaselines(WorkQueue& queue, const Parts& parts,
                                                         Baseline baseline);
  absl::StatusOr<std::vector<v1::Report>> RunChecks(WorkQueue& queue, const Parts& parts,
                                                    Baseline baseline);

  absl::Status Conclude(Part& part, v1::Outcome outcome, const std::string& message);
  absl::Status LeaveUnchecked(Part& part, absl::string_view reason, bool warn) const;

  Store& store_;
  const Planner& planner_;
  Dispatcher& dispatcher_;
  const int priority_;
  const KeepWaiting keep_waiting_;
  const Selection& selection_;
  std::vector<Part> parts_;
};

}  // namespace hone
