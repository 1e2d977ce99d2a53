#include "common/schedule/builder.h"

#include <utility>

namespace hone {

Formula TemplateBuilder::AddKnob(Knob knob) {
  return Formula::OfKnob(AppendKnob(std::move(knob), knobs_));
}

void TemplateBuilder::Require(Formula condition) {
  rules_.requirements.push_back({std::move(condition), ++lines_});
}

void TemplateBuilder::AddStep(TensorId stage, Step step, std::vector<Formula> numbers,
                              const Formula& condition) {
  if (condition.AsNumber() == 0) return;
  step.line = ++lines_;
  rules_.stages[stage].push_back({std::move(step), std::move(numbers),
                                  condition.AsNumber() ? std::nullopt : std::optional(condition)});
}

Template TemplateBuilder::Build() && {
  return {std::move(knobs_), std::make_shared<const TemplateRules>(std::move(rules_))};
}

}  // namespace hone
