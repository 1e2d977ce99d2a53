#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/schedule/template.h"
#include "coordinator/space/estimate.h"

namespace hone {

using Random = std::mt19937_64;

// A template, and for each of its knobs a position among that knob's values.
struct Point {
  int family = 0;
  std::vector<int> choices;
};

// A legal schedule.
struct PlannedCandidate {
  uint64_t key;  // Equal for equivalent schedules.
  // Equal also where splits differ but make loops of the same extents, as two past an axis's end
  // do.
  uint64_t likeness;
  std::optional<Point> point;  // Nothing for a schedule from outside the space.
  Estimate estimate;
};
using CandidatePtr = std::shared_ptr<const PlannedCandidate>;

// For a candidate that is known to have one.
const Point& PointOf(const PlannedCandidate& candidate);

// The templates of one workload and target, and the means to move among their points.
class SearchSpace {
 public:
  static absl::StatusOr<SearchSpace> Create(const Workload& workload, const Target& target,
                                            const std::optional<std::string>& user_template);

  const std::vector<Template>& families() const { return families_; }

  // How many plans have been made. Budgets count these and never time, so a search can be replayed.
  int64_t plans_made() const { return plans_made_; }
  // `plans`, scaled down if this workload's plans are slow to make.
  int Budget(int plans) const;

  Point InitialPoint(int family) const;
  Point RandomPoint(int family, Random& random) const;

  // `point` with one knob set. If that breaks a `require`, a second knob moves just enough to mend
  // it; nothing if none can.
  std::optional<Point> Move(Point point, int knob, int choice) const;

  // Returns null if the point is illegal, or if this thread's work is interrupted. Recent answers
  // are kept.
  CandidatePtr Evaluate(const Point& point);
  absl::Status WhyIllegal(const Point& point) const;

  // The stored form of a candidate that has a point, and back; null if the text is no legal
  // schedule.
  std::string Text(const PlannedCandidate& candidate) const;
  CandidatePtr Recognise(const std::string& text);

  // The candidate most like a stored schedule of a similar workload or target; null if none is.
  CandidatePtr Nearest(const std::string& text);

 private:
  SearchSpace(const Workload& workload, Target target, std::vector<Template> families);

  std::vector<int64_t> ValuesAt(const Point& point) const;
  absl::StatusOr<Schedule> ScheduleAt(const Point& point) const;
  uint64_t KeyOf(const Schedule& schedule) const;
  uint64_t KeyWithoutSplitSizes(Schedule schedule) const;
  CandidatePtr MakeCandidate(const Schedule& schedule, std::optional<Point> point);

  // The point of `family` whose knobs are nearest to those of `fixed`, and the share of knobs that
  // the two have in common.
  std::pair<Point, double> Snap(const Template& fixed, int family) const;

  Workload workload_;
  Workload canonical_;
  Target target_;
  std::vector<Template> families_;
  absl::flat_hash_map<uint64_t, CandidatePtr> recent_;
  int64_t plans_made_ = 0;
};

// Walks through every point once, taking the templates in turn.
class Grid {
 public:
  explicit Grid(const SearchSpace& space);

  std::optional<Point> Next();

 private:
  const SearchSpace& space_;
  std::vector<Point> cursors_;  // Of the templates that have points left.
  size_t turn_ = 0;
};

}  // namespace hone
