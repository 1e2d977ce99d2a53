#pragma once

#include <utility>
#include <vector>

#include "common/schedule/formula.h"
#include "common/schedule/rules.h"
#include "common/schedule/template.h"

namespace hone {

// Makes a template from typed values, as Template::Parse does from text. The caller must give it
// well-formed steps. Whether the result is legal is for MakePlan to say.
class TemplateBuilder {
 public:
  // The steps will name the stages of the variant that these rewrites make.
  explicit TemplateBuilder(Rewrites rewrites = {}) : rules_{.rewrites = std::move(rewrites)} {}

  // Declares a knob, and returns the formula that stands for it.
  Formula AddKnob(Knob knob);

  void Require(Formula condition);

  // Adds a step to a stage, with `numbers` after its `by`. The step applies only where `condition`
  // holds, and is left out altogether if that is the number 0.
  void AddStep(TensorId stage, Step step, std::vector<Formula> numbers = {},
               const Formula& condition = 1);

  Template Build() &&;

 private:
  std::vector<Knob> knobs_;
  TemplateRules rules_;
  int lines_ = 0;  // Error messages name a statement by its line, so each statement is given one.
};

}  // namespace hone
