#include "runner_agent/runner.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "runner_agent/device/failure.h"
#include "runner_agent/device_lock.h"
#include "runner_agent/whole_model.h"

namespace hone {
namespace {

constexpr size_t kMostEvaluators = 8;

// After this long the runner starts no further trial, and releases the device so that builds can
// run. Results are sent only then, since sending them would wake the coordinator during a timing.
constexpr absl::Duration kLockHoldTime = absl::Milliseconds(500);

std::string KeyOf(const Batch& batch) {
  std::string key = absl::StrCat(WorkloadKey(batch.workload), " ", TargetText(batch.target), " ",
                                 batch.seed, " ", batch.real_digest);
  // The key includes the tensors' names, since an evaluator's messages use them.
  for (const Tensor& tensor : batch.workload.tensors) absl::StrAppend(&key, " ", tensor.name);
  for (const Size& size : batch.workload.sizes) key += DeclareSize(size);
  return key;
}

}  // namespace

int64_t ArgumentBytes(const Workload& workload) {
  int64_t bytes = 0;
  const Workload fixed = AtPoint(workload, MainPoint(workload));
  for (const Tensor& tensor : fixed.tensors) {
    if (tensor.role != Role::kIntermediate) bytes += tensor.bytes();
  }
  return bytes;
}

struct Runner::BatchState {
  std::span<const BatchEntry> left;
  BatchEntry incumbent;
  absl::Time deadline;
  std::vector<TrialResult> unsent;

  // Queues a kernel's failure as its result, and returns any other error.
  absl::Status RecordFailure(const BatchEntry& entry, const absl::Status& status) {
    if (!FailureOf(status)) return status;
    unsent.push_back({.id = entry.id, .timing = status});
    return absl::OkStatus();
  }
};

Runner::Runner(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)), evictor_([this] {
        while (!ended_.WaitForNotificationWithTimeout(absl::Seconds(30))) {
          const std::scoped_lock lock(mutex_);
          if (std::exchange(used_lately_, false)) continue;
          cache_.clear();
          limits_.clear();
        }
      }) {}

Runner::~Runner() {
  ended_.Notify();
  evictor_.join();
}

absl::StatusOr<Evaluator*> Runner::EvaluatorFor(const Batch& batch) {
  std::string key = KeyOf(batch);
  if (const auto found = std::ranges::find(cache_, key, &CachedEvaluator::key);
      found != cache_.end()) {
    cache_.splice(cache_.begin(), cache_, found);
    return cache_.front().evaluator.get();
  }
  const int64_t needed = Evaluator::BytesFor(batch.workload, *batch.baseline.kernel);
  // Half of the memory is left for other programs, and for candidates larger than the baseline.
  while (!cache_.empty() &&
         (cache_.size() >= kMostEvaluators || 2 * needed > backend_->AvailableBytes())) {
    cache_.pop_back();
  }
  if (const int64_t available = backend_->AvailableBytes(); needed > available) {
    return absl::InvalidArgumentError(
        TooLargeText(
            "measuring this workload" +
                (batch.workload.sizes.empty() ? "" : " over " + RangesText(batch.workload.sizes)),
            needed, available) +
        "; use smaller sizes, or free some memory");
  }
  const DeviceLock device_lock(CoreLock::ForWork(backend_->cores(), lock_timeout_));
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Evaluator> evaluator,
                        Evaluator::Create(*backend_, batch.workload, batch.target, batch.seed,
                                          batch.reference_work_limit, batch.real));
  cache_.push_front({std::move(key), std::move(evaluator)});
  return cache_.front().evaluator.get();
}

const DeviceLimits& Runner::LimitsFor(const Batch& batch) {
  const uint64_t bytes = std::bit_floor<uint64_t>(ArgumentBytes(batch.workload));
  const auto [entry, is_new] = limits_.try_emplace({TargetText(batch.target), bytes});
  if (is_new) entry->second = backend_->Limits(batch.target, static_cast<int64_t>(bytes));
  return entry->second;
}

