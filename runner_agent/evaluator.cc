#include "runner_agent/evaluator.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/workload/user_kernel.h"
#include "runner_agent/device/failure.h"
#include "runner_agent/timing/sequential_test.h"

namespace hone {
namespace {

// These bytes fill the outputs before a call on each DataSet. As floats they are NaN, a huge
// positive number and a huge negative one.
constexpr std::array<uint8_t, kDataSets.size()> kPoisons = {0xff, 0x7b, 0xf7};

constexpr size_t kMostVariants = 12;
constexpr double kBriefTimingSeconds = 3e-3;
constexpr double kSteadyTimingSeconds = 1;

uint8_t PoisonOf(DataSet set) { return kPoisons[static_cast<size_t>(set)]; }

bool Same(const KernelPtr& a, const KernelPtr& b) { return a && b && *a == *b; }

// Returns a limit for a call when nothing has been timed yet. It allows for the slowest plain
// loops.
absl::Duration BaselineLimit(const Workload& workload) {
  double elements = 0;
  for (const Tensor& tensor : workload.tensors) elements += static_cast<double>(tensor.elements());
  return absl::Seconds(10 + ((CountAllOperations(workload) + elements) / 1e7));
}

// Returns the memory that a baseline's outputs take, on all sets of data.
int64_t BaselineBytes(const Workload& workload) {
  int64_t bytes = 0;
  for (const TensorId id : workload.WithRole(Role::kOutput)) {
    const Tensor& output = workload.tensors[id];
    bytes += std::ssize(kDataSets) *
             (output.lacks_formula() ? output.bytes() : BaselineOutput::BytesFor(output));
  }
  return bytes;
}

}  // namespace

std::string TooLargeText(std::string_view what, int64_t needed_bytes, int64_t available_bytes) {
  constexpr double kGiB = 1 << 30;
  return absl::StrFormat(
      "%s needs %.2f GiB of memory (%d bytes), and the runner has %.2f GiB available (%d bytes)",
      std::string(what), static_cast<double>(needed_bytes) / kGiB, needed_bytes,
      static_cast<double>(available_bytes) / kGiB, available_bytes);
}

int64_t Evaluator::BytesFor(const Workload& workload, const Kernel& baseline) {
  constexpr auto kSets = static_cast<int64_t>(kDataSets.size());
  int64_t bytes = (2 * baseline.own_bytes()) + BaselineBytes(workload);
  for (const Tensor& tensor : workload.tensors) {
    if (tensor.is_given()) bytes += kSets * tensor.bytes();
    if (tensor.role == Role::kOutput) bytes += tensor.bytes();
  }
  return bytes;
}

Evaluator::Evaluator(const Backend& backend, Workload workload, CacheMode cache)
    : backend_(backend),
      ranged_(std::move(workload)),
      workload_(AtPoint(ranged_, MainPoint(ranged_))),
      cache_(cache) {}

void Evaluator::Rest() {
  sandbox_->Rest();
  if (range_) range_->Rest();
}

absl::StatusOr<std::unique_ptr<Evaluator>> Evaluator::Create(const Backend& backend,
                                                             Workload workload,
                                                             const Target& target, uint64_t seed,
                                                             int64_t work_limit,
                                                             std::shared_ptr<const RealData> real) {
  std::unique_ptr<Evaluator> evaluator(new Evaluator(backend, std::move(workload), target.cache));
  HONE_ASSIGN_OR_RETURN(evaluator->sandbox_, backend.Open(evaluator->workload_, target));
  evaluator->sandbox_->SetSizes(MainPoint(evaluator->ranged_), /*poisons_scratch=*/true);
  evaluator->subnormals_ = SubnormalsOf(target);
  evaluator->seeds_ = RandomBits(seed);
  evaluator->work_limit_ = work_limit;
  evaluator->real_ = std::move(real);
  HONE_RETURN_IF_ERROR(evaluator->DrawData(evaluator->RandomRecipes()));
  if (!evaluator->ranged_.sizes.empty()) {
    Recipe drawn = evaluator->CheckerOf(DataSet::kRandom).recipe();
    drawn.real = nullptr;
    HONE_ASSIGN_OR_RETURN(evaluator->range_,
                          RangeChecker::Create(backend, evaluator->ranged_, target, drawn,
                                               evaluator->seeds_.Next(), work_limit));
  }
  return evaluator;
}

std::vector<Recipe> Evaluator::RandomRecipes() const {
  std::vector<Recipe> recipes = RecipesFor(workload_, DataSet::kRandom, {});
  for (Recipe& recipe : recipes) recipe.real = real_;
  return recipes;
}

absl::Status Evaluator::DrawData(const std::vector<Recipe>& recipes) {
  checkers_.clear();
  const auto add = [&](DataSet set, const std::vector<Recipe>& choices) {
    checkers_.push_back(std::make_unique<OutputChecker>(workload_, subnormals_, *sandbox_, set,
                                                        choices, seeds_.Next(),
                                                        set == DataSet::kRandom ? work_limit_ : 0));
  };
  add(DataSet::kRandom, recipes);
  HONE_RETURN_IF_ERROR(CheckerOf(DataSet::kRandom).RequireUsable());
  Recipe random = CheckerOf(DataSet::kRandom).recipe();
  if (workload_.user_kernel) {
    // A user's kernel may rely on the real data's structure, and promises nothing about NaNs or
    // overflow. Whole numbers add only ties, unless a formula says how those are to be broken.
    std::vector<Recipe> whole = {random};
    if (!workload_.user_kernel->formula.empty())
      whole = RecipesFor(workload_, DataSet::kWhole, random);
    for (Recipe& recipe : whole) recipe.real = real_;
    add(DataSet::kWhole, whole);
    add(DataSet::kExtreme, {random});
  } else {
    random.real = nullptr;
    for (const DataSet set : {DataSet::kWhole, DataSet::kExtreme})
      add(set, RecipesFor(workload_, set, random));
    for (const std::vector<Recipe>& choices : MagnitudeRecipesFor(workload_, random))
      add(DataSet::kExtreme, choices);
  }
  in_extreme_set_ = checkers_.back().get();
  return absl::OkStatus();
}

absl::Status Evaluator::DrawDataForReference(absl::Duration limit) {
  constexpr double kEnoughFinite = 0.5;
  bool is_drawn = true;
  for (const Recipe& recipe : RandomRecipes()) {
    if (!std::exchange(is_drawn, false)) HONE_RETURN_IF_ERROR(DrawData({recipe}));
    OutputChecker& checker = CheckerOf(DataSet::kRandom);
    HONE_RETURN_IF_ERROR(Call(Slot::kCandidate, checker, limit).status());
    HONE_RETURN_IF_ERROR(checker.AdoptBaseline());
    HONE_RETURN_IF_ERROR(
        sandbox_->Call(Slot::kCandidate, DataSet::kRandom, PoisonOf(DataSet::kWhole), limit)
            .status());
    if (const absl::Status again = checker.Check(); !again.ok()) {
      return KernelFailure(
          Failure::kWrongResult,
          absl::StrCat("a second call differs from the first: ", again.message(),
                       ". The kernel has a race, or it reads that element "
                       "or leaves it unwritten; if it means to, declare the tensor 'inout'"));
    }
    // On the user's own data, infinities may well be the right answer.
    if (checker.FiniteShareWithoutFormula() >= (real_ ? 1e-12 : kEnoughFinite))
      return absl::OkStatus();
  }
  return KernelFailure(
      Failure::kWrongResult,
      "an output is mostly infinite or NaN on every kind of test data tried; give the "
      "inputs ranges, as in 'input X: f32[N] in 10..20', or real data with --input");
}

absl::Duration Evaluator::CallLimit(const TrialOptions& options) const {
  if (options.call_limit > absl::ZeroDuration()) return options.call_limit;
  // A user's kernel may be any number of times as slow as hone's own for its formula.
  if (workload_.user_kernel && !baseline_->of_user) {
    return incumbent_ ? absl::Seconds(2 + (20 * incumbent_seconds_)) : BaselineLimit(workload_);
  }
  return absl::Seconds(2 + (20 * baseline_call_.seconds));
}

absl::Status Evaluator::Assign(Slot slot, const KernelPtr& kernel) {
  constexpr int64_t kSurelyAvailable = 16 << 20;
  int64_t& held = slot_bytes_[static_cast<size_t>(slot)];
  if (kernel->own_bytes() > held + kSurelyAvailable) {
    const int64_t available = backend_.AvailableBytes() + held;
    if (kernel->own_bytes() > available) {
      return KernelFailure(Failure::kOutOfMemory,
                           TooLargeText("the kernel", kernel->own_bytes(), available));
    }
  }
  held = kernel->own_bytes();
  sandbox_->Assign(slot, kernel);
  return absl::OkStatus();
}

absl::StatusOr<Sample> Evaluator::Call(Slot slot, OutputChecker& checker, absl::Duration limit) {
  const DataSet set = checker.set();
  if (set == DataSet::kExtreme && std::exchange(in_extreme_set_, &checker) != &checker) {
    checker.Refill();
  }
  return sandbox_->Call(slot, set, PoisonOf(set), limit);
}

absl::StatusOr<VariantChecker*> Evaluator::CheckerOf(const Rewrites& rewrites) {
  const auto found =
      std::ranges::find_if(variants_, [&](const auto& entry) { return entry.first == rewrites; });
  if (found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
    return &found->second;
  }
  // Each variant keeps its baseline's outputs, so half of the memory must be left after one more.
  const int64_t bytes = BaselineBytes(workload_);
  while (!variants_.empty() &&
         (variants_.size() >= kMostVariants || 2 * bytes > backend_.AvailableBytes())) {
    variants_.pop_back();
  }
  HONE_ASSIGN_OR_RETURN(const Workload variant, ApplyRewrites(ranged_, rewrites));
  return &variants_.emplace_front(rewrites, AtPoint(variant, MainPoint(ranged_))).second;
}

absl::StatusOr<Sample> Evaluator::CallAndCheck(Slot slot, const KernelPtr& kernel,
                                               OutputChecker& checker, absl::Duration limit) {
  HONE_ASSIGN_OR_RETURN(const Sample call, Call(slot, checker, limit));
  if (kernel->rewrites.empty()) {
    HONE_RETURN_IF_ERROR(checker.Check());
  } else {
    HONE_ASSIGN_OR_RETURN(VariantChecker* const variant, CheckerOf(kernel->rewrites));
    HONE_RETURN_IF_ERROR(variant->Check(checker, kernel));
  }
  return call;
}

absl::Status Evaluator::SetBaseline(const KernelPtr& kernel, const TrialOptions& options) {
  if (Same(kernel, baseline_)) return BaselineStatus();
  baseline_ = nullptr;
  HONE_RETURN_IF_ERROR(Assign(Slot::kCandidate, kernel));
  const bool has_limit = kernel->of_user && options.call_limit > absl::ZeroDuration();
  const absl::Duration limit = has_limit ? options.call_limit : BaselineLimit(workload_);
  if (kernel->of_user) HONE_RETURN_IF_ERROR(DrawDataForReference(limit));
  for (const auto& checker : std::views::reverse(checkers_)) {
    HONE_RETURN_IF_ERROR(Call(Slot::kCandidate, *checker, limit).status());
    HONE_RETURN_IF_ERROR(checker->AdoptBaseline());
  }
  // The baseline runs again over another poison, so that an element it leaves unwritten differs.
  HONE_ASSIGN_OR_RETURN(baseline_call_, sandbox_->Call(Slot::kCandidate, DataSet::kRandom,
                                                       PoisonOf(DataSet::kWhole), limit));
  HONE_RETURN_IF_ERROR(CheckerOf(DataSet::kRandom).Check());
  if (range_) {
    sandbox_->Rest();
    HONE_RETURN_IF_ERROR(range_->Check(kernel, kernel, BaselineLimit(ranged_)));
  }
  baseline_ = kernel;
  return BaselineStatus();
}

absl::Status Evaluator::BaselineStatus() const {
  for (const auto& checker : checkers_) HONE_RETURN_IF_ERROR(checker->baseline_status());
  return absl::OkStatus();
}

absl::Status Evaluator::SetIncumbent(const KernelPtr& kernel, const TrialOptions& options) {
  const KernelPtr former = std::exchange(incumbent_, nullptr);
  if (kernel == nullptr) return absl::OkStatus();
  for (const auto& [rewrites, variant] : variants_) {
    HONE_RETURN_IF_ERROR(variant.LaterVerdict(*kernel));
  }
  if (Same(kernel, former)) {
    incumbent_ = former;
    return absl::OkStatus();
  }
  HONE_RETURN_IF_ERROR(Assign(Slot::kReference, kernel));
  // A job's limit is for its candidates, and must not unseat the best of an earlier job.
  const absl::Duration limit = std::max(options.call_limit, BaselineLimit(workload_));
  HONE_ASSIGN_OR_RETURN(const Sample call,
                        CallAndCheck(Slot::kReference, kernel, CheckerOf(DataSet::kRandom), limit));
  incumbent_seconds_ = call.seconds;
  incumbent_ = kernel;
  return absl::OkStatus();
}

absl::StatusOr<Sample> Evaluator::CheckCandidate(const KernelPtr& kernel, absl::Duration limit) {
  HONE_RETURN_IF_ERROR(Assign(Slot::kCandidate, kernel));
  if (Same(kernel, baseline_)) return baseline_call_;
  // The data that is timed comes last, so that it stays prepared and in the caches.
  HONE_ASSIGN_OR_RETURN(Sample first,
                        CallAndCheck(Slot::kCandidate, kernel, CheckerOf(DataSet::kWhole), limit));
  HONE_ASSIGN_OR_RETURN(Sample second,
                        CallAndCheck(Slot::kCandidate, kernel, CheckerOf(DataSet::kRandom), limit));
  // The sandbox learns which threads to watch for lost time only during the first call.
  second.seconds = std::min(first.seconds, second.seconds);
  return second;
}

absl::StatusOr<Timing> Evaluator::TimeCandidate(const Sample& call, Purpose purpose,
                                                const TimingOptions& options) {
  const bool challenges = purpose != Purpose::kCheck;
  if (!challenges && options.repeats == 0 && options.min_seconds == 0) {
    return Timing{.samples = {call.seconds}, .disturbed = call.disturbed()};
  }
  Timing timing = {.wins = challenges};
  if (challenges && incumbent_) {
    const auto time = purpose == Purpose::kCompare ? CompareWithReference : TimeAgainstReference;
    HONE_ASSIGN_OR_RETURN(timing, time(*sandbox_, options, call, incumbent_seconds_, cache_));
    incumbent_seconds_ = timing.reference_seconds;
  }
  if (timing.samples.empty() || purpose == Purpose::kMeasure) {
    const double seconds =
        purpose == Purpose::kMeasure ? kSteadyTimingSeconds : kBriefTimingSeconds;
    HONE_ASSIGN_OR_RETURN(Timing alone, TimeAlone(*sandbox_, options, call.seconds, seconds));
    timing.samples = std::move(alone.samples);
    timing.disturbed |= alone.disturbed;
  }
  return timing;
}

absl::Status Evaluator::TimeAcrossRange(const KernelPtr& kernel, bool everywhere, Timing& timing) {
  // A kernel that did not win at the main point must be this far ahead over all.
  constexpr double kClearLead = 0.99;
  const KernelPtr reference = timing.ratio > 0 ? incumbent_ : nullptr;
  const std::vector<TimedPoint> points = TimedPoints(ranged_);
  const bool has_buckets = std::ranges::any_of(points, &TimedPoint::in_bucket);
  if (!has_buckets && !everywhere && !timing.wins) return absl::OkStatus();
  sandbox_->Rest();
  // A point that is not timed counts with the main one's ratio.
  std::vector<double> ratios(points.size(), reference ? timing.ratio : 1);
  timing.at_points.assign(points.size(), 0);
  timing.at_points[0] = Median(timing.samples);
  const auto time_where = [&](bool in_bucket) -> absl::StatusOr<double> {
    double logarithms = 0;
    double weights = 0;
    for (size_t i = 0; i < points.size(); ++i) {
      if (i > 0 && points[i].in_bucket == in_bucket) {
        HONE_ASSIGN_OR_RETURN(
            const RangeChecker::PointTime time,
            range_->Time(kernel, reference, points[i].point, BaselineLimit(ranged_)));
        timing.at_points[i] = time.seconds;
        ratios[i] = time.ratio;
      }
      logarithms += points[i].weight * std::log(ratios[i]);
      weights += points[i].weight;
    }
    return std::exp(logarithms / weights);
  };
  const double to_beat = timing.wins ? 1 : kClearLead;
  HONE_ASSIGN_OR_RETURN(double ratio, time_where(/*in_bucket=*/true));
  if (everywhere || ratio < to_beat || (timing.wins && (!has_buckets || !reference))) {
    HONE_ASSIGN_OR_RETURN(ratio, time_where(/*in_bucket=*/false));
  }
  range_->Rest();
  if (!reference) return absl::OkStatus();
  timing.ratio = ratio;
  timing.wins = (timing.wins || has_buckets) && ratio < to_beat && !Same(kernel, incumbent_);
  return absl::OkStatus();
}

absl::StatusOr<Timing> Evaluator::Try(const KernelPtr& kernel, Purpose purpose,
                                      const TrialOptions& options, RetimingBudget& budget) {
  const absl::Duration limit = CallLimit(options);
  HONE_ASSIGN_OR_RETURN(const Sample call, CheckCandidate(kernel, limit));
  const TimingOptions timing_options = {
      .repeats = options.repeats,
      .min_seconds = options.min_seconds,
      .call_limit =
          incumbent_ ? std::max(limit, absl::Seconds(2 + (4 * incumbent_seconds_))) : limit,
      .cancelled = options.cancelled,
      .budget = &budget};
  HONE_ASSIGN_OR_RETURN(Timing timing, TimeCandidate(call, purpose, timing_options));
  const double seconds = Median(timing.samples);
  HONE_RETURN_IF_ERROR(CheckCallTime(seconds, limit));
  // The incumbent cannot beat itself, whatever the clock says. Hone's own kernel is timed beside a
  // user's only to be shown.
  timing.wins =
      timing.wins && !Same(kernel, incumbent_) && (kernel->of_user || !workload_.user_kernel);
  if (range_ && purpose != Purpose::kCheck) {
    const bool everywhere = purpose == Purpose::kMeasure || purpose == Purpose::kCompare;
    HONE_RETURN_IF_ERROR(TimeAcrossRange(kernel, everywhere, timing));
  }
  if ((timing.wins || purpose == Purpose::kMeasure || purpose == Purpose::kCheck) &&
      !Same(kernel, baseline_)) {
    // A right kernel may be many times slower on subnormal numbers.
    const absl::Duration lenient = std::max(limit, BaselineLimit(workload_));
    for (const auto& checker : checkers_) {
      if (checker->set() != DataSet::kExtreme) continue;
      HONE_RETURN_IF_ERROR(CallAndCheck(Slot::kCandidate, kernel, *checker, lenient).status());
    }
    if (range_) {
      sandbox_->Rest();
      HONE_RETURN_IF_ERROR(range_->Check(kernel, baseline_, BaselineLimit(ranged_)));
    }
  }
  if (timing.wins) {
    HONE_RETURN_IF_ERROR(Assign(Slot::kReference, kernel));
    incumbent_ = kernel;
    incumbent_seconds_ = seconds;
  }
  return timing;
}

}  // namespace hone
