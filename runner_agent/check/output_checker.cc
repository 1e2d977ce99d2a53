#include "runner_agent/check/output_checker.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/rewrite/in_f64.h"
#include "common/workload/recurrence.h"
#include "runner_agent/device/failure.h"

namespace hone {
namespace {

// The interpreter computes at most this many elements of an output in advance.
constexpr int kMostPoints = 2048;
constexpr int kMostCheapAttempts = 128;

// The interpreter resolves mismatches from the worst on: this many at any cost, and more while its
// budget lasts. A fault stands out from rounding, so if the worst are right, the rest are taken to
// be right too.
constexpr int kFewestMismatches = 4;

// In f64, a variant may differ from its original by this share of an output's size. That is far
// above f64's rounding, and far below f32's.
constexpr double kEqualInF64 = 1e-9;

// Returns how much work the interpreter may do on one data set. It grows with a call's time.
int64_t WorkBudget(const Workload& workload) {
  return static_cast<int64_t>(std::clamp(CountAllOperations(workload) / 2e4, 4e5, 2e7));
}

// Returns how much of the leading `share` of an output the interpreter can reach in a short time.
// The random data has checked the end of a long recurrence, so the other data need not.
double AffordableShare(Interpreter& interpreter, TensorId id, const Workload& workload,
                       double share) {
  constexpr int64_t kWork = 20'000'000;
  constexpr int64_t kSlowWork = 100'000;
  constexpr int kMostTries = 4;
  const auto last = static_cast<double>(workload.tensors[id].elements() - 1);
  double part = share;
  for (int tries = 0; tries < kMostTries; ++tries, part /= 16) {
    interpreter.LimitSlowWork(interpreter.slow_work() + kSlowWork);
    const bool reached =
        interpreter.AtWithin(id, static_cast<int64_t>(last * part), kWork).has_value();
    interpreter.LimitSlowWork(std::numeric_limits<int64_t>::max());
    if (reached) return part;
  }
  return share;
}

// Picks the first element, then the last, and then in turn a random one and one near the edges.
int64_t PickElement(const Tensor& tensor, int attempt, RandomBits& random) {
  if (attempt < 2) return attempt * (tensor.elements() - 1);
  int64_t element = 0;
  for (const int64_t extent : tensor.shape) {
    const int64_t any = random.Between(0, extent - 1);
    const std::array<int64_t, 8> near_edge = {0,          0,          1,   extent - 2,
                                              extent - 1, extent - 1, any, any};
    const int64_t chosen = attempt % 2 == 0 ? any : near_edge[random.Next() % near_edge.size()];
    element = (element * extent) + std::clamp<int64_t>(chosen, 0, extent - 1);
  }
  return element;
}

bool IsFinite(const Reference& reference) {
  return std::isfinite(reference.value.AsDouble()) && std::isfinite(reference.Tolerance());
}

}  // namespace

std::string ElementText(const Tensor& tensor, int64_t element) {
  std::vector<int64_t> coordinates(tensor.rank());
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    coordinates[axis] = element % tensor.shape[axis];
    element /= tensor.shape[axis];
  }
  return absl::StrCat(tensor.name, "[", absl::StrJoin(coordinates, ", "), "]");
}

bool AgreeInF64(const Reference& actual, const Reference& expected, double scale) {
  const double value = expected.value.AsDouble();
  const double allowed =
      (kEqualInF64 * (scale + std::abs(value))) + actual.Tolerance() + expected.Tolerance();
  return !IsFinite(expected) || std::abs(actual.value.AsDouble() - value) <= allowed;
}

double OutputChecker::Output::FiniteShare() const {
  return static_cast<double>(std::ranges::count_if(points, IsFinite, &Point::reference)) /
         static_cast<double>(points.size());
}

double OutputChecker::Output::Quality(Type type) const {
  std::set<double> values;
  for (const Point& point : points) {
    if (IsFinite(point.reference))
      values.insert(CastScalar(point.reference.value, type).AsDouble());
  }
  const bool varied = values.size() >= std::min<size_t>(points.size(), 2);
  return FiniteShare() * (varied ? 1 : 0.25);
}

// Returns the share of the points whose bounds are narrow beside the output's usual size.
double OutputChecker::Output::TightShare() const {
  constexpr double kWidest = 0.02;
  double scale = 0;
  for (const Point& point : points) {
    if (IsFinite(point.reference)) scale += std::abs(point.reference.value.AsDouble());
  }
  const auto count = static_cast<double>(points.size());
  const auto is_tight = [&](const Point& point) {
    return point.reference.Tolerance() <= kWidest * scale / count;
  };
  return static_cast<double>(std::ranges::count_if(points, is_tight)) / count;
}

