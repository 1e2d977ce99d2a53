#include "coordinator/search/cost_model.h"

#include <xgboost/c_api.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <utility>

#include "common/base/check.h"

namespace hone {
namespace {

constexpr size_t kLeastObservations = 8;
constexpr int kTrees = 40;
constexpr int kMaxOwnColumns = 256;
// Times count as at most this multiple of the best, since it matters little how slow a hopeless
// candidate is.
constexpr double kHopeless = 6;
constexpr float kMissing = std::numeric_limits<float>::quiet_NaN();

constexpr std::pair<const char*, const char*> kParameters[] = {
    {"objective", "reg:squarederror"},
    {"base_score", "0"},
    {"tree_method", "hist"},
    {"max_bin", "32"},
    {"max_depth", "4"},
    {"eta", "0.2"},
    {"min_child_weight", "1"},
    {"nthread", "1"},
    {"verbosity", "0"},
};

void Check(int result) {
  if (result != 0) CheckFailed(__FILE__, __LINE__, XGBGetLastError());
}

double AnalyticLog(const PlannedCandidate& candidate) {
  return std::log(std::clamp(candidate.estimate.seconds, 1e-12, 1e12));
}

// A least-squares line through weighted points, with its slope drawn towards 1 and kept within
// 0..1.
struct Line {
  double slope;
  double offset;
};

Line FitLine(std::span<const double> x, std::span<const double> y, std::span<const float> weights) {
  double total = 0;
  double mean_x = 0;
  double mean_y = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    total += weights[i];
    mean_x += weights[i] * x[i];
    mean_y += weights[i] * y[i];
  }
  mean_x /= total;
  mean_y /= total;
  constexpr double kPrior = 0.2;
  double covariance = kPrior;
  double variance = kPrior;
  for (size_t i = 0; i < x.size(); ++i) {
    covariance += weights[i] * (x[i] - mean_x) * (y[i] - mean_y);
    variance += weights[i] * (x[i] - mean_x) * (x[i] - mean_x);
  }
  const double slope = std::clamp(covariance / variance, 0.0, 1.0);
  return {slope, mean_y - slope * mean_x};
}

}  // namespace

CostModel::CostModel(const Space& space)
    : space_(space), own_columns_(space.family_count()), booster_(nullptr, XGBoosterFree) {
  std::map<std::string, int> columns;
  for (int family = 0; family < space.family_count(); ++family) {
    std::vector<int>& own = knob_columns_.emplace_back();
    for (const Knob& knob : space.knobs(family)) {
      if (own_columns_ < kMaxOwnColumns && columns.try_emplace(knob.name, own_columns_).second) {
        ++own_columns_;
      }
      own.push_back(columns.contains(knob.name) ? columns[knob.name] : -1);
    }
  }
}

// Returns the feature matrix, with a row for each candidate. A row has a one-hot column for each
// family, and then the knobs, the analytic time and the estimate's features.
CostModel::Handle CostModel::Matrix(std::span<const CandidatePtr> candidates) const {
  std::vector<float> cells;
  for (const CandidatePtr& candidate : candidates) {
    const size_t row = cells.size();
    cells.resize(row + knob_columns_.size(), 0);
    cells.resize(row + own_columns_, kMissing);
    if (const std::optional<Point>& point = candidate->point) {
      cells[row + point->family] = 1;
      const std::span<const Knob> knobs = space_.knobs(point->family);
      for (size_t knob = 0; knob < knobs.size(); ++knob) {
        const int column = knob_columns_[point->family][knob];
        if (column < 0) continue;
        cells[row + column] = static_cast<float>(knobs[knob].values[point->choices[knob]]);
      }
    }
    cells.push_back(static_cast<float>(AnalyticLog(*candidate)));
    for (const float feature : candidate->estimate.features) {
      cells.push_back(std::isfinite(feature) ? feature : kMissing);
    }
  }
  DMatrixHandle matrix = nullptr;
  Check(XGDMatrixCreateFromMat_omp(cells.data(), candidates.size(),
                                   cells.size() / candidates.size(), kMissing, &matrix,
                                   /*nthread=*/1));
  return {matrix, XGDMatrixFree};
}

