#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reference/interpreter.h"
#include "common/workload/sizes.h"
#include "runner_agent/check/test_data.h"
#include "runner_agent/device/backend.h"

namespace hone {

// Checks and times the kernels of a workload with sizes, away from its main point.
//
// A kernel's tails depend on each size's remainder by its tiles. So it is called at a long run of
// consecutive values of each size, and also at the ends of the range and where it is timed. At each
// point the interpreter checks the baseline at a few elements, and any other kernel where it is
// furthest from the baseline.
class RangeChecker {
 public:
  // The inputs are drawn by `recipe`. With a `work_limit` above 0, an element that needs more of
  // the interpreter than that is passed over.
  static absl::StatusOr<std::unique_ptr<RangeChecker>> Create(const Backend& backend,
                                                              Workload workload,
                                                              const Target& target,
                                                              const Recipe& recipe, uint64_t seed,
                                                              int64_t work_limit);

  // The baseline must have passed already, unless it is `kernel` itself. A failure names its point.
  absl::Status Check(const KernelPtr& kernel, const KernelPtr& baseline, absl::Duration limit);

  struct PointTime {
    double seconds;
    double ratio;  // This is the time over the reference's, in alternation, or 1 if there is none.
  };
  absl::StatusOr<PointTime> Time(const KernelPtr& kernel, const KernelPtr& reference,
                                 const SizePoint& point, absl::Duration limit);

  void Rest();

 private:
  // A rig is a sandbox whose arguments have room for each of some points. Small points have one of
  // their own, since each call fills all of the outputs' room.
  struct Rig {
    std::vector<SizePoint> points;
    Workload room;
    std::unique_ptr<Sandbox> sandbox;
    std::vector<const void*> inputs;
    int64_t slow_work_left = 0;  // The baseline's check at these points may still do this much.
  };
  class PointCheck;

  RangeChecker(Workload workload, Subnormals subnormals, uint64_t seed, int64_t work_limit)
      : workload_(std::move(workload)),
        subnormals_(subnormals),
        random_(seed),
        work_limit_(work_limit) {}

  Workload workload_;
  Subnormals subnormals_;
  RandomBits random_;
  int64_t work_limit_;
  std::vector<Rig> rigs_;  // The last one has the timed points.
};

}  // namespace hone
