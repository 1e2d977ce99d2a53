#include "common/rewrite/rewrites.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/rewrite/blocked_softmax.h"
#include "common/rewrite/overlap_add.h"
#include "common/rewrite/polyphase.h"
#include "common/rewrite/round_factors.h"
#include "common/rewrite/separate.h"
#include "common/rewrite/strassen.h"
#include "common/rewrite/winograd.h"
#include "common/workload/dependence.h"
#include "common/workload/sizes.h"

namespace hone {
namespace {

using Numbers = std::vector<int64_t>;

struct RewriteRule {
  const char* name;
  Math level;
  bool takes_sizes;  // Otherwise it fits no stage that depends on a size.
  // Returns the variant, or InvalidArgument with a reason that can follow the stage's name.
  absl::StatusOr<Workload> (*apply)(const Workload&, TensorId stage, std::span<const int64_t>);
  // Returns the numbers that are worth trying on a stage, the likeliest first.
  std::vector<Numbers> (*offer)(const Workload&, TensorId stage, const Target&);
  bool needs_gpu = false;
  // If this is set, the variant errs no more than the original does, though in other ways.
  bool as_accurate = false;
};

constexpr RewriteRule kRules[] = {
    {"separate", Math::kIeee, false, rewrite::Separate, rewrite::OfferSeparate},
    {"overlap_add", Math::kIeee, true, rewrite::OverlapAdd, rewrite::OfferOverlapAdd},
    {"polyphase", Math::kIeee, true, rewrite::Polyphase, rewrite::OfferPolyphase},
    {"split_softmax", Math::kIeee, true, rewrite::SplitSoftmax, rewrite::OfferSplitSoftmax},
    {"winograd", Math::kFast, true, rewrite::Winograd, rewrite::OfferWinograd},
    {"strassen", Math::kFast, false, rewrite::Strassen, rewrite::OfferStrassen},
    {"round_to_tf32", Math::kTf32, true, rewrite::RoundToTf32, rewrite::OfferRoundToTf32, true},
    {"round_factors", Math::kBf16, true, rewrite::RoundFactors, rewrite::OfferRoundFactors},
    {"online_softmax", Math::kFast, true, rewrite::OnlineSoftmax, rewrite::OfferOnlineSoftmax,
     /*needs_gpu=*/false, /*as_accurate=*/true},
};

// Only this many stages are rewritten by one rule, since each step copies the whole workload.
constexpr size_t kMostStages = 64;

bool SizesAllow(const RewriteRule& rule, const Workload& workload, TensorId id) {
  const Stage& stage = *workload.tensors[id].stage;
  const auto fixed = [&](TensorId source) { return workload.tensors[source].lengths.empty(); };
  return rule.takes_sizes || (!UsesSizes(stage) && std::ranges::all_of(SourcesOf(stage), fixed));
}

// Returns why the rule cannot take the stage whatever it computes, or null.
const char* ObstacleTo(const RewriteRule& rule, const Workload& workload, TensorId id) {
  const Stage& stage = *workload.tensors[id].stage;
  if (stage.step) return "it is a part of a recurrence";
  if (stage.sorts()) return "it is a sort";
  return SizesAllow(rule, workload, id) ? nullptr : "it depends on a size";
}

const RewriteRule* FindRule(const std::string& name) {
  const auto* found = std::ranges::find(kRules, name, &RewriteRule::name);
  return found == std::end(kRules) ? nullptr : found;
}

// Returns the variants that one rule makes. In variant k, every stage that the rule suits takes its
// offer number k, or its last. Later stages come first, so that no step moves another's stage.
std::vector<Rewrites> VariantsBy(const RewriteRule& rule, const Workload& workload,
                                 const Target& target) {
  const std::vector<bool> needed = NeededTensors(workload);
  const std::vector<bool> constant = ConstantTensors(workload);
  std::vector<std::pair<TensorId, std::vector<Numbers>>> offers;
  size_t most = 0;
  for (auto id = static_cast<TensorId>(needed.size()); id-- > 0 && offers.size() < kMostStages;) {
    if (!needed[id] || constant[id] || !workload.tensors[id].stage) continue;
    if (ObstacleTo(rule, workload, id)) continue;
    std::vector<Numbers> own = rule.offer(workload, id, target);
    most = std::max(most, own.size());
    if (!own.empty()) offers.emplace_back(id, std::move(own));
  }
  std::vector<Rewrites> variants(most);
  for (size_t k = 0; k < most; ++k) {
    for (const auto& [id, own] : offers) {
      variants[k].push_back({rule.name, id, own[std::min(k, own.size() - 1)]});
    }
  }
  return variants;
}

}  // namespace

std::vector<std::string> RewriteNames() {
  std::vector<std::string> names;
  for (const RewriteRule& rule : kRules) names.emplace_back(rule.name);
  return names;
}

absl::StatusOr<Workload> ApplyRewrites(Workload workload, std::span<const RewriteStep> steps) {
  for (const RewriteStep& step : steps) {
    const RewriteRule* rule = FindRule(step.name);
    if (!rule || step.stage < 0 || step.stage >= std::ssize(workload.tensors) ||
        !workload.tensors[step.stage].stage) {
      return absl::InvalidArgumentError(
          absl::StrCat("there is no rewrite '", step.name, "' of a stage ", step.stage));
    }
    const char* obstacle = ObstacleTo(*rule, workload, step.stage);
    absl::StatusOr<Workload> variant = obstacle ? absl::InvalidArgumentError(obstacle)
                                                : rule->apply(workload, step.stage, step.numbers);
    if (!variant.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(step.name, " does not fit '",
                                                     workload.tensors[step.stage].name,
                                                     "': ", variant.status().message()));
    }
    workload = *std::move(variant);
  }
  return workload;
}

Math LevelOf(std::span<const RewriteStep> steps) {
  Math level = Math::kIeee;
  for (const RewriteStep& step : steps) {
    if (const RewriteRule* rule = FindRule(step.name)) level = std::max(level, rule->level);
  }
  return level;
}

absl::Status CheckLevel(std::span<const RewriteStep> steps, const Target& target) {
  for (const RewriteStep& step : steps) {
    if (const RewriteRule* rule = FindRule(step.name);
        rule && rule->needs_gpu && target.device != Device::kCuda) {
      return absl::InvalidArgumentError(absl::StrCat("the rewrite ", step.name, " needs a GPU"));
    }
    const Math level = LevelOf({&step, 1});
    if (level <= target.math) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the rewrite ", step.name, " needs --math ", std::string(MathName(level)),
                     ", and this target has ", std::string(MathName(target.math))));
  }
  return absl::OkStatus();
}

// Rewrites that `ieee` allows may come before any other. Two that add error are never combined,
// since their errors would multiply.
std::vector<Rewrites> Variants(const Workload& workload, const Target& target) {
  std::vector<Rewrites> variants = {{}};
  for (const RewriteRule& rule : kRules) {
    if (rule.level > target.math) continue;
    for (const Rewrites& first : std::vector(variants)) {
      if (LevelOf(first) != Math::kIeee && !rule.as_accurate) continue;
      const absl::StatusOr<Workload> base = ApplyRewrites(workload, first);
      if (!base.ok()) continue;
      for (const Rewrites& more : VariantsBy(rule, *base, target)) {
        Rewrites& both = variants.emplace_back(first);
        both.insert(both.end(), more.begin(), more.end());
      }
    }
  }
  variants.erase(variants.begin());
  return variants;
}

}  // namespace hone
