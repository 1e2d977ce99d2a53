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

// One of a thread's elements of a tile. Each of the tile's variables is the sum of its value in the
// origin, which depends on the thread, and its value in the point.
using Point = std::map<Var, int64_t>;
using Origin = std::map<Var, Index>;

// One element in memory, unless `never` is set.
struct Access {
  // Accesses that differ only in the constant of their offset, and so may share a vector.
  struct Row {
    BufferId buffer;
    Index terms;
    std::vector<Index> slacks;  // Of the conditions that are open, in lowest terms.
    // The part of the offset that depends on data, if any, and where.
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

// Writes out the values of one statement, element by element. Loads that a thread makes of
// neighbouring, aligned elements become one load of a vector, whichever loops they come from.
class Elements {
 public:
  // Only these values may be asked for, and only at these points.
  Elements(Body& body, Origin origin, std::span<const Value> values, std::span<const Point> points,
           std::function<std::string(const Point&)> accumulator = nullptr);

  Index At(const Index& index, const Point& point) const;
  std::string Test(std::span<const Condition> conditions, const Point& point);

  // The name of a scalar, and an expression of a Vector with an element for each point.
  std::string Scalar(const ValueNode& value, const Point& point);
  std::string Vector(const ValueNode& value, std::span<const Point> points);

  // The first access, if the value is a load and one vector holds it at just these points.
  const Access* WholeLoad(const ValueNode& value, std::span<const Point> points) const;

  Access Locate(const Address& address, std::span<const Condition> conditions,
                const Point& point) const;
  std::string Pointer(const Access& access);
  std::string Test(const Access& access);

  // The size of the widest aligned vector around the access whose constants are all `present`.
  int Width(const Access& access, const std::set<int64_t>& present) const;

 private:
  using Place = std::pair<const ValueNode*, Point>;

  // Without the variables that the value does not depend on.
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