// Returns the least tolerance of the points, so that an element which passes without the
// interpreter is within its own bound too. Zeros are left out, since a ReLU's exact zeros say
// nothing of the other elements.
Tolerance OutputChecker::Output::TightestTolerance() const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Tolerance tolerance = {.absolute = kInfinity, .relative = kInfinity};
  std::vector<double> magnitudes;
  for (const auto& [element, reference] : points) {
    const double magnitude = std::abs(reference.value.AsDouble());
    if (!IsFinite(reference) || magnitude == 0) continue;
    tolerance.absolute = std::min(tolerance.absolute, reference.Tolerance() / 2);
    tolerance.relative = std::min(tolerance.relative, reference.Tolerance() / 2 / magnitude);
    magnitudes.push_back(magnitude);
  }
  if (magnitudes.empty()) return {};
  std::ranges::sort(magnitudes);
  tolerance.absolute += slack / 2;
  tolerance.scale = magnitudes[magnitudes.size() / 2];
  return tolerance;
}

OutputChecker::OutputChecker(const Workload& workload, Subnormals subnormals, Sandbox& sandbox,
                             DataSet set, const std::vector<Recipe>& recipes, uint64_t seed,
                             int64_t work_limit)
    : workload_(workload),
      subnormals_(subnormals),
      sandbox_(sandbox),
      set_(set),
      seed_(seed),
      work_budget_(WorkBudget(workload)),
      work_limit_(work_limit) {
  const double enough = set == DataSet::kExtreme ? 0.3 : 0.9;
  const Recipe* best = nullptr;
  double best_quality = -1;
  for (const Recipe& recipe : recipes) {
    const double quality = Draw(recipe);
    if (quality >= enough || gave_up_) return;
    // A later recipe is a narrower test, so it is chosen only if it is clearly better.
    if (quality > best_quality + 0.1) {
      best = &recipe;
      best_quality = quality;
    }
  }
  if (best != &recipes.back()) Draw(*best);
}

OutputChecker::OutputChecker(const Workload& variant, const OutputChecker& original)
    : workload_(variant),
      subnormals_(original.subnormals_),
      sandbox_(original.sandbox_),
      set_(original.set_),
      seed_(original.seed_),
      work_budget_(original.work_budget_),
      work_limit_(0),
      recipe_(original.recipe_),
      inputs_(original.inputs_),
      interpreter_(std::make_unique<Interpreter>(workload_, inputs_, subnormals_)) {
  RandomBits random(seed_);
  const std::vector<TensorId> ids = variant.WithRole(Role::kOutput);
  for (const Output& theirs : original.outputs_) {
    const TensorId id = ids[outputs_.size()];
    outputs_.push_back(
        {id, theirs.argument, InterpretPoints(id, work_budget_ / std::ssize(ids), random)});
    if (!theirs.baseline) continue;
    std::vector<Mismatch> worst = theirs.baseline->Compare(sandbox_.Output(set_, theirs.argument));
    worst.resize(std::min<size_t>(worst.size(), kFewestMismatches));
    for (const auto& [first, count, severity] : worst) {
      for (int64_t element = first; element < first + count; ++element) {
        outputs_.back().points.push_back({element, interpreter_->At(id, element)});
      }
    }
  }
  work_of_points_ = interpreter_->work();
  interpreter_ = std::make_unique<Interpreter>(workload_, inputs_, subnormals_);
}

std::unique_ptr<OutputChecker> OutputChecker::ForVariant(const Workload& variant) const {
  return std::unique_ptr<OutputChecker>(new OutputChecker(variant, *this));
}

absl::Status OutputChecker::CheckEquals(const OutputChecker& original) const {
  const Workload variant = rewrite::InF64(workload_);
  const Workload workload = rewrite::InF64(original.workload_);
  Interpreter ours(variant, inputs_);
  Interpreter theirs(workload, inputs_);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    const double scale = original.outputs_[i].TightestTolerance().scale;
    for (const Point& point : output.points) {
      const Reference actual = ours.At(output.id, point.element);
      const Reference expected = theirs.At(output.argument, point.element);
      if (AgreeInF64(actual, expected, scale)) continue;
      return KernelFailure(
          Failure::kWrongResult,
          absl::StrCat("the rewritten workload is not equal to the original: in f64, ",
                       ElementText(workload_.tensors[output.id], point.element), " is ",
                       actual.value.ToString(), " and should be ", expected.value.ToString()));
    }
  }
  return absl::OkStatus();
}

void OutputChecker::Fill(RandomBits& random) {
  inputs_.assign(workload_.tensors.size(), nullptr);
  for (TensorId id = 0; id < std::ssize(inputs_); ++id) {
    if (!workload_.tensors[id].is_given()) continue;
    void* data = sandbox_.Input(set_, id);
    DrawTensor(workload_.tensors[id], recipe_, random, data);
    inputs_[id] = data;
  }
}

