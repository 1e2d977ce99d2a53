#include "coordinator/request/targets.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace hone {
namespace {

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
  return ParseTarget(TargetText(target));
}

}  // namespace

const char* DeviceText(Device device) { return device == Device::kCpu ? "cpu" : "cuda"; }

bool CanTime(const Target& runner, const Target& target) {
  return SameModel(runner, target) && runner.threads >= target.threads && CanRun(runner, target);
}

absl::StatusOr<Target> ParseTarget(const std::string& text, const v1::TargetOptions& options) {
  HONE_ASSIGN_OR_RETURN(const Target target, ParseTarget(text));
  return WithOptions(target, options);
}

absl::StatusOr<std::optional<Target>> ResolveTarget(const std::string& text,
                                                    const v1::TargetOptions& options,
                                                    std::span<const Target> known) {
  const std::string wanted = text.empty() ? "cpu" : text;
  if (wanted != "cpu" && wanted != "cuda") {
    HONE_ASSIGN_OR_RETURN(Target target, ParseTarget(wanted, options));
    if (std::ranges::count(wanted, ':') > 1) return target;
  }
  std::map<std::string, Target> choices;
  for (Target target : known) {
    const char* device = DeviceText(target.device);
    if (wanted != device && wanted != absl::StrCat(device, ":", target.model)) continue;
    target.cache = CacheMode::kWarm;
    HONE_ASSIGN_OR_RETURN(target, WithOptions(target, options));
    choices.emplace(TargetText(target), target);
  }
  if (choices.empty()) return std::nullopt;
  if (choices.size() == 1) return choices.begin()->second;
  std::string message = absl::StrCat("target '", wanted, "' is ambiguous; choose one of:");
  for (const auto& [choice, target] : choices) absl::StrAppend(&message, "\n  ", choice);
  return absl::InvalidArgumentError(message);
}

std::vector<Target> NearTargets(const Target& target, std::vector<Target> others) {
  std::erase_if(others, [&](const Target& other) { return other.device != target.device; });
  std::ranges::stable_sort(others, {}, [&](const Target& other) {
    const auto extra_features = std::ssize(other.features) - std::ssize(target.features);
    return std::tuple(!CanRun(target, other), std::abs(extra_features),
                      std::abs(std::log(other.threads) - std::log(target.threads)),
                      other.model != target.model, other.cache != target.cache);
  });
  return others;
}

}  // namespace hone
