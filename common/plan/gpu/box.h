#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/plan/core/loops.h"
#include "common/plan/core/plan.h"
#include "common/plan/gpu/banks.h"

// A block moves data between global memory and a dense buffer one box at a time. This file has the
// layout of such a box, and the order in which threads go through it.
namespace hone {

// A dense buffer with an element for each point of some loops.
class Box {
 public:
  // Adjacent loops of one axis, which count as a single loop.
  struct Run {
    std::vector<Var> loops;
    int64_t extent = 1;
    int64_t global_stride = 0;
  };

  // The last of `loops` varies fastest in the buffer. `global` is an element's offset in global
  // memory, or null if it has none.
  Box(std::span<const Var> loops, const Index* global, const Plan& plan);

  // The last run makes the rows.
  std::span<const Run> runs() const { return runs_; }
  const RowLayout& layout() const { return layout_; }
  void set_layout(const RowLayout& layout) { layout_ = layout; }

  // Puts the runs in the order that they have in global memory.
  void OrderAsInGlobalMemory();

  double Elements() const;

  // Returns an element's offset, without the swizzle. Call it only after checking that Elements()
  // fits in a buffer, since it could otherwise overflow.
  Index Offset() const;

  // Returns the request in which each lane has the element at which the loops have its values.
  WarpRequest Request(int width, absl::FunctionRef<int64_t(Var, int lane)> value) const;

  // Returns how many neighbours along a run, up to `most`, can share a vector at a global offset.
  int VectorAlong(const Run& run, const Index& global, std::span<const Condition> conditions,
                  int most) const;

 private:
  const Plan& plan_;
  std::vector<Run> runs_;
  RowLayout layout_;
};

// The order in which threads go through a box. Consecutive threads take consecutive vectors of
// global memory.
class Sweep {
 public:
  // Returns the run that is innermost in global memory. The box must have one.
  static const Box::Run& Innermost(const Box& box);

  // Each thread takes `width` elements at a time. If `piece` is not 0, threads leave the innermost
  // run after that many elements, and go through the run that makes the rows before they come back.
  // The box must outlive the sweep.
  Sweep(const Box& box, int width, int64_t piece, const Plan& plan);

  int width() const { return width_; }
  int64_t Vectors() const;

  // Returns a loop's value at the first element of a thread's first vector.
  int64_t ValueIn(int thread, Var var) const;

  // Returns requests to the box that stand for all those of the sweep.
  std::vector<WarpRequest> Requests() const;

  // Adds the loops in which `threads` threads go through the box. `outer` is the step that says how
  // their turns are taken.
  LoopNest AddLoops(const std::string& name, int64_t threads, Step outer, Plan& plan) const;

  // The position along each run, by the run's first loop.
  using Positions = std::map<Var, Index>;
  Positions PositionsAt(const LoopNest& loops) const;

  // These replace the box's loops by their values at the positions.
  Index At(const Index& index, const Positions& positions) const;
  std::vector<Value> At(std::span<const Value> values, const Positions& positions) const;

 private:
  // One digit of an element's number. It adds `weight` times its value to the run's position.
  struct Place {
    const Box::Run* run;
    int64_t extent;
    int64_t weight;
  };

  const Box& box_;
  const Plan& plan_;
  int width_;
  std::vector<Place> places_;  // The fastest comes first.
};

}  // namespace hone
