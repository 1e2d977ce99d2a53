#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/sizes.h"

namespace hone {

class Space;

// Schedules cross this interface as the text of a fixed template, in the names of
// WithCanonicalNames(workload): the form that the store keeps.

// Returns the legal schedule that the analytic model likes best. It is deterministic, and takes a
// fraction of a second. Given a `user_template`, in the workload's own names, it returns the best
// schedule within that, or InvalidArgument with the line and the reason if none is legal.
absl::StatusOr<std::string> DefaultSchedule(const Workload& workload, const Target& target,
                                            const std::optional<std::string>& user_template = {});

// The result of a trial in another search.
struct RelatedTrial {
  std::string schedule;
  std::optional<double> time;  // It is absent if the trial failed.
};

struct SearchOptions {
  // This is "learned" (the default, if empty), "analytic", "random" or "grid".
  std::string strategy;

  uint64_t seed = 0;
  std::optional<std::string> user_template;  // The template uses the workload's own names.
  // Hints are schedules that did well on similar workloads or targets, or under an older compiler,
  // the best first. Those that do not fit the space are ignored.
  std::vector<std::string> hints;
  // Each list has the trials of the same kernel on another target, at other parameters, on other
  // data or under another compiler. Times are on one scale only within a list.
  std::vector<std::vector<RelatedTrial>> related;
};

// Chooses what to try next for one workload on one target. A search can be resumed by passing its
// earlier results to Observe. Only one thread may use it at a time. Propose may compute for some
// tenths of a second, and the other calls are quick. A search that is interrupted (see
// common/base/interruption.h) returns early, and must then be discarded.
class Search {
 public:
  // Returns a search of the workload's generated templates, or InvalidArgument for an unknown
  // strategy or a user's template with no legal schedule.
  static absl::StatusOr<std::unique_ptr<Search>> Create(const Workload& workload,
                                                        const Target& target,
                                                        const SearchOptions& options);

  // Returns a search of any space. It ignores `options.user_template`.
  static absl::StatusOr<std::unique_ptr<Search>> Over(std::unique_ptr<Space> space,
                                                      const SearchOptions& options);

  virtual ~Search() = default;

  // Returns up to `count` legal schedules, none equivalent to one proposed or observed before. An
  // empty result means that the space is used up.
  virtual std::vector<std::string> Propose(int count) = 0;

  // Records a trial's result, from this job or an earlier one. `time` is on any scale common to all
  // of this search's trials, and is absent if the trial failed. A later result for a schedule
  // replaces an earlier one.
  virtual void Observe(const std::string& schedule, std::optional<double> time) = 0;

  // Records the time that a trial took at one point of a workload's sizes.
  virtual void ObserveAt(const std::string& /*schedule*/, const SizePoint& /*point*/,
                         double /*seconds*/) {}

  // Returns whether gains have stopped, counting only what was observed after the first Propose.
  virtual bool Converged() const = 0;

  // Returns the fraction of pairs of observed trials that the cost model orders rightly when
  // trained on neither, or nothing if there are too few. This trains the model five times.
  virtual std::optional<double> ModelAccuracy() const = 0;
};

}  // namespace hone
