#include "common/schedule/template.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/schedule/knob_text.h"
#include "common/schedule/rules.h"
#include "common/target/gpu.h"
#include "common/workload/source.h"

namespace hone {
namespace {

constexpr int64_t kMaxNumber = int64_t{1} << 40;

template <typename Steps, typename Visit>
void ForEachFormula(Steps& steps, const Visit& visit) {
  for (auto& rule : steps) {
    for (auto& number : rule.numbers) visit(number);
    if (rule.condition) visit(*rule.condition);
  }
}

// Evaluates formulas for one value of each knob, and explains those that go wrong.
struct Evaluator {
  std::span<const Knob> knobs;
  std::span<const int64_t> values;

  absl::Status Refuse(int line, const char* before, const Formula& formula,
                      const std::string& after) const {
    std::string message =
        absl::StrCat("line ", line, ": '", before, formula.Text(knobs), "' ", after);
    const char* separator = " (with ";
    for (const int knob : formula.Knobs()) {
      absl::StrAppend(&message, std::exchange(separator, ", "), knobs[knob].name, " = ",
                      values[knob]);
    }
    if (*separator == ',') message += ")";
    return absl::InvalidArgumentError(message);
  }

  absl::StatusOr<int64_t> ValueOf(const Formula& formula, int line) const {
    if (const std::optional<int64_t> value = formula.Evaluate(values)) return *value;
    return Refuse(line, "", formula, "divides by zero or does not fit in 64 bits");
  }

  absl::Status AppendStep(const StepRule& rule, std::vector<Step>& steps) const {
    const int line = rule.step.line;
    if (rule.condition) {
      HONE_ASSIGN_OR_RETURN(const int64_t on, ValueOf(*rule.condition, line));
      if (on == 0) return absl::OkStatus();
    }
    Step& step = steps.emplace_back(rule.step);
    for (const Formula& formula : rule.numbers) {
      HONE_ASSIGN_OR_RETURN(const int64_t number, ValueOf(formula, line));
      if (number < 1 || number > kMaxNumber) {
        return Refuse(line, "by ", formula,
                      absl::StrCat("needs a number from 1 to 2^40, and gets ", number));
      }
      step.numbers.push_back(number);
    }
    return absl::OkStatus();
  }

  // Evaluates a launch's statement, whose numbers must each lie from `least` to their `most`.
  template <typename Number>
  absl::Status SetNumbers(const LaunchRule& rule, int64_t least, std::array<int64_t, 3> most,
                          Number* numbers) const {
    for (size_t i = 0; i < rule.numbers.size(); ++i) {
      HONE_ASSIGN_OR_RETURN(const int64_t number, ValueOf(rule.numbers[i], rule.line));
      if (number < least || number > most[i]) {
        return Refuse(rule.line, "", rule.numbers[i],
                      absl::StrCat("is ", number, ", and the GPU takes ", least, " to ", most[i]));
      }
      numbers[i] = static_cast<Number>(number);
    }
    return absl::OkStatus();
  }

  absl::Status SetLaunch(const TemplateRules& rules, UserLaunch& launch) const {
    HONE_RETURN_IF_ERROR(SetNumbers(rules.grid, 1, {kMaxBlocks, 65535, 65535}, launch.grid.data()));
    HONE_RETURN_IF_ERROR(
        SetNumbers(rules.block, 1, {kMaxBlockThreads, kMaxBlockThreads, 64}, launch.block.data()));
    HONE_RETURN_IF_ERROR(
        SetNumbers(rules.shared, 0, {rules.most_shared_bytes}, &launch.shared_bytes));
    const uint32_t threads = launch.block[0] * launch.block[1] * launch.block[2];
    if (threads <= kMaxBlockThreads) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("line ", rules.block.line, ": a block has ",
                                                   threads, " threads, and the GPU takes up to ",
                                                   kMaxBlockThreads));
  }

  absl::Status AddStages(const std::map<TensorId, std::vector<StepRule>>& all,
                         std::map<TensorId, std::vector<Step>>& stages) const {
    for (const auto& [stage, rules] : all) {
      std::vector<Step>& steps = stages[stage];
      steps.reserve(rules.size());
      for (const StepRule& rule : rules) HONE_RETURN_IF_ERROR(AppendStep(rule, steps));
    }
    return absl::OkStatus();
  }
};

}  // namespace

int AppendKnob(Knob knob, std::vector<Knob>& knobs) {
  const std::string wanted = knob.name;
  for (int copy = 2; std::ranges::count(knobs, knob.name, &Knob::name) > 0; ++copy) {
    knob.name = absl::StrCat(wanted, "_", copy);
  }
  knobs.push_back(std::move(knob));
  return static_cast<int>(knobs.size()) - 1;
}

Template::Template(std::vector<Knob> knobs, std::shared_ptr<const TemplateRules> rules)
    : knobs_(std::make_shared<const std::vector<Knob>>(std::move(knobs))),
      rules_(std::move(rules)) {}

