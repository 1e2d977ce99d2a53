#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/schedule/knob_text.h"

namespace hone {

// Works out how the time of one workload's trials varies with each knob.
//
// A search tries good values together, so plain means would credit a knob with its companions'
// gains. The logarithm of time is therefore fitted as a sum of one term for each knob's value.
class KnobEffects {
 public:
  // Trials past this many are ignored.
  static constexpr size_t kMostTrials = 5'000;

  struct Value {
    int64_t value;
    int trials = 0;
    int failures = 0;
    double least_seconds = 0;  // It is 0 if no trial with this value was good.
    // This is the fitted time over that at the knob's best value, or 0 if no trial was good.
    double slowdown = 0;
  };
  struct Effect {
    std::string knob;
    double share;  // The knob explains this much of the variance of the logarithm of time.
    std::vector<Value> values;
  };

  // `seconds` is absent for a trial that failed.
  void Add(KnobValues knobs, std::optional<double> seconds);

  // Returns the knobs that took several values, the one that explains most first.
  std::vector<Effect> Fit() const;

 private:
  struct Trial {
    KnobValues knobs;
    std::optional<double> seconds;
  };
  std::vector<Trial> trials_;
};

// Returns a JSON list of objects with the fields of Effect and Value.
std::string JsonOf(const std::vector<KnobEffects::Effect>& effects);

}  // namespace hone
