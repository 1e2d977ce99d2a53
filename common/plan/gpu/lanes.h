#pragma once

#include <cstdint>
#include <span>

#include "common/plan/core/plan.h"
#include "common/plan/gpu/grid.h"

namespace hone {

// Says which elements of a nest's tile the lanes of its first warp start at.
class Lanes {
 public:
  // The nest and the plan must outlive this.
  Lanes(const Nest& nest, const Plan& plan);

  const Team& team() const { return team_; }

  // Returns a loop's value in a lane. A loop that is the same in all lanes is 0.
  int64_t ValueIn(int lane, Var var) const;

  // Returns the value of an index in a lane, after one step of the loop `moved`.
  int64_t At(const Index& index, int lane, Var moved = -1) const;

  // Returns how many elements of `size` bytes a lane accesses as one vector at `offset`.
  int Width(const Index& offset, std::span<const Condition> conditions, int size,
            const Facts& facts) const;

 private:
  const Nest& nest_;
  const Plan& plan_;
  Team team_;
  bool by_instruction_;
};

}  // namespace hone