Template Template::CompletedBy(const Template& rest) const {
  HONE_CHECK(rewrites() == rest.rewrites());
  TemplateRules added;
  std::set<int> used;
  std::set<int> replaced;
  for (const auto& [stage, steps] : rest.rules_->stages) {
    std::set<int>& users = Mentions(stage) ? replaced : used;
    ForEachFormula(steps, [&users](const Formula& formula) {
      for (const int knob : formula.Knobs()) users.insert(knob);
    });
    if (!Mentions(stage)) added.stages[stage] = steps;
  }
  // A constraint is dropped if it uses a knob that served only the stages that were replaced.
  std::erase_if(replaced, [&used](int knob) { return used.contains(knob); });
  for (const Requirement& requirement : rest.rules_->requirements) {
    const std::vector<int> knobs = requirement.condition.Knobs();
    if (std::ranges::any_of(knobs, [&](int knob) { return replaced.contains(knob); })) continue;
    added.requirements.push_back(requirement);
    used.insert(knobs.begin(), knobs.end());
  }

  std::vector<Knob> knobs = *knobs_;
  std::vector<int> numbers(rest.knobs().size());
  for (const int old : used) numbers[old] = AppendKnob(rest.knobs()[old], knobs);

  auto rules = std::make_shared<TemplateRules>(*rules_);
  for (Requirement& requirement : added.requirements) {
    requirement.condition.RenumberKnobs(numbers);
    rules->requirements.push_back(std::move(requirement));
  }
  for (auto& [stage, steps] : added.stages) {
    ForEachFormula(steps, [&numbers](Formula& formula) { formula.RenumberKnobs(numbers); });
  }
  rules->stages.merge(added.stages);
  return {std::move(knobs), std::move(rules)};
}

const Rewrites& Template::rewrites() const { return rules_->rewrites; }

std::vector<Bucket> Template::Cuts() const {
  std::vector<Bucket> cuts;
  for (const auto& bucket : rules_->buckets) cuts.push_back({bucket.size, bucket.most});
  return cuts;
}

std::span<const Knob> Template::knobs() const { return *knobs_; }

std::vector<int64_t> Template::InitialValues() const {
  std::vector<int64_t> values;
  for (const Knob& knob : knobs()) values.push_back(knob.initial);
  return values;
}

bool Template::Mentions(TensorId stage) const { return rules_->stages.contains(stage); }

double Template::Size() const {
  double size = 1;
  for (const Knob& knob : knobs()) size *= static_cast<double>(knob.values.size());
  return size;
}

absl::StatusOr<Schedule> Template::Instantiate(std::span<const int64_t> values) const {
  HONE_CHECK(values.size() == knobs().size());
  const Evaluator evaluator{knobs(), values};
  for (const auto& [condition, line] : rules_->requirements) {
    HONE_ASSIGN_OR_RETURN(const int64_t holds, evaluator.ValueOf(condition, line));
    if (holds == 0) return evaluator.Refuse(line, "require ", condition, "does not hold");
  }
  Schedule schedule{.rewrites = rewrites()};
  HONE_RETURN_IF_ERROR(evaluator.SetLaunch(*rules_, schedule.launch));
  HONE_RETURN_IF_ERROR(evaluator.AddStages(rules_->stages, schedule.stages));
  for (const auto& [size, most, stages] : rules_->buckets) {
    schedule.buckets.push_back({size, most});
    HONE_RETURN_IF_ERROR(evaluator.AddStages(stages, schedule.buckets.back().stages));
  }
  return schedule;
}

Template Template::Fixed(std::span<const int64_t> values) const {
  HONE_CHECK(values.size() == knobs().size());
  std::vector<Knob> fixed;
  fixed.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    fixed.push_back({knobs()[i].name, {values[i]}, values[i]});
  return {std::move(fixed), rules_};
}

absl::StatusOr<Template> Template::Holding(const std::map<std::string, int64_t>& changes) const {
  std::vector<std::string> names;
  for (const Knob& knob : knobs()) names.push_back(knob.name);
  std::vector<Knob> held = *knobs_;
  for (const auto& [name, value] : changes) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the schedule has no knob '", name, "' (it has ",
          names.empty() ? "none" : absl::StrJoin(names, ", "), ")", SuggestName(name, names)));
    }
    if (!Formula(value).Evaluate({})) {
      return absl::InvalidArgumentError(absl::StrCat("the value of knob '", name, "' is too low"));
    }
    held[found - names.begin()] = {name, {value}, value};
  }
  return Template(std::move(held), rules_);
}

absl::StatusOr<Template> Template::WithKnobs(const std::map<std::string, int64_t>& changes) const {
  HONE_ASSIGN_OR_RETURN(const Template held, Holding(changes));
  const std::vector<int64_t> values = held.InitialValues();
  HONE_RETURN_IF_ERROR(Instantiate(values).status());
  return Fixed(values);
}

std::string Template::Text(Workload workload) const {
  std::string text = HeadText(rules_->rewrites, workload) + KnobLines(knobs());
  // A record of a user's kernel has only knobs, so that it can be read at other parameters.
  if (workload.user_kernel && Size() == 1) return text;
  for (const Requirement& requirement : rules_->requirements) {
    absl::StrAppend(&text, "require ", requirement.condition.Text(knobs()), "\n");
  }
  return text + BodyText(*rules_, workload, [&](const StepRule& rule, TensorId stage) {
           std::vector<std::string> numbers;
           numbers.reserve(rule.numbers.size());
           for (const Formula& number : rule.numbers) numbers.push_back(number.Text(knobs()));
           return StepText(rule.step, stage, numbers, workload) +
                  (rule.condition ? " if " + rule.condition->Text(knobs()) : "");
         });
}

}  // namespace hone
