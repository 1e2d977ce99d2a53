#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/index/facts.h"

// The prover treats the atoms of a sum as independent unknowns. These functions tell it how those
// with sizes depend on each other.

namespace hone {

// Each of these indices is known to be at least 0.
using Slacks = std::span<const std::shared_ptr<const Index>>;
using RangeOfAtom = absl::FunctionRef<Range(const Index::Atom&)>;

// Returns `known`, and the further slacks that may help to bound `index`. From `i < B` it finds
// that `i*L <= B*L - L`, and from `i < B*L` that `i // L < B`.
std::vector<std::shared_ptr<const Index>> WithImplied(Slacks known, const Index& index,
                                                      RangeOfAtom range_of);

// Returns the range of a sum of products of a few different atoms, which has its extremes where
// each atom is at one of its ends. Returns nothing for any other index.
std::optional<Range> RangeAtCorners(const Index& index, RangeOfAtom range_of);

}  // namespace hone