void OutputChecker::Refill() {
  RandomBits random(seed_);
  Fill(random);
}

double OutputChecker::Draw(const Recipe& recipe) {
  RandomBits random(seed_);
  recipe_ = recipe;
  Fill(random);
  interpreter_ = std::make_unique<Interpreter>(workload_, inputs_, subnormals_);
  if (work_limit_ > 0) interpreter_->LimitWork(work_limit_);
  outputs_.clear();
  std::vector<TensorId> ids = workload_.WithRole(Role::kOutput);
  std::erase_if(ids, [this](TensorId id) { return workload_.tensors[id].lacks_formula(); });
  double quality = 1;
  for (const TensorId id : ids) {
    outputs_.push_back({id, id, InterpretPoints(id, work_budget_ / std::ssize(ids), random)});
    Output& output = outputs_.back();
    quality = std::min(quality, output.Quality(workload_.tensors[id].type));
    // On some data, the bounds of a recurrence widen at each step until they admit anything.
    if (set_ != DataSet::kExtreme && !RecurrencesOf(workload_).empty()) {
      quality = std::min(quality, output.TightShare());
    }
    const double tolerance =
        IsFloat(workload_.tensors[id].type) ? UserTolerance(workload_, workload_.tensors[id]) : 0;
    for (const Point& point : output.points) {
      if (!IsFinite(point.reference)) continue;
      output.slack = std::max(output.slack, tolerance * std::abs(point.reference.value.AsDouble()));
    }
  }
  work_of_points_ = interpreter_->work();
  gave_up_ = interpreter_->gave_up();
  interpreter_->LimitWork(std::numeric_limits<int64_t>::max());
  if (checks_points_only()) {
    interpreter_.reset();
  } else if (!RecurrencesOf(workload_).empty()) {
    // It remembers every step, and is needed again only if two kernels disagree.
    interpreter_ = std::make_unique<Interpreter>(workload_, inputs_, subnormals_);
  }
  return quality;
}

std::vector<OutputChecker::Point> OutputChecker::InterpretPoints(TensorId id, int64_t work,
                                                                 RandomBits& random) {
  const int economy = checks_points_only() ? 4 : 1;
  const size_t fewest_points = 8 / economy;
  const int64_t end = interpreter_->work() + (work / economy);
  const bool recurs = !RecurrencesOf(workload_).empty();
  std::set<int64_t> seen;
  std::vector<Point> points;
  int cheap_attempts = 0;
  const double share = recurs && set_ != DataSet::kRandom
                           ? AffordableShare(*interpreter_, id, workload_, recipe_.scaled_share)
                           : recipe_.scaled_share;
  for (int attempt = 0; attempt < kMostPoints / economy; ++attempt) {
    if (!recurs && points.size() >= fewest_points && interpreter_->work() > end) break;
    // The leading part of an output usually depends on the leading parts of the inputs.
    const auto anywhere = static_cast<double>(PickElement(workload_.tensors[id], attempt, random));
    const auto element = static_cast<int64_t>(anywhere * share);
    if (!seen.insert(element).second) continue;
    // A late step of a recurrence costs all the steps before it. So only the first points are taken
    // at any cost, and the others if they need little beyond the budget or those points.
    const bool at_any_cost = !recurs || attempt < (checks_points_only() ? 1 : 2);
    const int64_t left = end - interpreter_->work();
    if (!at_any_cost && left <= 0 && ++cheap_attempts > kMostCheapAttempts) break;
    const std::optional<Reference> reference =
        at_any_cost
            ? interpreter_->At(id, element)
            : interpreter_->AtWithin(id, element, std::max(left, work / kMostCheapAttempts));
    if (reference) points.push_back({element, *reference});
  }
  return points;
}

absl::Status OutputChecker::RequireUsable() const {
  if (gave_up_) {
    return absl::InvalidArgumentError(
        absl::StrCat("a few elements of its output depend on over ", work_limit_ / 1'000'000,
                     " million terms, so a check takes long; --strict, 'hone measure' and 'hone "
                     "tune' wait for one"));
  }
  // A workload without inputs has fixed outputs, which no other data could change.
  if (workload_.tensors.front().stage) return absl::OkStatus();
  for (const Output& output : outputs_) {
    if (output.FiniteShare() >= 0.1) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot check kernels: '", workload_.tensors[output.id].name,
        "' is nearly all infinite or NaN on every kind of test data tried; give the inputs ranges "
        "that keep it finite, as in 'input X: f32[N] in 10..20'"));
  }
  return absl::OkStatus();
}

