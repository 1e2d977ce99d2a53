#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "common/reference/interpreter.h"
#include "runner_agent/backend.h"
#include "runner_agent/check/expectation.h"
#include "runner_agent/check/random_bits.h"
#include "runner_agent/check/test_data.h"

namespace hone {

// Knows the right outputs for one data set. The interpreter checks the baseline at edges and random
// points; every other kernel's whole output is compared with the baseline's, and the interpreter
// decides where they disagree. So only the interpreter ever fails a kernel.
//
// A fault that only huge or tiny numbers show affects many elements. On such data every kernel is
// therefore checked at the points alone, which needs no memory for the baseline's outputs.
class Examiner {
 public:
  // Fills the sandbox's inputs of `set`, by the first of `recipes` under which most outputs are
  // finite and varied, or else by the best. The workload and the sandbox must outlive it.
  Examiner(const Workload& workload, Sandbox& sandbox, DataSet set,
           const std::vector<Recipe>& recipes, uint64_t seed);

  const Recipe& recipe() const { return recipe_; }

  DataSet set() const { return set_; }

  // Fills the inputs again with the same data, after another examiner has used its set.
  void Refill();

  // InvalidArgument, asking for a range, if an output is hardly ever finite.
  absl::Status RequireFiniteOutputs() const;

  // Both judge what the sandbox's last call left, and give Failure::kWrongResult with an element
  // that is wrong. Check needs an adopted baseline.
  absl::Status AdoptBaseline();
  absl::Status Check();

  // Not OK once a disagreement has shown the baseline to be the one that is wrong.
  const absl::Status& baseline_status() const { return baseline_status_; }

 private:
  struct Point {
    int64_t element;
    Reference reference;
  };

  struct Output {
    TensorId id;
    std::vector<Point> points;
    std::unique_ptr<Expectation> expectation;

    double FiniteShare() const;
    double Quality(Type type) const;
    Closeness TightestCloseness() const;
  };

  // Returns the quality of the worst output, from 0 to 1.
  double Draw(const Recipe& recipe);
  void Fill(RandomBits& random);
  bool checks_points_only() const { return recipe_.magnitude != Magnitude::kOrdinary; }
  absl::Status CheckPoints() const;
  const char* DataText() const;
  std::vector<Point> InterpretPoints(TensorId id, int64_t work, RandomBits& random);
  absl::Status Decide(const Output& output, const Dispute& dispute);
  absl::Status Judge(TensorId id, const Point& point, const Scalar& actual) const;

  const Workload& workload_;
  Sandbox& sandbox_;
  DataSet set_;
  uint64_t seed_;
  int64_t work_budget_;
  int64_t work_of_points_ = 0;  // More than the budget, where one element takes more.
  Recipe recipe_;
  std::vector<const void*> inputs_;
  std::unique_ptr<Interpreter> interpreter_;
  std::vector<Output> outputs_;
  absl::Status baseline_status_;
};

}  // namespace hone
