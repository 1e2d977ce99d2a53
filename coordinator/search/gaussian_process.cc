#include "coordinator/search/gaussian_process.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <utility>

namespace hone {
namespace {

using Eigen::ArrayXd;
using Eigen::ArrayXf;
using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

// The values are scaled to a deviation of 1, and these variances are in that unit.
constexpr double kLeastNoise = 1e-4;
constexpr double kLikelyNoise = 0.02;
constexpr double kLikelyDrift = 0.05;

// These are the prior deviations of the parameters' logarithms.
constexpr double kRelevanceDoubt = 0.8;
constexpr double kSignalDoubt = 0.7;
constexpr double kNoiseDoubt = 1.5;
constexpr double kDriftDoubt = 2.5;

// Before any data, the mean of the guesses has the weight kTrust, give or take kSharedDoubt. Each
// guess also has a weight of its own around 0, so that data can single it out, or reverse it.
constexpr double kTrust = 0.5;
constexpr double kSharedDoubt = 0.6;
constexpr double kOwnDoubt = 1;

// A few values that happen to be alike do not show that all are. So n values are taken to have a
// variance of at least this over n squared.
constexpr double kLeastSpread = 0.1;

// Returns how far `feature` is from each row's, squared. Any two categories are 1 apart.
auto Differences(const Eigen::ArrayXXf& features, Index column, Index rows, float feature) {
  return (features.col(column).head(rows) - feature).square().min(1.0F);
}

// Returns the Matérn correlation of order 5/2 at each squared distance.
ArrayXf Correlation(const ArrayXf& squared) {
  const ArrayXf r = (5 * squared).sqrt();
  return (1 + r + r * r / 3) * (-r).exp();
}

// Returns the derivative of Correlation by the squared distance.
ArrayXf CorrelationSlope(const ArrayXf& squared) {
  const ArrayXf r = (5 * squared).sqrt();
  return -5.0F / 6 * (1 + r) * (-r).exp();
}

}  // namespace

struct GaussianProcess::State {
  // The parameters are logarithms: of each feature's relevance, and then of the variances of the
  // function, the noise and the drift. Each has a normal prior.
  ArrayXd parameters;
  ArrayXd prior_means;
  ArrayXd prior_deviations;
  ArrayXf relevances;
  double signal = 1;
  double noise = 0;
  double drift = 0;

  // These have a row for each datum, and then one for each assumed input.
  Eigen::ArrayXXf features;
  MatrixXd bases;
  MatrixXd factor;  // This is the lower Cholesky factor of the covariance.

  // The process models the residuals, which are (value - GuessOf(input) - offset) / scale.
  double offset = 0;
  double scale = 1;
  ArrayXd guess_centres;
  ArrayXf ages;
  VectorXd residuals;
  VectorXd weights;  // This is the inverse of the data's covariance, times the residuals.

  Index feature_count() const { return parameters.size() - 3; }

  void SetParameters(ArrayXd logarithms) {
    parameters = std::move(logarithms);
    relevances = parameters.head(feature_count()).exp().cast<float>();
    signal = std::exp(parameters[feature_count()]);
    noise = kLeastNoise + std::exp(parameters[feature_count() + 1]);
    drift = std::exp(parameters[feature_count() + 2]);
  }

  static ArrayXd GuessesOf(const Input& input) {
    return ArrayXf::Map(input.guesses.data(), std::ssize(input.guesses)).cast<double>();
  }

  static double GuessOf(const Input& input) {
    return input.guesses.empty() ? 0 : kTrust * GuessesOf(input).mean();
  }

  // Returns the functions whose weights are unknown, each times its weight's prior deviation: a
  // constant, the mean of the guesses, and each guess.
  VectorXd BasesOf(const Input& input) const {
    const Index count = guess_centres.size();
    VectorXd row = VectorXd::Zero(count + 2);
    row[0] = 1;
    if (count == 0) return row;
    const ArrayXd guesses = (GuessesOf(input) - guess_centres) / scale;
    row[1] = kSharedDoubt * guesses.mean();
    row.tail(count) = kOwnDoubt / std::sqrt(count) * guesses;
    return row;
  }

