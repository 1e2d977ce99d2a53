#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/plan/core/instruction.h"
#include "common/target/target.h"
#include "coordinator/space/anatomy.h"
#include "coordinator/space/writer.h"

namespace hone::space {

// A group's part in a cluster.
struct Setting {
  bool clustered = false;  // If so, the cluster's loops are the parallel ones and the cache blocks.
  // For the host: its axes that the cluster loops over, and the size of a block.
  std::vector<int> outer_axes;
  int block_axis = -1;
  std::string block;
  // Where to pack what all blocks share, as a `pack` step ends.
  std::string shared_site = "at root";

  // On a GPU each member has `outer_axes` and `block`, and these. Its rows are along the axis that
  // follows the host's blocks; all members give a row the same threads and vectors.
  int row_axis = -1;
  int64_t rows = 0;            // In a block, at first.
  bool rows_adjacent = false;  // Whether neighbours in memory are in different rows.
  std::string row_threads;
  std::string width;
  std::string repeats;
};

// Writes the steps of one group.
class Sketch {
 public:
  Sketch(const Anatomy& anatomy, const Setting& setting, const Target& target, Knobs knobs);

  const Anatomy& anatomy() const { return anatomy_; }
  const Setting& setting() const { return setting_; }
  const Hardware& hardware() const { return hardware_; }
  int threads() const { return threads_; }
  int64_t lanes() const { return hardware_.vector_bytes / anatomy_.element_bytes; }
  const Knobs knob;

  // The axes of more than one element that are this sketch's to arrange, in order.
  const std::vector<int>& spatial() const { return spatial_; }
  const std::vector<int>& reduced() const { return reduced_; }
  int64_t Extent(int axis) const { return extents_[axis]; }

  // Fuses into `axis` the ones before it, from the nearest on, for as long as `wanted` agrees.
  void FuseInto(int axis, const std::function<bool(int outer, int inner)>& wanted);

  // Fuses these axes into the last of them, and returns that.
  int Fuse(std::vector<int> axes);

  // Splits an axis, once, and returns its loops: one more than there are factors.
  Loops Split(int axis, std::vector<std::string> factors = {});

  // Orders the loops, inside those of the cluster.
  void Order(std::initializer_list<Loops> loops, const std::string& condition = "");
  void Step(const std::string& step, const std::string& condition = "") const;
  void Require(const std::string& condition) const { knob.writer.Require(condition); }

  // Adds the choice of running `loops` in parallel, and with them the reduced loop `shared` if that
  // is named. In a cluster, the cluster decides.
  void Parallelize(const Loops& loops, const std::string& shared = "") const;

 private:
  const Anatomy& anatomy_;
  const Setting& setting_;
  Hardware hardware_;
  int threads_;
  std::vector<int> spatial_;
  std::vector<int> reduced_;
  std::vector<int64_t> extents_;
};

// Writes a whole sketch.
using Approach = std::function<void(Sketch&)>;

// The fastest instruction that computes the group's sum of products exactly; null if there is none.
const Instruction* BestInstruction(const Anatomy& anatomy, const Target& target);

// An axis before the last along which something is read or stored that the last one strides; or -1.
int TransposedAxis(const Sketch& sketch);

// The loops of a cluster, as its host names them.
Loops ClusterLoops(const Anatomy& host, const Setting& setting);

// Writes the step that runs `loops` in parallel where `condition` holds, with the choice of letting
// threads take over each other's tasks.
void WriteParallel(const Knobs& knob, const std::string& stage, const Loops& loops,
                   const std::string& condition);

// Whether this much work is likely to gain from threads.
bool WorthThreads(double work, int threads);

// `value` rounded up to a multiple of `unit` after it is cut into `parts`, as an expression.
std::string PartSize(int64_t value, const std::string& parts, const std::string& unit);

// Each of these writes a whole sketch.
// Vectors along the last axis of a stage that reduces nothing.
void SketchElementwise(Sketch& sketch);
// Vectors along the reduced axis `axis`, folded at the end.
void SketchDot(Sketch& sketch, int axis);
// Vectors along the axis `column` of the result, in a register tile with cache blocks and packing.
struct Tiling {
  int column;
  bool fuse_rows = false;  // Even where offsets then need divisions.
  const Instruction* instruction = nullptr;
};
void SketchTiled(Sketch& sketch, const Tiling& tiling);

}  // namespace hone::space
