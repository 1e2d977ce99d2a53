#include "coordinator/service/views/knob_effects.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/rpc/json.h"

namespace hone {
namespace {

constexpr int kFittingSweeps = 30;
// Each term is drawn towards 0 as if by this many trials, so that a rare value explains less.
constexpr double kPriorTrials = 0.5;
constexpr size_t kMostShownKnobs = 24;

// The term of one value of one knob.
struct ValueTerm {
  KnobEffects::Value shown;
  std::vector<size_t> rows;  // These are the good trials that have the value.
  double term = 0;
};
using KnobTerms = std::map<int64_t, ValueTerm>;

void Refit(ValueTerm& value, std::vector<double>& residuals) {
  double sum = 0;
  for (const size_t row : value.rows) sum += residuals[row] + value.term;
  const double fitted = sum / (static_cast<double>(value.rows.size()) + kPriorTrials);
  for (const size_t row : value.rows) residuals[row] -= fitted - value.term;
  value.term = fitted;
}

KnobEffects::Effect EffectOf(const std::string& name, const KnobTerms& values) {
  double least = std::numeric_limits<double>::infinity();
  double count = 0;
  double sum = 0;
  double squares = 0;
  for (const auto& [number, value] : values) {
    if (!value.rows.empty()) least = std::min(least, value.term);
    const auto rows = static_cast<double>(value.rows.size());
    count += rows;
    sum += rows * value.term;
    squares += rows * value.term * value.term;
  }
  KnobEffects::Effect effect = {name, count > 0 ? std::max(squares - (sum * sum / count), 0.0) : 0};
  for (const auto& [number, value] : values) {
    effect.values.push_back(value.shown);
    if (!value.rows.empty()) effect.values.back().slowdown = std::exp(value.term - least);
  }
  return effect;
}

}  // namespace

void KnobEffects::Add(KnobValues knobs, std::optional<double> seconds) {
  if (seconds && !(*seconds > 0 && std::isfinite(*seconds))) return;
  if (trials_.size() < kMostTrials) trials_.push_back({std::move(knobs), seconds});
}

std::vector<KnobEffects::Effect> KnobEffects::Fit() const {
  std::map<std::string, KnobTerms> knobs;
  std::vector<double> residuals;
  double mean = 0;
  for (const auto& [values, seconds] : trials_) {
    for (const auto& [name, number] : values) {
      ValueTerm& value = knobs[name].try_emplace(number, ValueTerm{{number}}).first->second;
      ++value.shown.trials;
      if (!seconds) {
        ++value.shown.failures;
        continue;
      }
      value.shown.least_seconds =
          value.rows.empty() ? *seconds : std::min(value.shown.least_seconds, *seconds);
      value.rows.push_back(residuals.size());
    }
    if (seconds) mean += residuals.emplace_back(std::log(*seconds));
  }
  std::erase_if(knobs, [](const auto& knob) { return knob.second.size() < 2; });
  for (double& residual : residuals) residual -= mean / static_cast<double>(residuals.size());
  for (int sweep = 0; sweep < kFittingSweeps; ++sweep) {
    for (auto& [name, values] : knobs) {
      for (auto& [number, value] : values) Refit(value, residuals);
    }
  }
  std::vector<Effect> effects;
  double total = std::numeric_limits<double>::min();
  for (const double residual : residuals) total += residual * residual;
  for (const auto& [name, values] : knobs)
    total += effects.emplace_back(EffectOf(name, values)).share;
  for (Effect& effect : effects) effect.share /= total;
  std::ranges::stable_sort(effects, std::greater(), &Effect::share);
  effects.resize(std::min(effects.size(), kMostShownKnobs));
  return effects;
}

std::string JsonOf(const std::vector<KnobEffects::Effect>& effects) {
  const auto value = [](std::string* json, const KnobEffects::Value& each) {
    absl::StrAppendFormat(
        json, R"({"value":"%d","trials":%d,"failures":%d,"least_seconds":%.4g,"slowdown":%.4g})",
        each.value, each.trials, each.failures, each.least_seconds, each.slowdown);
  };
  const auto effect = [&](std::string* json, const KnobEffects::Effect& each) {
    absl::StrAppendFormat(json, R"({"knob":%s,"share":%.4g,"values":[%s]})", JsonOf(each.knob),
                          each.share, absl::StrJoin(each.values, ",", value));
  };
  return "[" + absl::StrJoin(effects, ",", effect) + "]";
}

}  // namespace hone