absl::Status Runner::RunWhileLocked(const Batch& batch, Evaluator& evaluator, BatchState& state) {
  const DeviceLock device_lock = DeviceLock::ForTiming(*backend_, lock_timeout_);
  const absl::Cleanup rest = [&] { evaluator.Rest(); };
  // A process that was frozen a moment ago probably still is, so the next wait is short.
  lock_timeout_ = device_lock.Disturbed() ? absl::Seconds(1) : CoreLock::kTimeout;

  absl::Status baseline = evaluator.SetBaseline(batch.baseline.kernel, batch.options);
  if (baseline.ok()) {
    const absl::Status status = evaluator.SetIncumbent(state.incumbent.kernel, batch.options);
    HONE_RETURN_IF_ERROR(state.RecordFailure(state.incumbent, status));
    if (!status.ok()) state.incumbent = {};
  }
  while (baseline.ok() && !state.left.empty()) {
    if (batch.options.cancelled()) return absl::CancelledError();
    const BatchEntry& candidate = state.left.front();
    state.left = state.left.subspan(1);
    absl::StatusOr<Timing> timing =
        evaluator.Try(candidate.kernel, candidate.purpose, batch.options, retiming_budget_);
    if (timing.ok()) {
      timing->disturbed |= device_lock.Disturbed();
      state.unsent.push_back({.id = candidate.id,
                              .timing = timing,
                              .reference_id = timing->ratio > 0 ? state.incumbent.id : ""});
      if (timing->wins) state.incumbent = candidate;
      if (timing->wins || candidate.purpose == Purpose::kMeasure) {
        evaluator.Rest();
        state.unsent.back().limits = LimitsFor(batch);
      }
    }
    HONE_RETURN_IF_ERROR(state.RecordFailure(candidate, timing.status()));
    baseline = evaluator.BaselineStatus();
    if (absl::Now() > state.deadline) state.left = {};
    if (device_lock.Age() > kLockHoldTime) break;
  }
  if (!baseline.ok()) state.left = {};
  return state.RecordFailure(batch.baseline, baseline);
}

absl::StatusOr<TrialResult> Runner::RunWholeModel(const Batch& batch) {
  cache_.clear();
  const DeviceLock device_lock = DeviceLock::ForTiming(*backend_, lock_timeout_);
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<Sandbox> sandbox, OpenWholeModel(*backend_, batch));
  TrialResult result = {.id = batch.candidates.front().id,
                        .timing = TimeWholeModel(*sandbox, batch, retiming_budget_)};
  if (!FailureOf(result.timing.status())) HONE_RETURN_IF_ERROR(result.timing.status());
  if (result.timing.ok()) result.timing->disturbed |= device_lock.Disturbed();
  sandbox->Rest();
  result.limits = LimitsFor(batch);
  return result;
}

absl::Status Runner::Run(const Batch& batch, const Report& report) {
  const std::scoped_lock lock(mutex_);
  used_lately_ = true;
  if (batch.is_whole_model) {
    const absl::StatusOr<TrialResult> result = RunWholeModel(batch);
    if (result.ok()) report(*result);
    return absl::IsCancelled(result.status()) ? absl::OkStatus() : result.status();
  }
  BatchState state = {.left = batch.candidates,
                      .incumbent = batch.incumbent,
                      .deadline = absl::Now() + batch.time_limit};
  HONE_ASSIGN_OR_RETURN(Evaluator* const evaluator, EvaluatorFor(batch));
  absl::Status status;
  while (status.ok() && !state.left.empty()) {
    status = RunWhileLocked(batch, *evaluator, state);
    for (const TrialResult& result : std::exchange(state.unsent, {})) report(result);
  }
  return absl::IsCancelled(status) ? absl::OkStatus() : status;
}

}  // namespace hone
