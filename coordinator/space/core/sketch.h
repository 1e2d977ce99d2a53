#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "common/plan/core/instruction.h"
#include "common/target/target.h"
#include "coordinator/space/core/group_traits.h"
#include "coordinator/space/core/knobs.h"
#include "coordinator/space/core/tile_fusion.h"

namespace hone::space {

using Loops = std::vector<LoopRef>;

// The register tile that both stages of a nested sum have. The axes are the group's own.
struct NestedTile {
  int row = -1;
  int column;
  Formula height;
  Formula columns;
  LoopRef step;       // This is the total's innermost reduced loop.
  Formula ahead;      // Constants are prefetched this many of its iterations ahead.
  LoopRef panel;      // This is the total's loop over tiles of columns.
  Formula expansion;  // This says where weights are decoded to floats.
};

// What a tile fusion asks of one of its groups.
struct FusionRole {
  // In a tile fusion, the fusion's loops provide the parallelism and the cache blocks.
  bool in_fusion = false;
  // The fusion loops over the consumer's `outer_axes`, and over its `block_axis` in blocks of
  // `block` rows.
  std::vector<int> outer_axes;
  int block_axis = -1;
  Formula block;
  // Operands that all blocks share are packed at this loop, or at the root if it is empty.
  Loops shared_site;

  // On a GPU, every member has `outer_axes`, `block` and the fields below. A member's `row_axis` is
  // its own axis that follows the consumer's `block_axis`. All members give a row the same threads
  // and vectors.
  int row_axis = -1;
  int64_t rows = 0;  // The initial value of `block`.
  // This is set if neighbouring elements in memory belong to different rows.
  bool rows_adjacent = false;

  Formula row_threads;
  Formula width;
  Formula repeats;

  // This is set if the fusion has recurrences. A warp then has `warp_rows` rows, and copies for a
  // step run `ahead` of it.
  bool in_steps = false;
  Formula warp_rows;
  Formula ahead;

  std::optional<NestedTile> nested;
};

// The part of a template that schedules one group, while it is being built.
class Sketch {
 public:
  Sketch(const GroupTraits& traits, const FusionRole& role, const Target& target, KnobScope knobs);

  const GroupTraits& traits() const { return traits_; }
  const FusionRole& role() const { return role_; }
  const Hardware& hardware() const { return hardware_; }
  int threads() const { return threads_; }
  bool constants_are_cold() const { return constants_are_cold_; }
  int64_t lanes() const { return hardware_.vector_bytes / traits_.element_bytes; }
  const KnobScope knob;

  // These are the axes of more than one element that this sketch has to arrange, in order.
  const std::vector<int>& spatial() const { return spatial_; }
  const std::vector<int>& reduced() const { return reduced_; }
  int64_t Extent(int axis) const { return extents_[axis]; }

  // Fuses into `axis` the ones before it, from the nearest on, for as long as `wanted` agrees.
  void FuseInto(int axis, const std::function<bool(int outer, int inner)>& wanted);

  // Fuses these axes into the last of them, and returns that.
  int Fuse(std::vector<int> axes);

  // Splits an axis and returns its loops, of which there is one more than there are factors. Each
  // axis may be split only once.
  Loops Split(int axis, std::vector<Formula> factors = {});

  // Orders the loops, inside those of the tile fusion.
  void Order(std::initializer_list<Loops> parts, const Formula& condition = 1);

  // Adds a step that names all the loops of `parts`, unless there are none.
  void Apply(Verb verb, std::initializer_list<Loops> parts, const Formula& condition = 1) const;

  // Adds any other step, as TemplateBuilder::AddStep does.
  void Add(Step step, std::vector<Formula> numbers = {}, const Formula& condition = 1) const;

  void Require(Formula condition) const { knob.builder.Require(std::move(condition)); }

 private:
  const GroupTraits& traits_;
  const FusionRole& role_;
  Hardware hardware_;
  int threads_;
  bool constants_are_cold_;
  std::vector<int> spatial_;
  std::vector<int> reduced_;
  std::vector<int64_t> extents_;
};

// One way to schedule a group. It adds all of the group's steps to an empty sketch.
using SketchRule = std::function<void(Sketch&)>;

// The rules by which templates are generated for one kind of device.
struct DeviceSpace {
  // Returns the rules that suit a group, the likeliest first.
  std::vector<SketchRule> (*rules)(const Sketch& sketch, const Target& target);
  // Returns the alternative sets of tile fusions among the groups that are `free`.
  std::vector<std::vector<TileFusion>> (*tile_fusions)(std::span<const GroupTraits> groups,
                                                       const std::vector<bool>& free,
                                                       const Target& target);
  // Adds the steps that a tile fusion's groups share, and sets their entries of `roles`, which is
  // indexed like `groups`.
  void (*arrange)(const TileFusion& fusion, std::span<const GroupTraits> groups,
                  const Target& target, const KnobScope& knob, std::span<FusionRole> roles);
  // Returns the alternative `chains` steps, of which there is at least one list, for the recurrence
  // whose first group this is.
  std::vector<std::vector<Step>> (*chains)(const GroupTraits& first, const Target& target);

  // This is set if a plain nest is too slow to fall back on. One template then uses every group's
  // last rule, which must be legal on any such device.
  bool needs_fallback;
};

// Returns the fastest instruction that computes the group's sum of products exactly, or null.
const Instruction* BestInstruction(const GroupTraits& traits, const Target& target);

// Returns an axis before the last along which some access is contiguous although it strides along
// the last, or -1.
int TransposedAxis(const Sketch& sketch);

// Returns the chain axes of the recurrence that a group is in, as axes of its leader.
std::vector<int> ChainAxesIn(const GroupTraits& traits);

// Returns the loops of a tile fusion, which are its consumer's.
Loops FusionLoops(const GroupTraits& consumer, const FusionRole& role);

}  // namespace hone::space
