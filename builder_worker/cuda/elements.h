#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "builder_worker/cuda/body.h"

namespace hone::cuda {

// A point identifies one of a thread's elements of a tile. Each variable of the tile is the sum of
// its value in the origin, which depends on the thread, and its constant value in the point.
using Point = std::map<Var, int64_t>;
using Origin = std::map<Var, Index>;

// An access to one element in memory. `never` is set if its conditions are known to fail.
struct Access {
  // Accesses with equal rows differ only in the constant of their offset, so they may share a
  // vector.
  struct Row {
    BufferId buffer;
    Index terms;
    // These are the slacks of the conditions that must be tested at run time, in lowest terms.
    std::vector<Index> slacks;
    // If part of the offset depends on data, these are that part and the point at which to evaluate
    // it.
    const ValueNode* gathered = nullptr;
    Point point;

    auto Key() const { return std::tie(buffer, terms, slacks, gathered, point); }
    friend bool operator==(const Row& a, const Row& b) { return a.Key() == b.Key(); }
    friend bool operator<(const Row& a, const Row& b) { return a.Key() < b.Key(); }
  };

  Row row;
  int64_t constant;
  bool never = false;
};

// Writes out the values of one statement, element by element. A thread's loads of neighbouring,
// aligned elements become one vector load, whichever loops they come from.
class Elements {
 public:
  // Later calls may ask only for `values` and their operands, and only at `points`.
  Elements(Body& body, Origin origin, std::span<const Value> values, std::span<const Point> points,
           std::function<std::string(const Point&)> accumulator = nullptr);

  Index At(const Index& index, const Point& point) const;
  std::string Test(std::span<const Condition> conditions, const Point& point);

  // Scalar returns the name of the value at one point. Vector returns an expression of type Vector
  // with an element for each point.
  std::string Scalar(const ValueNode& value, const Point& point);
  std::string Vector(const ValueNode& value, std::span<const Point> points);

  // Returns the access at the first point if the value is a load and one aligned vector holds
  // exactly these points, and otherwise null.
  const Access* WholeLoad(const ValueNode& value, std::span<const Point> points) const;

  Access Locate(const Address& address, std::span<const Condition> conditions,
                const Point& point) const;
  std::string Pointer(const Access& access);
  std::string Test(const Access& access);

  // Returns the number of elements in the widest aligned vector around the access whose offset
  // constants are all in `present`.
  int Width(const Access& access, const std::set<int64_t>& present) const;

 private:
  using Place = std::pair<const ValueNode*, Point>;

  // Returns the value's cache key at a point, which omits the variables that it does not depend on.
  Place PlaceOf(const ValueNode& value, const Point& point) const;
  std::string Load(const Access& first, int width);
  std::string Compute(const ValueNode& value, const Point& point);

  Body& body_;
  Origin origin_;
  std::function<std::string(const Point&)> accumulator_;
  std::map<const ValueNode*, std::set<Var>> vars_;
  std::map<Place, Access> loads_;
  std::map<Access::Row, std::set<int64_t>> loaded_;
  std::map<Place, std::string> names_;
};

}  // namespace hone::cuda
