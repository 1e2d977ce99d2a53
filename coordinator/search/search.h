#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

class Space;

// Schedules cross this interface as the text of a fixed template, in the names of
// WithCanonicalNames(workload): the form that the store keeps.

// The legal schedule that the analytic model likes best. Deterministic, and takes a fraction of a
// second. With `user_template`, in the workload's own names, it is the best within that;
// InvalidArgument, with the line and the reason, if that has no legal schedule.
absl::StatusOr<std::string> DefaultSchedule(const Workload& workload, const Target& target,
                                            const std::optional<std::string>& user_template = {});

struct SearchOptions {
  std::string strategy;  // "learned" (also if empty), "analytic", "random" or "grid".
  uint64_t seed = 0;
  std::optional<std::string> user_template;  // In the workload's own names.
  // Schedules that did well on similar workloads or targets, or under an older compiler, best
  // first. Those that do not fit are ignored.
  std::vector<std::string> hints;
};

// Chooses what to try next for one workload on one target. It keeps nothing that Observe cannot
// give it again. For one thread at a time; Propose may compute for some tenths of a second, and
// the other calls are quick. A search that was interrupted (see common/base/interruption.h) returns
// early, and must then be discarded.
class Search {
 public:
  // InvalidArgument for an unknown strategy or a template with no legal schedule.
  static absl::StatusOr<std::unique_ptr<Search>> Create(const Workload& workload,
                                                        const Target& target,
                                                        const SearchOptions& options);

  // Searches any space. It ignores `options.user_template`.
  static absl::StatusOr<std::unique_ptr<Search>> Over(std::unique_ptr<Space> space,
                                                      const SearchOptions& options);

  virtual ~Search() = default;

  // Up to `count` legal schedules, none equivalent to one proposed or observed before. None means
  // that the space is used up.
  virtual std::vector<std::string> Propose(int count) = 0;

  // A trial's result, from this job or an earlier one: its time on any scale common to all of this
  // search's trials, or nothing if it failed. A later result for a schedule replaces an earlier.
  virtual void Observe(const std::string& schedule, std::optional<double> time) = 0;

  // Whether gains have stopped, counting only what was observed after the first Propose.
  virtual bool Converged() const = 0;

  // The share of pairs of observed trials that the cost model orders rightly when trained on
  // neither; nothing if there are too few. Takes as long as five trainings.
  virtual std::optional<double> ModelAccuracy() const = 0;
};

}  // namespace hone
