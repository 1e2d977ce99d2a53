#include "coordinator/library/math_hint.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "coordinator/library/in_parallel.h"
#include "coordinator/request/targets.h"

namespace hone {
namespace {

// A level is named if it is this many times as fast as `ieee`, and as any stricter level that is
// named.
constexpr double kGainWorthAHint = 1.2;
// The estimates share this many plans, so that a hint adds little to a build. A model's estimates
// are then rough, but their errors partly cancel.
constexpr int kPlansForAHint = 240;
constexpr int kMostPlansForAnEstimate = 30;

// One task at one level of arithmetic.
struct LevelEstimate {
  size_t task;
  Target target;
  Rewrites variant;
  double seconds = 0;
};

// Returns each task at `ieee`, and at each level that offers it new variants. Planning them all
// would take longer than the build, so the middle one, which is of moderate size, stands for them.
std::vector<LevelEstimate> EstimatesToMake(std::span<const HintedTask> tasks) {
  std::vector<LevelEstimate> estimates;
  for (size_t i = 0; i < tasks.size(); ++i) {
    const HintedTask& task = tasks[i];
    estimates.push_back({.task = i, .target = task.target});
    if (task.choice.has_text() || task.choice.has_record_id()) continue;
    for (const Target& level : AtEachLevel(task.target)) {
      const std::vector<Rewrites> variants =
          VariantsBeyond(estimates.back().target.math, task.workload, level);
      if (variants.empty()) continue;
      estimates.push_back(
          {.task = i, .target = level, .variant = variants[(variants.size() - 1) / 2]});
    }
  }
  return estimates;
}

}  // namespace

std::string MathHint(const Planner& planner, std::span<const HintedTask> tasks) {
  std::vector<LevelEstimate> estimates = EstimatesToMake(tasks);
  std::set<Math> levels;
  for (const LevelEstimate& estimate : estimates) levels.insert(estimate.target.math);
  if (levels.size() < 2) return "";
  const int plans =
      std::min(kPlansForAHint / static_cast<int>(estimates.size()), kMostPlansForAnEstimate);
  const absl::Status status = InParallel(estimates.size(), [&](size_t i) -> absl::Status {
    auto& [task, target, variant, seconds] = estimates[i];
    HONE_ASSIGN_OR_RETURN(seconds,
                          planner.EstimateDefault(tasks[task].workload, target, variant, plans));
    return absl::OkStatus();
  });
  if (!status.ok()) return "";

  // At any level, a task may take the fastest of its schedules for that level and stricter ones.
  const auto total_seconds = [&](Math level) {
    std::map<size_t, double> fastest;
    for (const auto& [task, target, variant, seconds] : estimates) {
      if (target.math > level) continue;
      double& least = fastest.try_emplace(task, seconds).first->second;
      least = std::min(least, seconds);
    }
    double total = 0;
    for (const auto& [task, seconds] : fastest) total += tasks[task].calls * seconds;
    return total;
  };
  const double ieee_seconds = total_seconds(Math::kIeee);
  double gain_named = 1;
  std::string hint;
  for (const Math level : levels) {
    const double gain = ieee_seconds / total_seconds(level);
    if (!(gain > kGainWorthAHint * gain_named)) continue;
    gain_named = gain;
    hint += hint.empty() ? absl::StrFormat("--math %s is estimated to be %.1f times as fast",
                                           MathName(level), gain)
                         : absl::StrFormat(", and --math %s %.1f times", MathName(level), gain);
  }
  return hint.empty() ? "" : hint + "; `hone run --compare` shows how far results move";
}

}  // namespace hone
