#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/schedule/formula.h"
#include "common/schedule/schedule.h"

// This file holds what the parser, the printer and Template share. It is for this folder only.
namespace hone {

inline constexpr int kScheduleVersion = 1;

// A step of a template. Its numbers are still formulas, and it applies only if its condition, when
// it has one, is nonzero.
struct StepRule {
  Step step;
  std::vector<Formula> numbers;
  std::optional<Formula> condition;
};

// A `require` statement, which knob values must satisfy.
struct Requirement {
  Formula condition;
  int line;
};

// A `grid`, `block` or `shared` statement of a user's own CUDA kernel.
struct LaunchRule {
  std::vector<Formula> numbers;  // There are none if the statement is missing.
  int line = 0;
};

// Everything in a template except its knobs.
struct TemplateRules {
  Rewrites rewrites;
  std::vector<Requirement> requirements;
  std::map<TensorId, std::vector<StepRule>> stages;
  std::vector<BucketOf<StepRule>> buckets;
  LaunchRule grid;
  LaunchRule block;
  LaunchRule shared;
  int64_t most_shared_bytes = 0;  // The target allows a block this much.
};

// Appends the knob, under another name if its own is taken, and returns its position.
int AppendKnob(Knob knob, std::vector<Knob>& knobs);

// Returns the keyword of each Verb, in the enum's order.
std::span<const std::string_view> VerbNames();

// Returns a schedule's first lines, which give its version and its rewrites, and makes `workload`
// the variant. The rewrites must fit it.
std::string HeadText(const Rewrites& rewrites, Workload& workload);

// Returns a step of `stage` as text, with `numbers` in place of its own.
std::string StepText(const Step& step, TensorId stage, std::span<const std::string> numbers,
                     const Workload& workload);

// Returns a stage's heading and its steps as text that ends with a newline.
std::string StageText(const Tensor& tensor, std::span<const std::string> steps);

// Returns the text of a Schedule's or a TemplateRules' stages and buckets. `line_of` gives the text
// of one step of a stage.
template <typename Rules, typename LineOf>
std::string BodyText(const Rules& rules, const Workload& workload, const LineOf& line_of) {
  std::string text;
  const auto append = [&](const auto& stages) {
    for (const auto& [stage, steps] : stages) {
      std::vector<std::string> lines;
      lines.reserve(steps.size());
      for (const auto& step : steps) lines.push_back(line_of(step, stage));
      text += StageText(workload.tensors[stage], lines);
    }
  };
  append(rules.stages);
  for (const auto& [size, most, stages] : rules.buckets) {
    text += "bucket " + workload.sizes[size].name + " <= " + std::to_string(most) + "\n";
    append(stages);
  }
  return text;
}

}  // namespace hone
