#pragma once

#include <memory>
#include <span>
#include <vector>

namespace hone {

// Regression by a Gaussian process. A value is modelled as a constant, plus a weighted sum of the
// guesses that other models have made, plus a smooth function of the features, plus noise, plus a
// drift. The function has a Matérn kernel, with a fitted length for each feature. The drift is a
// random walk in the values' ages, and predictions are free of it.
class GaussianProcess {
 public:
  struct Input {
    // A feature either lies within 0..1, or is a whole number that stands for a category.
    std::vector<float> features;
    std::vector<float> guesses;  // These are in the unit of the values.
    // This says how long ago the value was measured, from 0 for now to 1 for the oldest.
    float age = 0;
  };

  struct Prediction {
    double mean;
    double deviation;  // This is the standard deviation of the value without its noise.
  };

  // `relevances` has the likely inverse square of each feature's length.
  explicit GaussianProcess(std::vector<double> relevances);
  GaussianProcess(GaussianProcess&&) noexcept;
  GaussianProcess& operator=(GaussianProcess&&) noexcept;
  ~GaussianProcess();

  // Moves the lengths and the levels of noise and drift towards those that explain the data best.
  // Each step takes a time that is cubic in the number of inputs. Call Condition before the next
  // prediction.
  void Fit(std::span<const Input> inputs, std::span<const double> values, int steps);

  // Makes predictions follow these data, and forgets all earlier data. There must be at least one.
  void Condition(std::span<const Input> inputs, std::span<const double> values);

  // Assumes that the value at `input` will turn out as predicted. That leaves all means as they
  // are, and lowers the deviations nearby.
  void Assume(const Input& input);

  std::vector<Prediction> Predict(std::span<const Input> inputs) const;
  double Mean(const Input& input) const;  // This is much quicker than Predict.

  std::vector<double> relevances() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hone
