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
// All the estimates together make about as many plans as two default schedules do, so that a hint
// adds little to a build. A model's estimates are then rough, but their errors partly cancel.
constexpr int kPlansForAHint = 1'200;
constexpr int kMostPlansForAnEstimate = 120;

// Returns the task's own target, and then that target at each level that has more to offer it.
std::vector<Target> LevelsThatDiffer(const HintedTask& task) {
  std::vector<Target> levels = {task.target};
  if (task.choice.has_text() || task.choice.has_record_id()) return levels;
  for (const Target& level : AtEachLevel(task.target)) {
    if (GainsRewrites(task.workload, levels.back(), level.math)) levels.push_back(level);
  }
  return levels;
}

}  // namespace

std::string MathHint(const Planner& planner, std::span<const HintedTask> tasks) {
  struct Estimated {
    size_t task;
    Target target;
    double seconds = 0;
  };
  std::vector<Estimated> estimates;
  std::set<Math> levels;
  for (size_t task = 0; task < tasks.size(); ++task) {
    for (Target& target : LevelsThatDiffer(tasks[task])) {
      levels.insert(target.math);
      estimates.push_back({task, std::move(target)});
    }
  }
  if (levels.size() < 2) return "";
  const int plans =
      std::min(kPlansForAHint / static_cast<int>(estimates.size()), kMostPlansForAnEstimate);
  const absl::Status status = InParallel(estimates.size(), [&](size_t i) -> absl::Status {
    auto& [task, target, seconds] = estimates[i];
    HONE_ASSIGN_OR_RETURN(seconds, planner.EstimateDefault(tasks[task].workload, target, plans));
    return absl::OkStatus();
  });
  if (!status.ok()) return "";

  // At any level, a task may take the fastest of its schedules for that level and stricter ones.
  const auto total_seconds = [&](Math level) {
    std::map<size_t, double> fastest;
    for (const auto& [task, target, seconds] : estimates) {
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
