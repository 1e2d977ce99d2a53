#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/schedule/template.h"
#include "coordinator/estimate/core/estimate.h"

namespace hone {

using Random = std::mt19937_64;

// A point of the space: a family, and for each of its knobs a position among that knob's values.
struct Point {
  int family = 0;
  std::vector<int> choices;
};

// A legal point, with what the space can tell about it before it is tried.
struct PlannedCandidate {
  uint64_t key;  // Candidates with equal keys are the same kernel.
  // Candidates with equal likeness are probably the same kernel, as when two splits differ only
  // past the end of an axis.
  uint64_t likeness;
  std::optional<Point> point;  // A stored candidate from outside the space has no point.
  Estimate estimate;           // A space that has no model gives all candidates the same one.
};
using CandidatePtr = std::shared_ptr<const PlannedCandidate>;

// Returns the point of a candidate that is known to have one.
const Point& PointOf(const PlannedCandidate& candidate);

// All that a search knows about what it is tuning: knobs, legality, text and an estimate. A space
// has one or more families, such as the templates of a workload, and each has knobs of its own.
class Space {
 public:
  virtual ~Space() = default;

  virtual int family_count() const = 0;
  virtual std::span<const Knob> knobs(int family) const = 0;

  // Returns whether the point meets its family's constraints. This is much quicker than Evaluate,
  // which may still find the point illegal.
  virtual bool MeetsConstraints(const Point& point) const = 0;

  // Returns the candidate at a point, or null if the point is illegal or the work is interrupted.
  virtual CandidatePtr Evaluate(const Point& point) = 0;
  virtual absl::Status WhyIllegal(const Point& point) const = 0;

  // Returns whether the candidates' estimates say anything about their times.
  virtual bool HasEstimate() const { return true; }

  // Returns how many points Evaluate has had to work out, or other work worth as much. A search
  // counts its effort in these, and never in time, so that it can be replayed.
  virtual int64_t evaluations() const = 0;
  // Returns the `usual` number of evaluations, scaled down if this space's are slow.
  virtual int Budget(int usual) const { return usual; }

  // Returns the stored form of a candidate that has a point.
  virtual std::string Text(const PlannedCandidate& candidate) const = 0;
  // Returns the candidate that a stored text stands for, or null if it is not legal here.
  virtual CandidatePtr Recognise(const std::string& text) = 0;
  // Returns the candidate most like a stored one of a similar workload or target, or null.
  virtual CandidatePtr Nearest(const std::string& text) = 0;

  // Returns the positions of the knobs that have more than one value.
  std::vector<int> FreeKnobs(int family) const;

  Point InitialPoint(int family) const;
  Point RandomPoint(int family, Random& random) const;
  std::vector<int64_t> ValuesAt(const Point& point) const;

  // Returns `point` with one knob set. If that breaks a constraint, a second knob moves just enough
  // to mend it. Returns nothing if none can.
  std::optional<Point> Move(Point point, int knob, int choice) const;

 protected:
  // Returns how many places apart two knobs may be for Move to mend one with the other. Templates
  // declare knobs that constrain each other together, so a few places suffice.
  virtual int MendingReach() const { return 6; }
};

// Returns the position of the knob's value that is nearest to `value`.
int NearestChoice(const Knob& knob, int64_t value);

// Walks through every point of a space once, taking the families in turn.
class Grid {
 public:
  explicit Grid(const Space& space);

  std::optional<Point> Next();

 private:
  const Space& space_;
  // There is a cursor at the next point of each family that has any left.
  std::vector<Point> cursors_;

  size_t turn_ = 0;
};

}  // namespace hone
