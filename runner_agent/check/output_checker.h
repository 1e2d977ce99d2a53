#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/reference/interpreter.h"
#include "runner_agent/check/baseline_output.h"
#include "runner_agent/check/random_bits.h"
#include "runner_agent/check/reference_output.h"
#include "runner_agent/check/test_data.h"
#include "runner_agent/device/backend.h"

namespace hone {

// Returns text such as "Y[3, 0]".
std::string ElementText(const Tensor& tensor, int64_t element);

// Returns whether a variant's value equals its original's, both computed in f64, among outputs
// whose usual size is `scale`.
bool AgreeInF64(const Reference& actual, const Reference& expected, double scale = 0);

// Checks kernels' outputs on one set of test data. The interpreter checks the baseline at a sample
// of points, at the edges and at random. Every other kernel's whole output is compared with the
// baseline's, and the interpreter decides where they disagree. So only the interpreter ever fails a
// kernel.
//
// A fault that only huge or tiny numbers show affects many elements. On such data every kernel is
// therefore checked at the points alone, which needs no memory for the baseline's outputs.
//
// An output of a user's kernel may lack a formula. The baseline's is then taken to be right.
class OutputChecker {
 public:
  // Fills the sandbox's inputs of `set`. It uses the first of `recipes` that makes most outputs
  // finite and varied, or the best if none does. The workload and the sandbox must outlive it.
  // With a `work_limit` above 0, it gives up if the points need more of the interpreter than that.
  OutputChecker(const Workload& workload, Subnormals subnormals, Sandbox& sandbox, DataSet set,
                const std::vector<Recipe>& recipes, uint64_t seed, int64_t work_limit = 0);

  // Returns a checker of the same data, which must be in the sandbox, against a variant that must
  // outlive it. Its points include those where the last call is furthest from this one's baseline.
  std::unique_ptr<OutputChecker> ForVariant(const Workload& variant) const;

  // Returns Failure::kWrongResult unless this checker's variant equals the original's workload at
  // its points, when both are computed in f64.
  absl::Status CheckEquals(const OutputChecker& original) const;

  const Recipe& recipe() const { return recipe_; }

  DataSet set() const { return set_; }

  // Fills the inputs again with the same data, after another checker has used its set.
  void Refill();

  // Returns InvalidArgument if this checker cannot tell right from wrong: it has given up, or an
  // output is hardly ever finite.
  absl::Status RequireUsable() const;

  // Both check the outputs of the sandbox's last call, and return Failure::kWrongResult with an
  // element that is wrong. AdoptBaseline also keeps those outputs, and must come before Check.
  absl::Status AdoptBaseline();
  absl::Status Check();

  // Returns the least share of finite elements that the baseline left in an output without a
  // formula, or 1 if there is no such output.
  double FiniteShareWithoutFormula() const;

  // This becomes an error once a mismatch has shown that the baseline is the wrong one.
  const absl::Status& baseline_status() const { return baseline_status_; }

 private:
  struct Point {
    int64_t element;
    Reference reference;
  };

  struct Output {
    TensorId id;
    TensorId argument;  // The sandbox knows the output by this id, which differs in a variant.
    std::vector<Point> points;
    std::unique_ptr<BaselineOutput> baseline;
    double slack = 0;  // A user's kernel may be this far beyond the interpreter's bounds.

    double FiniteShare() const;
    double Quality(Type type) const;
    double TightShare() const;
    Tolerance TightestTolerance() const;
  };

  OutputChecker(const Workload& variant, const OutputChecker& original);

  // Draws the inputs, and returns how finite and varied the worst output is, from 0 to 1.
  double Draw(const Recipe& recipe);
  void Fill(RandomBits& random);
  bool checks_points_only() const { return recipe_.magnitude != Magnitude::kOrdinary; }
  absl::Status CheckPoints() const;
  absl::Status CheckWithoutFormula() const;
  const char* DataText() const;
  std::vector<Point> InterpretPoints(TensorId id, int64_t work, RandomBits& random);
  absl::Status ResolveMismatch(const Output& output, const Mismatch& mismatch);
  absl::Status CheckElement(const Output& output, const Point& point, const Scalar& actual) const;

  const Workload& workload_;
  Subnormals subnormals_;
  Sandbox& sandbox_;
  DataSet set_;
  uint64_t seed_;
  int64_t work_budget_;
  int64_t work_limit_;
  bool gave_up_ = false;
  int64_t work_of_points_ = 0;  // This passes the budget if single elements are costly.
  Recipe recipe_;
  std::vector<const void*> inputs_;
  std::unique_ptr<Interpreter> interpreter_;
  std::vector<Output> outputs_;  // These have formulas, and the rest are in `references_`.
  std::map<TensorId, ReferenceOutput> references_;
  absl::Status baseline_status_;
};

}  // namespace hone