  void SetRow(Index row, const Input& input) {
    features.row(row) = ArrayXf::Map(input.features.data(), feature_count());
    bases.row(row) = BasesOf(input);
  }

  void SetData(std::span<const Input> inputs, std::span<const double> values) {
    const Index count = std::ssize(inputs);
    residuals = VectorXd::Map(values.data(), count);
    scale = std::sqrt((residuals.array() - residuals.mean()).square().mean() +
                      kLeastSpread / std::pow(count, 2));
    ages.resize(count);
    guess_centres = ArrayXd::Zero(std::ssize(inputs[0].guesses));
    for (Index i = 0; i < count; ++i) {
      ages[i] = inputs[i].age;
      residuals[i] -= GuessOf(inputs[i]);
      guess_centres += GuessesOf(inputs[i]) / static_cast<double>(count);
    }
    offset = residuals.mean();
    residuals = (residuals.array() - offset) / scale;
    features.resize(count, feature_count());
    bases.resize(count, guess_centres.size() + 2);
    for (Index i = 0; i < count; ++i) SetRow(i, inputs[i]);
  }

  // Returns the squared distances from `input` to the first `rows` rows.
  ArrayXf DistancesTo(const Input& input, Index rows) const {
    ArrayXf squared = ArrayXf::Zero(rows);
    for (Index column = 0; column < feature_count(); ++column) {
      squared += relevances[column] * Differences(features, column, rows, input.features[column]);
    }
    return squared;
  }

  VectorXd CovariancesWith(const Input& input, Index rows) const {
    return signal * Correlation(DistancesTo(input, rows)).cast<double>().matrix() +
           bases.topRows(rows).lazyProduct(BasesOf(input));
  }

  // Two values have drifted together for as long as both have existed.
  ArrayXf SharedAges(Index row, Index rows) const { return ages.head(rows).min(ages[row]); }

  double VarianceOf(const Input& input) const { return signal + BasesOf(input).squaredNorm(); }

  void Solve(MatrixXd& columns) const {
    factor.triangularView<Eigen::Lower>().solveInPlace(columns);
  }

  void Factorise(std::span<const Input> inputs) {
    const Index count = std::ssize(inputs);
    MatrixXd covariance = MatrixXd::Zero(count, count);
    for (Index i = 0; i < count; ++i) {
      covariance.row(i).head(i + 1) =
          CovariancesWith(inputs[i], i + 1) + drift * SharedAges(i, i + 1).cast<double>().matrix();
    }
    Eigen::LLT<MatrixXd> cholesky;
    // Rounding can leave the matrix indefinite, and more noise mends that.
    double added = noise;
    do {
      covariance.diagonal().array() += std::exchange(added, 10 * added);
    } while (cholesky.compute(covariance).info() != Eigen::Success);
    factor = cholesky.matrixL();
    weights = cholesky.solve(residuals);
  }

  // Returns the gradient of the logarithm of the parameters' posterior density. For a parameter t,
  // the likelihood's part is the sum of (w w' - inverse(K)) * dK/dt / 2 over the covariance K.
  ArrayXd Gradient(std::span<const Input> inputs) const {
    const Index count = std::ssize(inputs);
    MatrixXd root = MatrixXd::Identity(count, count);
    Solve(root);
    ArrayXd gradient = ArrayXd::Zero(parameters.size());
    ArrayXf misfit(count);
    for (Index i = 0; i < count; ++i) {
      // The matrices are symmetric, so each pair is taken once and counts twice.
      for (Index j = 0; j <= i; ++j) {
        const double inverse = root.col(i).tail(count - i).dot(root.col(j).tail(count - i));
        misfit[j] = static_cast<float>(weights[i] * weights[j] - inverse);
      }
      const ArrayXf squared = DistancesTo(inputs[i], i);
      const ArrayXf slopes = misfit.head(i) * CorrelationSlope(squared);
      for (Index column = 0; column < feature_count(); ++column) {
        gradient[column] +=
            signal * relevances[column] *
            (slopes * Differences(features, column, i, inputs[i].features[column])).sum();
      }
      gradient[feature_count()] +=
          signal * ((misfit.head(i) * Correlation(squared)).sum() + misfit[i] / 2);
      gradient[feature_count() + 1] += (noise - kLeastNoise) * misfit[i] / 2;
      gradient[feature_count() + 2] +=
          drift * ((misfit.head(i) * SharedAges(i, i)).sum() + misfit[i] * ages[i] / 2);
    }
    return gradient - (parameters - prior_means) / prior_deviations.square();
  }

