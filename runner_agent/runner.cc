#include "runner_agent/runner.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "runner_agent/failure.h"
#include "runner_agent/turn.h"
#include "runner_agent/unchecked.h"

namespace hone {
namespace {

constexpr size_t kMostWorkbenches = 8;

// No trial starts later in a turn than this. Each hand-over waits for the builds in hand, and
// results wait for the hand-over, since sending them would wake the coordinator.
constexpr absl::Duration kTurnLength = absl::Milliseconds(500);

std::string KeyOf(const Batch& batch) {
  std::string key =
      absl::StrCat(WorkloadKey(batch.workload), " ", TargetText(batch.target), " ", batch.seed);
  // Messages name the tensors.
  for (const Tensor& tensor : batch.workload.tensors) absl::StrAppend(&key, " ", tensor.name);
  return key;
}

}  // namespace

int64_t ArgumentBytes(const Workload& workload) {
  int64_t bytes = 0;
  for (const Tensor& tensor : workload.tensors) {
    if (tensor.role != Role::kIntermediate) bytes += tensor.bytes();
  }
  return bytes;
}

struct Runner::Progress {
  std::span<const Entrant> left;
  Entrant incumbent;
  absl::Time deadline;
  std::vector<TrialResult> unsent;

  // Makes a result of a kernel's failure. Returns any other error.
  absl::Status Blame(const Entrant& entrant, const absl::Status& status) {
    if (!FailureOf(status)) return status;
    unsent.push_back({.id = entrant.id, .timing = status});
    return absl::OkStatus();
  }
};

Runner::Runner(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)), janitor_([this] {
        while (!ended_.WaitForNotificationWithTimeout(absl::Seconds(30))) {
          const std::scoped_lock lock(mutex_);
          if (std::exchange(used_lately_, false)) continue;
          kept_.clear();
          limits_.clear();
        }
      }) {}

Runner::~Runner() {
  ended_.Notify();
  janitor_.join();
}

absl::StatusOr<Workbench*> Runner::WorkbenchFor(const Batch& batch) {
  std::string key = KeyOf(batch);
  if (const auto found = std::ranges::find(kept_, key, &Kept::key); found != kept_.end()) {
    kept_.splice(kept_.begin(), kept_, found);
    return kept_.front().workbench.get();
  }
  const int64_t needed = Workbench::BytesFor(batch.workload, *batch.baseline.kernel);
  // Half is left, for candidates that need more than the baseline and for everybody else.
  while (!kept_.empty() &&
         (kept_.size() >= kMostWorkbenches || 2 * needed > backend_->AvailableBytes())) {
    kept_.pop_back();
  }
  if (const int64_t available = backend_->AvailableBytes(); needed > available) {
    return absl::InvalidArgumentError(TooLargeText("measuring this workload", needed, available) +
                                      "; use smaller sizes, or free some memory");
  }
  const Turn turn(CoreLock::ForWork(backend_->cores(), patience_));
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Workbench> workbench,
                        Workbench::Create(*backend_, batch.workload, batch.target, batch.seed));
  kept_.push_front({std::move(key), std::move(workbench)});
  return kept_.front().workbench.get();
}

const DeviceLimits& Runner::LimitsFor(const Batch& batch) {
  const uint64_t bytes = std::bit_floor<uint64_t>(ArgumentBytes(batch.workload));
  const auto [entry, is_new] = limits_.try_emplace({TargetText(batch.target), bytes});
  if (is_new) entry->second = backend_->Limits(batch.target, static_cast<int64_t>(bytes));
  return entry->second;
}

absl::Status Runner::TakeTurn(const Batch& batch, Workbench& workbench, Progress& progress) {
  const Turn turn = Turn::ToTime(*backend_, patience_);
  const absl::Cleanup rest = [&] { workbench.Rest(); };
  // Whoever was frozen a moment ago probably still is.
  patience_ = turn.Disturbed() ? absl::Seconds(1) : CoreLock::kPatience;

  absl::Status baseline = workbench.SetBaseline(batch.baseline.kernel);
  if (baseline.ok()) {
    const absl::Status status = workbench.SetIncumbent(progress.incumbent.kernel, batch.options);
    HONE_RETURN_IF_ERROR(progress.Blame(progress.incumbent, status));
    if (!status.ok()) progress.incumbent = {};
  }
  while (baseline.ok() && !progress.left.empty()) {
    if (batch.options.cancelled()) return absl::CancelledError();
    const Entrant& candidate = progress.left.front();
    progress.left = progress.left.subspan(1);
    absl::StatusOr<Timing> timing =
        workbench.Try(candidate.kernel, candidate.purpose, batch.options, retiming_budget_);
    if (timing.ok()) {
      timing->disturbed |= turn.Disturbed();
      progress.unsent.push_back({.id = candidate.id,
                                 .timing = timing,
                                 .reference_id = timing->ratio > 0 ? progress.incumbent.id : ""});
      if (timing->wins) progress.incumbent = candidate;
      if (timing->wins || candidate.purpose == Purpose::kMeasure) {
        workbench.Rest();
        progress.unsent.back().limits = LimitsFor(batch);
      }
    }
    HONE_RETURN_IF_ERROR(progress.Blame(candidate, timing.status()));
    baseline = workbench.BaselineStatus();
    if (absl::Now() > progress.deadline) progress.left = {};
    if (turn.Age() > kTurnLength) break;
  }
  if (!baseline.ok()) progress.left = {};
  return progress.Blame(batch.baseline, baseline);
}

absl::StatusOr<TrialResult> Runner::RunUnchecked(const Batch& batch) {
  kept_.clear();
  const Turn turn = Turn::ToTime(*backend_, patience_);
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<Sandbox> sandbox, OpenUnchecked(*backend_, batch));
  TrialResult result = {.id = batch.candidates.front().id,
                        .timing = TimeUnchecked(*sandbox, batch, retiming_budget_)};
  if (!FailureOf(result.timing.status())) HONE_RETURN_IF_ERROR(result.timing.status());
  if (result.timing.ok()) result.timing->disturbed |= turn.Disturbed();
  sandbox->Rest();
  result.limits = LimitsFor(batch);
  return result;
}

absl::Status Runner::Run(const Batch& batch, const Report& report) {
  const std::scoped_lock lock(mutex_);
  used_lately_ = true;
  if (batch.unchecked) {
    const absl::StatusOr<TrialResult> result = RunUnchecked(batch);
    if (result.ok()) report(*result);
    return absl::IsCancelled(result.status()) ? absl::OkStatus() : result.status();
  }
  Progress progress = {.left = batch.candidates,
                       .incumbent = batch.incumbent,
                       .deadline = absl::Now() + batch.time_limit};
  HONE_ASSIGN_OR_RETURN(Workbench* const workbench, WorkbenchFor(batch));
  absl::Status status;
  while (status.ok() && !progress.left.empty()) {
    status = TakeTurn(batch, *workbench, progress);
    for (const TrialResult& result : std::exchange(progress.unsent, {})) report(result);
  }
  return absl::IsCancelled(status) ? absl::OkStatus() : status;
}

}  // namespace hone
