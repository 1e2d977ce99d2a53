#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/workload/workload.h"

namespace hone::space {

// Collects the text of one template.
class TemplateWriter {
 public:
  // Declares a knob, and returns what stands for it in a step: its name, or its value if it has
  // only one. `initial` moves to the nearest of the values.
  std::string Knob(const std::string& name, int64_t initial, std::vector<int64_t> values);
  void Require(const std::string& condition);
  void Step(const std::string& stage, const std::string& step, const std::string& condition = "");

  std::string Text() const;

 private:
  std::vector<std::string> knobs_;
  std::string requirements_;
  std::map<std::string, std::string> steps_;  // By stage.
};

// Knobs for one part of a template. Parts of little weight get none, and keep their initial values.
struct Knobs {
  TemplateWriter& writer;
  int rank;  // Among the parts, by weight, from 0.

  std::string operator()(const std::string& name, int64_t initial,
                         std::vector<int64_t> values) const;
};

// Conditions of steps, on what Knob returned. One that always holds is empty, and a step whose
// condition never does is not written.
std::string Equals(const std::string& knob, int64_t value);
std::string Exceeds(const std::string& knob, int64_t value);
std::string Both(const std::string& a, const std::string& b);

// 1, 2, ... up to `last`.
std::vector<int64_t> UpTo(int64_t last);

// 1, 2, 3, 4, 6, 8, 12 and so on below `last`, those multiples of `unit`, and `last`.
std::vector<int64_t> Ladder(int64_t last, int64_t unit = 1);

// Loops in order, as a step names them.
using Loops = std::vector<std::string>;
std::string Spell(const std::string& verb, std::initializer_list<Loops> parts);

}  // namespace hone::space