  double MeanAt(const Input& input, const Eigen::Ref<const VectorXd>& covariances) const {
    return GuessOf(input) + offset + scale * covariances.head(weights.size()).dot(weights);
  }
};

GaussianProcess::GaussianProcess(std::vector<double> relevances)
    : state_(std::make_unique<State>()) {
  const Index count = std::ssize(relevances);
  state_->prior_means.resize(count + 3);
  state_->prior_means << ArrayXd::Map(relevances.data(), count).log(), 0, std::log(kLikelyNoise),
      std::log(kLikelyDrift);
  state_->prior_deviations.resize(count + 3);
  state_->prior_deviations << ArrayXd::Constant(count, kRelevanceDoubt), kSignalDoubt, kNoiseDoubt,
      kDriftDoubt;
  state_->SetParameters(state_->prior_means);
}

GaussianProcess::GaussianProcess(GaussianProcess&&) noexcept = default;
GaussianProcess& GaussianProcess::operator=(GaussianProcess&&) noexcept = default;
GaussianProcess::~GaussianProcess() = default;

// This is resilient propagation: each parameter moves uphill by a stride of its own, which grows
// while its slope keeps its sign and shrinks when the sign changes.
void GaussianProcess::Fit(std::span<const Input> inputs, std::span<const double> values,
                          int steps) {
  State& state = *state_;
  state.SetData(inputs, values);
  ArrayXd strides = ArrayXd::Constant(state.parameters.size(), 0.3);
  ArrayXd directions = ArrayXd::Zero(strides.size());
  for (int step = 0; step < steps; ++step) {
    state.Factorise(inputs);
    const ArrayXd uphill = state.Gradient(inputs).sign();
    strides = (uphill * directions < 0).select(0.5 * strides, (1.2 * strides).min(1.0));
    directions = uphill;
    state.SetParameters(state.parameters + strides * directions);
  }
}

void GaussianProcess::Condition(std::span<const Input> inputs, std::span<const double> values) {
  state_->SetData(inputs, values);
  state_->Factorise(inputs);
}

void GaussianProcess::Assume(const Input& input) {
  State& state = *state_;
  const Index count = state.factor.rows();
  MatrixXd solved = state.CovariancesWith(input, count);
  state.Solve(solved);
  const double left = std::max(0.0, state.VarianceOf(input) - solved.squaredNorm());
  state.factor.conservativeResize(count + 1, count + 1);
  state.factor.col(count).setZero();
  state.factor.row(count) << solved.transpose(), std::sqrt(left + state.noise);
  state.features.conservativeResize(count + 1, Eigen::NoChange);
  state.bases.conservativeResize(count + 1, Eigen::NoChange);
  state.SetRow(count, input);
}

std::vector<GaussianProcess::Prediction> GaussianProcess::Predict(
    std::span<const Input> inputs) const {
  const State& state = *state_;
  std::vector<Prediction> predictions(inputs.size());
  if (inputs.empty()) return predictions;
  MatrixXd columns(state.factor.rows(), std::ssize(inputs));
  for (Index i = 0; i < columns.cols(); ++i) {
    columns.col(i) = state.CovariancesWith(inputs[i], columns.rows());
    predictions[i].mean = state.MeanAt(inputs[i], columns.col(i));
  }
  state.Solve(columns);
  for (Index i = 0; i < columns.cols(); ++i) {
    const double left = state.VarianceOf(inputs[i]) - columns.col(i).squaredNorm();
    predictions[i].deviation = state.scale * std::sqrt(std::max(left, 1e-12));
  }
  return predictions;
}

double GaussianProcess::Mean(const Input& input) const {
  return state_->MeanAt(input, state_->CovariancesWith(input, state_->weights.size()));
}

std::vector<double> GaussianProcess::relevances() const {
  return {state_->relevances.begin(), state_->relevances.end()};
}

}  // namespace hone
