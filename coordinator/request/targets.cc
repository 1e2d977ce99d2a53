#include "coordinator/request/targets.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/target/bf16.h"

namespace hone {
namespace {

constexpr int kMaxNearTargets = 8;
constexpr int kMaxTriedSchedules = 5'000;

// Returns whether hone has kernels that make use of a level's freedom on this target.
bool HasLevel(Target target, Math math) {
  target.math = math;
  return math <= Math::kFast || (math == Math::kBf16 && target.Has("avx512bf16")) ||
         UsesTensorCoresOf(math, target);
}

absl::StatusOr<Math> MathOf(v1::Math math) {
  switch (math) {
    case v1::MATH_IEEE:
      return Math::kIeee;
    case v1::MATH_FAST:
      return Math::kFast;
    case v1::MATH_TF32:
      return Math::kTf32;
    case v1::MATH_BF16:
      return Math::kBf16;
    default:
      return absl::InvalidArgumentError(absl::StrCat(
          "math is MATH_IEEE, MATH_FAST, MATH_TF32 or MATH_BF16, not ", static_cast<int>(math)));
  }
}

// Every request's target passes through here, so records are stored under the level really used.
absl::StatusOr<Target> WithOptions(Target target, const v1::TargetOptions& options) {
  if (options.threads() != 0) {
    if (target.device != Device::kCpu) {
      return absl::InvalidArgumentError("only a CPU target has threads");
    }
    target.threads = options.threads();
  }
  if (options.cache() != v1::CACHE_MODE_UNSPECIFIED) {
    target.cache = options.cache() == v1::CACHE_MODE_COLD    ? CacheMode::kCold
                   : options.cache() == v1::CACHE_MODE_MODEL ? CacheMode::kModel
                                                             : CacheMode::kWarm;
  }
  if (options.math() != v1::MATH_UNSPECIFIED) {
    HONE_ASSIGN_OR_RETURN(target.math, MathOf(options.math()));
  }
  if (!HasLevel(target, target.math)) target.math = Math::kFast;
  return ParseTarget(TargetText(target));
}

absl::StatusOr<Target> ParseWithOptions(const std::string& text, const v1::TargetOptions& options) {
  HONE_ASSIGN_OR_RETURN(const Target target, ParseTarget(text));
  return WithOptions(target, options);
}

// Returns the only one of `known` that a short text, such as "cpu" or "cpu:znver3", describes.
absl::StatusOr<std::optional<Target>> ResolveAmong(const std::string& text,
                                                   const v1::TargetOptions& options,
                                                   const std::vector<Target>& known) {
  const std::string wanted = text.empty() ? "cpu" : text;
  std::map<std::string, Target> choices;
  for (Target target : known) {
    const char* device = DeviceText(target.device);
    if (wanted != device && wanted != absl::StrCat(device, ":", target.model)) continue;
    target.cache = CacheMode::kWarm;
    target.math = Math::kIeee;
    HONE_ASSIGN_OR_RETURN(target, WithOptions(target, options));
    choices.emplace(TargetText(target), target);
  }
  if (choices.empty()) return std::nullopt;
  if (choices.size() == 1) return choices.begin()->second;
  std::string message = absl::StrCat("target '", wanted, "' is ambiguous; choose one of:");
  for (const auto& [choice, target] : choices) absl::StrAppend(&message, "\n  ", choice);
  return absl::InvalidArgumentError(message);
}

// Returns those of `others` that have the device of `target` and no looser a level, nearest first.
std::vector<Target> NearTargets(const Target& target, std::vector<Target> others) {
  std::erase_if(others, [&](const Target& other) {
    return other.device != target.device || other.math > target.math;
  });
  std::ranges::stable_sort(others, {}, [&](const Target& other) {
    const auto extra_features = std::ssize(other.features) - std::ssize(target.features);
    return std::tuple(!CanRun(target, other), std::abs(extra_features),
                      std::abs(std::log(other.threads) - std::log(target.threads)),
                      other.model != target.model, other.cache != target.cache,
                      -static_cast<int>(other.math));
  });
  return others;
}

// A later release may have stored a target that this one does not know, which is left out.
std::vector<Target> KnownTargets(const std::vector<std::string>& texts) {
  std::vector<Target> targets;
  for (const std::string& text : texts) {
    if (absl::StatusOr<Target> target = ParseTarget(text); target.ok()) targets.push_back(*target);
  }
  return targets;
}

absl::StatusOr<std::vector<Target>> TargetsWithBest(Store& store, const std::string& key) {
  HONE_ASSIGN_OR_RETURN(const std::vector<std::string> texts, store.TargetsWithBest(key));
  return KnownTargets(texts);
}

absl::StatusOr<std::vector<Target>> AllTargets(Store& store) {
  HONE_ASSIGN_OR_RETURN(const std::vector<v1::TargetSummary> summaries, store.ListTargets());
  std::vector<std::string> texts;
  texts.reserve(summaries.size());
  for (const v1::TargetSummary& summary : summaries) texts.push_back(summary.target());
  return KnownTargets(texts);
}

// Times that were taken by different jobs drift with the machine. So a stricter level's best counts
// as faster only if its schedule has not already lost to `looser`, in a trial at the looser level.
absl::StatusOr<bool> IsFasterThan(Store& store, const v1::Record& stricter,
                                  const v1::Record& looser) {
  if (RankedSeconds(stricter) >= RankedSeconds(looser)) return false;
  HONE_ASSIGN_OR_RETURN(const std::vector<StoredRecord> tried,
                        store.Ranking(looser.workload_key(), looser.target(), kMaxTriedSchedules));
  return std::ranges::none_of(tried, [&](const StoredRecord& stored) {
    return stored.record.schedule() == stricter.schedule();
  });
}

}  // namespace

absl::StatusOr<std::optional<Target>> Machines::Resolve(const std::string& text,
                                                        const v1::TargetOptions& options,
                                                        const std::string& runner) const {
  if (!text.empty() && text != "cpu" && text != "cuda") {
    HONE_ASSIGN_OR_RETURN(Target target, ParseWithOptions(text, options));
    if (std::ranges::count(text, ':') > 1) return target;
  }
  if (!host) return ResolveAmong(text, options, runner_targets(runner));
  return ResolveAmong(text, options, host_gpu ? std::vector{*host, *host_gpu} : std::vector{*host});
}

absl::StatusOr<Target> LookUpTarget(Store& store, const Machines& machines,
                                    const std::string& workload_key, const std::string& text,
                                    const v1::TargetOptions& options) {
  HONE_ASSIGN_OR_RETURN(std::optional<Target> target, machines.Resolve(text, options));
  if (target) return *target;
  HONE_ASSIGN_OR_RETURN(
      const std::vector<Target> stored,
      workload_key.empty() ? AllTargets(store) : TargetsWithBest(store, workload_key));
  HONE_ASSIGN_OR_RETURN(target, ResolveAmong(text, options, stored));
  if (target) return *target;
  if (text.find(':') != std::string::npos) return ParseWithOptions(text, options);
  return absl::NotFoundError(absl::StrCat(
      "no runner and no record of this workload says which '", text.empty() ? "cpu" : text,
      "' is meant; name a model, as in cpu:znver3 or cuda:sm_90"));
}

std::vector<Target> AtEachLevel(const Target& target) {
  std::vector<Target> levels;
  for (const Math math : {Math::kIeee, Math::kFast, Math::kTf32, Math::kBf16}) {
    if (HasLevel(target, math)) levels.emplace_back(target).math = math;
  }
  return levels;
}

absl::StatusOr<std::vector<StoredRecord>> BestsOfLevels(Store& store,
                                                        const std::string& workload_key,
                                                        const Target& target) {
  std::vector<StoredRecord> bests;
  for (const Target& level : AtEachLevel(target)) {
    if (level.math > target.math) break;
    HONE_ASSIGN_OR_RETURN(std::optional<StoredRecord> best,
                          store.FindBest(workload_key, TargetText(level)));
    if (best) bests.insert(bests.begin(), *std::move(best));
  }
  return bests;
}

absl::StatusOr<std::optional<StoredRecord>> FindServingBest(Store& store,
                                                            const std::string& workload_key,
                                                            const Target& target) {
  HONE_ASSIGN_OR_RETURN(std::vector<StoredRecord> bests,
                        BestsOfLevels(store, workload_key, target));
  if (bests.empty()) return std::nullopt;
  size_t fastest = 0;
  for (size_t i = 1; i < bests.size(); ++i) {
    HONE_ASSIGN_OR_RETURN(const bool faster,
                          IsFasterThan(store, bests[i].record, bests[fastest].record));
    if (faster) fastest = i;
  }
  return std::move(bests[fastest]);
}

absl::StatusOr<StoredRecord> LookUpBest(Store& store, const std::string& workload_key,
                                        const Target& target, bool nearest,
                                        std::vector<std::string>& warnings) {
  HONE_ASSIGN_OR_RETURN(std::optional<StoredRecord> best,
                        FindServingBest(store, workload_key, target));
  if (best) return *std::move(best);
  std::string miss = absl::StrCat("no record of this workload for ", TargetText(target));
  HONE_ASSIGN_OR_RETURN(std::vector<Target> near, TargetsWithBest(store, workload_key));
  for (const Target& level : AtEachLevel(target)) {
    if (level.math <= target.math || std::ranges::count(near, level) == 0) continue;
    absl::StrAppend(&miss, "; --math ", std::string(MathName(level.math)), " has one");
  }
  near = NearTargets(target, std::move(near));
  if (nearest && !near.empty() && CanRun(target, near[0])) {
    warnings.push_back(absl::StrCat(miss, "; using the best for ", TargetText(near[0])));
    return LookUpBest(store, workload_key, near[0], /*nearest=*/false, warnings);
  }
  if (!near.empty()) miss += "; near targets that have one (--nearest takes the first that runs):";
  for (int i = 0; i < near.size() && i < kMaxNearTargets; ++i) {
    absl::StrAppend(&miss, "\n  ", TargetText(near[i]),
                    CanRun(target, near[i]) ? "" : " (cannot run there)");
  }
  return absl::NotFoundError(miss);
}

absl::Status DamagedBest(const v1::Record& best) {
  return absl::NotFoundError(absl::StrCat("no best record of this workload: record ", best.id(),
                                          " is damaged in the database"));
}

const char* DeviceText(Device device) { return device == Device::kCpu ? "cpu" : "cuda"; }

bool CanCheck(const Target& runner, const Target& target) {
  return runner.threads >= target.threads && CanRun(runner, target);
}

bool CanTime(const Target& runner, const Target& target) {
  return SameModel(runner, target) && CanCheck(runner, target);
}

}  // namespace hone