void CostModel::Learn(std::span<const Observation> observations) {
  booster_.reset();
  analytic_weight_ = 1;
  double best = std::numeric_limits<double>::infinity();
  for (const Observation& observation : observations) {
    best = std::min(best, observation.time.value_or(best));
  }
  if (observations.size() < kLeastObservations || std::isinf(best)) return;

  std::vector<CandidatePtr> candidates;
  std::vector<double> analytic;
  std::vector<double> measured;
  std::vector<float> weights;
  for (const auto& [candidate, time] : observations) {
    const double slowdown = time ? std::min(*time / best, kHopeless) : kHopeless;
    candidates.push_back(candidate);
    analytic.push_back(AnalyticLog(*candidate));
    measured.push_back(std::log(slowdown));
    // Fast trials weigh more, because their order matters most.
    weights.push_back(static_cast<float>(2 / slowdown));
  }
  const Line line = FitLine(analytic, measured, weights);
  analytic_weight_ = line.slope;
  std::vector<float> labels(measured.size());
  for (size_t i = 0; i < labels.size(); ++i) {
    labels[i] = static_cast<float>(measured[i] - line.slope * analytic[i] - line.offset);
  }

  const Handle matrix = Matrix(candidates);
  DMatrixHandle rows = matrix.get();
  Check(XGDMatrixSetFloatInfo(rows, "label", labels.data(), labels.size()));
  Check(XGDMatrixSetFloatInfo(rows, "weight", weights.data(), weights.size()));
  BoosterHandle booster = nullptr;
  Check(XGBoosterCreate(&rows, 1, &booster));
  booster_.reset(booster);
  for (const auto& [name, value] : kParameters) Check(XGBoosterSetParam(booster, name, value));
  for (int tree = 0; tree < kTrees; ++tree) Check(XGBoosterUpdateOneIter(booster, tree, rows));
}

std::vector<double> CostModel::Predict(std::span<const CandidatePtr> candidates) const {
  std::vector<double> logs;
  logs.reserve(candidates.size());
  for (const CandidatePtr& candidate : candidates)
    logs.push_back(analytic_weight_ * AnalyticLog(*candidate));
  if (!booster_ || candidates.empty()) return logs;
  const Handle matrix = Matrix(candidates);
  bst_ulong count = 0;
  const float* corrections = nullptr;
  Check(XGBoosterPredict(booster_.get(), matrix.get(), /*option_mask=*/0, /*ntree_limit=*/0,
                         /*training=*/0, &count, &corrections));
  for (size_t i = 0; i < count; ++i) logs[i] += corrections[i];
  return logs;
}

std::optional<double> HeldOutAccuracy(const Space& space,
                                      std::span<const Observation> observations) {
  constexpr size_t kFolds = 5;
  if (observations.size() < 2 * kLeastObservations) return std::nullopt;
  double right = 0;
  double pairs = 0;
  CostModel model(space);
  for (size_t fold = 0; fold < kFolds; ++fold) {
    std::vector<Observation> seen;
    std::vector<CandidatePtr> unseen;
    std::vector<double> times;
    for (size_t i = 0; i < observations.size(); ++i) {
      const auto& [candidate, time] = observations[i];
      if (i % kFolds != fold) {
        seen.push_back(observations[i]);
      } else if (time) {
        unseen.push_back(candidate);
        times.push_back(*time);
      }
    }
    model.Learn(seen);
    const std::vector<double> logs = model.Predict(unseen);
    for (size_t i = 0; i < times.size(); ++i) {
      for (size_t j = 0; j < times.size(); ++j) {
        if (times[i] >= times[j]) continue;
        ++pairs;
        if (logs[i] <= logs[j]) right += logs[i] < logs[j] ? 1 : 0.5;
      }
    }
  }
  if (pairs == 0) return std::nullopt;
  return right / pairs;
}

}  // namespace hone
