#include "runner_agent/workbench.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "runner_agent/failure.h"
#include "runner_agent/timing/verdict.h"

namespace hone {
namespace {

// By DataSet. As floats they are NaN, a huge positive number and a huge negative one.
constexpr std::array<uint8_t, kDataSets.size()> kPoisons = {0xff, 0x7b, 0xf7};

constexpr double kBriefTimingSeconds = 3e-3;
constexpr double kSteadyTimingSeconds = 1;

uint8_t PoisonOf(DataSet set) { return kPoisons[static_cast<size_t>(set)]; }

bool Same(const KernelPtr& a, const KernelPtr& b) { return a && b && *a == *b; }

// Nothing has been timed yet, so this allows for the slowest plain loops.
absl::Duration BaselineLimit(const Workload& workload) {
  double elements = 0;
  for (const Tensor& tensor : workload.tensors) elements += static_cast<double>(tensor.elements());
  return absl::Seconds(10 + ((CountAllOperations(workload) + elements) / 1e7));
}

}  // namespace

std::string TooLargeText(std::string_view what, int64_t needed_bytes, int64_t available_bytes) {
  constexpr double kGiB = 1 << 30;
  return absl::StrFormat(
      "%s needs %.2f GiB of memory (%d bytes), and the runner has %.2f GiB available (%d bytes)",
      std::string(what), static_cast<double>(needed_bytes) / kGiB, needed_bytes,
      static_cast<double>(available_bytes) / kGiB, available_bytes);
}

int64_t Workbench::BytesFor(const Workload& workload, const Kernel& baseline) {
  constexpr auto kSets = static_cast<int64_t>(kDataSets.size());
  int64_t bytes = 2 * baseline.own_bytes();
  for (const Tensor& tensor : workload.tensors) {
    if (!tensor.stage) bytes += kSets * tensor.bytes();
    if (tensor.role == Role::kOutput)
      bytes += tensor.bytes() + (kSets * Expectation::BytesFor(tensor));
  }
  return bytes;
}

Workbench::Workbench(const Backend& backend, Workload workload, CacheMode cache,
                     std::unique_ptr<Sandbox> sandbox)
    : backend_(backend),
      workload_(std::move(workload)),
      cache_(cache),
      sandbox_(std::move(sandbox)) {}

absl::StatusOr<std::unique_ptr<Workbench>> Workbench::Create(const Backend& backend,
                                                             Workload workload,
                                                             const Target& target, uint64_t seed) {
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Sandbox> sandbox, backend.Open(workload, target));
  std::unique_ptr<Workbench> bench(
      new Workbench(backend, std::move(workload), target.cache, std::move(sandbox)));
  RandomBits seeds(seed);
  Recipe random = {};
  for (const DataSet set : kDataSets) {
    bench->examiners_.push_back(
        std::make_unique<Examiner>(bench->workload_, *bench->sandbox_, set,
                                   RecipesFor(bench->workload_, set, random), seeds.Next()));
    if (set == DataSet::kRandom) {
      HONE_RETURN_IF_ERROR(bench->ExaminerOf(set).RequireFiniteOutputs());
      random = bench->ExaminerOf(set).recipe();
    }
  }
  return bench;
}

absl::Duration Workbench::CallLimit(const TrialOptions& options) const {
  if (options.call_limit > absl::ZeroDuration()) return options.call_limit;
  return absl::Seconds(2 + (20 * baseline_seconds_));
}

