#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/schedule/formula.h"
#include "common/schedule/schedule.h"

// What the parser, the printer and Template share; for this folder only.
namespace hone {

inline constexpr int kScheduleVersion = 1;

// A step whose numbers are yet to be worked out.
struct StepRule {
  Step step;
  std::vector<Formula> numbers;
  std::optional<Formula> condition;
};

struct Requirement {
  Formula condition;
  int line;
};

// All of a template but its knobs.
struct TemplateRules {
  std::vector<Requirement> requirements;
  std::map<TensorId, std::vector<StepRule>> stages;
};

// Appends the knob, under another name if its own is taken, and returns its position.
int AppendKnob(Knob knob, std::vector<Knob>& knobs);

// The word of each Verb, in order.
std::span<const std::string_view> VerbNames();

// A step of `stage` as text, with `numbers` in place of its own.
std::string StepText(const Step& step, TensorId stage, std::span<const std::string> numbers,
                     const Workload& workload);

// A stage's heading and its steps, in whole lines.
std::string StageText(const Tensor& tensor, std::span<const std::string> steps);

}  // namespace hone
