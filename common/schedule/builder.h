#pragma once

#include <vector>

#include "common/schedule/formula.h"
#include "common/schedule/rules.h"
#include "common/schedule/template.h"

namespace hone {

// Makes a template from typed values, where Template::Parse makes one from text. Whatever it is
// given is well formed. Whether the result is legal is for MakePlan to say.
class TemplateBuilder {
 public:
  // Declares a knob, and returns the formula that stands for it.
  Formula AddKnob(Knob knob);

  void Require(Formula condition);

  // Adds a step to a stage, with `numbers` after its `by`. It counts only where `condition` holds,
  // and is left out if that is the number 0.
  void AddStep(TensorId stage, Step step, std::vector<Formula> numbers = {},
               const Formula& condition = 1);

  Template Build() &&;

 private:
  std::vector<Knob> knobs_;
  TemplateRules rules_;
  int lines_ = 0;  // Messages name a statement by its line, so each is given one.
};

}  // namespace hone