absl::Status Workbench::Assign(Slot slot, const KernelPtr& kernel) {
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

absl::StatusOr<double> Workbench::CallAndCheck(Slot slot, DataSet set, absl::Duration limit) {
  HONE_ASSIGN_OR_RETURN(const double seconds, sandbox_->Call(slot, set, PoisonOf(set), limit));
  HONE_RETURN_IF_ERROR(ExaminerOf(set).Check());
  return seconds;
}

absl::Status Workbench::SetBaseline(const KernelPtr& kernel) {
  if (Same(kernel, baseline_)) return BaselineStatus();
  baseline_ = nullptr;
  HONE_RETURN_IF_ERROR(Assign(Slot::kCandidate, kernel));
  const absl::Duration limit = BaselineLimit(workload_);
  for (const DataSet set : {DataSet::kExtreme, DataSet::kWhole, DataSet::kRandom}) {
    HONE_RETURN_IF_ERROR(sandbox_->Call(Slot::kCandidate, set, PoisonOf(set), limit).status());
    HONE_RETURN_IF_ERROR(ExaminerOf(set).AdoptBaseline());
  }
  // Over another poison, any element that it leaves unwritten disagrees with itself.
  HONE_ASSIGN_OR_RETURN(baseline_seconds_, sandbox_->Call(Slot::kCandidate, DataSet::kRandom,
                                                          PoisonOf(DataSet::kWhole), limit));
  HONE_RETURN_IF_ERROR(ExaminerOf(DataSet::kRandom).Check());
  baseline_ = kernel;
  return BaselineStatus();
}

absl::Status Workbench::BaselineStatus() const {
  for (const auto& examiner : examiners_) HONE_RETURN_IF_ERROR(examiner->baseline_status());
  return absl::OkStatus();
}

absl::Status Workbench::SetIncumbent(const KernelPtr& kernel, const TrialOptions& options) {
  if (Same(kernel, incumbent_)) return absl::OkStatus();
  incumbent_ = nullptr;
  if (kernel == nullptr) return absl::OkStatus();
  HONE_RETURN_IF_ERROR(Assign(Slot::kReference, kernel));
  // A job's limit is for its candidates, and must not unseat the best of an earlier job.
  const absl::Duration limit = std::max(options.call_limit, BaselineLimit(workload_));
  HONE_ASSIGN_OR_RETURN(incumbent_seconds_,
                        CallAndCheck(Slot::kReference, DataSet::kRandom, limit));
  incumbent_ = kernel;
  return absl::OkStatus();
}

absl::StatusOr<double> Workbench::CheckCandidate(const KernelPtr& kernel, absl::Duration limit) {
  HONE_RETURN_IF_ERROR(Assign(Slot::kCandidate, kernel));
  if (Same(kernel, baseline_)) return baseline_seconds_;
  // The data that is timed comes last, and so stays prepared and in the caches.
  HONE_ASSIGN_OR_RETURN(const double first, CallAndCheck(Slot::kCandidate, DataSet::kWhole, limit));
  HONE_ASSIGN_OR_RETURN(const double second,
                        CallAndCheck(Slot::kCandidate, DataSet::kRandom, limit));
  return std::min(first, second);
}

absl::StatusOr<Timing> Workbench::TimeCandidate(double call_seconds, Purpose purpose,
                                                const TimingOptions& options) {
  const bool challenges = purpose != Purpose::kCheck;
  Timing timing = {.wins = challenges};
  if (challenges && incumbent_) {
    HONE_ASSIGN_OR_RETURN(
        timing, TimeAgainstReference(*sandbox_, options, call_seconds, incumbent_seconds_, cache_));
    incumbent_seconds_ = timing.reference_seconds;
  }
  if (timing.samples.empty() || purpose == Purpose::kMeasure) {
    const double seconds =
        purpose == Purpose::kMeasure ? kSteadyTimingSeconds : kBriefTimingSeconds;
    HONE_ASSIGN_OR_RETURN(timing.samples, TimeAlone(*sandbox_, options, call_seconds, seconds));
  }
  return timing;
}

absl::StatusOr<Timing> Workbench::Try(const KernelPtr& kernel, Purpose purpose,
                                      const TrialOptions& options) {
  const absl::Duration limit = CallLimit(options);
  HONE_ASSIGN_OR_RETURN(const double call_seconds, CheckCandidate(kernel, limit));
  const TimingOptions timing_options = {
      .repeats = options.repeats,
      .min_seconds = options.min_seconds,
      .call_limit =
          incumbent_ ? std::max(limit, absl::Seconds(2 + (4 * incumbent_seconds_))) : limit,
      .cancelled = options.cancelled};
  HONE_ASSIGN_OR_RETURN(Timing timing, TimeCandidate(call_seconds, purpose, timing_options));
  const double seconds = Median(timing.samples);
  HONE_RETURN_IF_ERROR(CheckCallTime(seconds, limit));
  // The incumbent cannot beat itself, whatever the clock says.
  timing.wins = timing.wins && !Same(kernel, incumbent_);
  if ((timing.wins || purpose != Purpose::kTrial) && !Same(kernel, baseline_)) {
    HONE_RETURN_IF_ERROR(CallAndCheck(Slot::kCandidate, DataSet::kExtreme, limit).status());
  }
  if (timing.wins) {
    HONE_RETURN_IF_ERROR(Assign(Slot::kReference, kernel));
    incumbent_ = kernel;
    incumbent_seconds_ = seconds;
  }
  return timing;
}

}  // namespace hone
