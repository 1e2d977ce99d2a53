#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "coordinator/space/space.h"

namespace hone {

// These functions make new points from known ones, for the strategies to choose among. Those that
// take a `count` return fewer if the constraints are so tight that making the points has cost the
// space as much as that many evaluations.

// Returns a random number from 0 to `count` - 1.
inline size_t Below(size_t count, Random& random) { return random() % count; }

// Returns the point with up to `knobs` random knobs changed, mostly to an adjacent value. Other
// knobs may move too, so that the constraints still hold.
Point Mutate(const Space& space, Point point, size_t knobs, Random& random);

// Returns `count` children of random parents. Three in four are mutants in one to three knobs. The
// others take knob values from a second parent, and may break a constraint.
std::vector<Point> Breed(const Space& space, std::span<const CandidatePtr> parents, size_t count,
                         Random& random);

// Returns the points that up to `count` random moves lead to. A move takes one knob at most `reach`
// values away, and a second one if that is needed to mend a constraint.
std::vector<Point> Neighbours(const Space& space, const Point& point, int reach, size_t count,
                              Random& random);

// Returns `count` points that meet the constraints, from all over the families of `starts`. Where
// such points are too rare to be hit by chance, each is the end of a random walk from a start.
std::vector<Point> Scatter(const Space& space, std::span<const CandidatePtr> starts, size_t count,
                           Random& random);

}  // namespace hone