const char* OutputChecker::DataText() const {
  if (recipe_.magnitude == Magnitude::kSubnormal) return "tiny inputs";
  if (recipe_.magnitude == Magnitude::kExpUnderflow) return "inputs whose exponentials are tiny";
  if (recipe_.magnitude != Magnitude::kOrdinary) return "huge inputs";
  if (recipe_.extremes > 0) return "inputs with infinities and NaNs";
  if (recipe_.real) return "the given inputs";
  return recipe_.whole ? "small whole numbers" : "random inputs";
}

absl::Status OutputChecker::CheckElement(const Output& output, const Point& point,
                                         const Scalar& actual) const {
  const Reference& bounds = point.reference;
  if (bounds.Admits(actual) || (output.slack > 0 && actual.real >= bounds.low.real - output.slack &&
                                actual.real <= bounds.high.real + output.slack)) {
    return absl::OkStatus();
  }
  return KernelFailure(
      Failure::kWrongResult,
      absl::StrCat("on ", DataText(), ", ",
                   ElementText(workload_.tensors[output.id], point.element), " is ",
                   actual.ToString(), " and should be ", point.reference.ToString()));
}

absl::Status OutputChecker::CheckPoints() const {
  for (const Output& output : outputs_) {
    const Type type = workload_.tensors[output.id].type;
    const void* data = sandbox_.Output(set_, output.argument);
    for (const Point& point : output.points) {
      HONE_RETURN_IF_ERROR(CheckElement(output, point, LoadScalar(data, type, point.element)));
    }
  }
  return absl::OkStatus();
}

absl::Status OutputChecker::CheckWithoutFormula() const {
  for (const auto& [id, reference] : references_) {
    const Tensor& tensor = workload_.tensors[id];
    const void* data = sandbox_.Output(set_, id);
    const std::optional<int64_t> element = reference.WorstElement(data);
    if (!element) continue;
    return KernelFailure(Failure::kWrongResult,
                         absl::StrCat("on ", DataText(), ", ", ElementText(tensor, *element),
                                      " is ", LoadScalar(data, tensor.type, *element).ToString(),
                                      " and should be ", reference.TextAt(*element)));
  }
  return absl::OkStatus();
}

double OutputChecker::FiniteShareWithoutFormula() const {
  double share = 1;
  for (const auto& [id, reference] : references_) share = std::min(share, reference.finite_share());
  return share;
}

absl::Status OutputChecker::AdoptBaseline() {
  baseline_status_ = absl::OkStatus();
  references_.clear();
  for (const TensorId id : workload_.WithRole(Role::kOutput)) {
    const Tensor& tensor = workload_.tensors[id];
    if (!tensor.lacks_formula()) continue;
    references_.try_emplace(id, tensor, sandbox_.Output(set_, id),
                            UserTolerance(workload_, tensor));
  }
  HONE_RETURN_IF_ERROR(CheckPoints());
  if (checks_points_only()) return absl::OkStatus();
  for (Output& output : outputs_) {
    output.baseline.reset();
    output.baseline =
        BaselineOutput::Of(workload_.tensors[output.id], sandbox_.Output(set_, output.argument),
                           output.TightestTolerance());
  }
  return absl::OkStatus();
}

absl::Status OutputChecker::Check() {
  if (checks_points_only()) return CheckPoints();
  HONE_RETURN_IF_ERROR(CheckWithoutFormula());
  // The interpreter remembers what it has computed, and that memory must not grow with the trials.
  if (interpreter_->work() > 16 * std::max(work_budget_, work_of_points_)) {
    interpreter_ = std::make_unique<Interpreter>(workload_, inputs_, subnormals_);
  }
  for (const Output& output : outputs_) {
    const int64_t end = interpreter_->work() + (work_budget_ / 8);
    int decided = 0;
    for (const Mismatch& mismatch :
         output.baseline->Compare(sandbox_.Output(set_, output.argument))) {
      if (decided++ >= kFewestMismatches && interpreter_->work() > end) break;
      HONE_RETURN_IF_ERROR(ResolveMismatch(output, mismatch));
    }
  }
  return absl::OkStatus();
}

absl::Status OutputChecker::ResolveMismatch(const Output& output, const Mismatch& mismatch) {
  const void* data = sandbox_.Output(set_, output.argument);
  const Type type = workload_.tensors[output.id].type;
  for (int64_t element = mismatch.first; element < mismatch.first + mismatch.count; ++element) {
    const Point point = {element, interpreter_->At(output.id, element)};
    if (const std::optional<Scalar> baseline = output.baseline->At(element)) {
      baseline_status_.Update(CheckElement(output, point, *baseline));
    }
    HONE_RETURN_IF_ERROR(CheckElement(output, point, LoadScalar(data, type, element)));
  }
  return absl::OkStatus();
}

}  // namespace hone
