#include "coordinator/dispatch/calibrator.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "common/schedule/schedule.h"
#include "coordinator/dispatch/batches.h"
#include "coordinator/request/resolved_workload.h"

namespace hone {
namespace {

// This is enough work for every core of a large CPU, and little enough for plain loops to check it
// quickly.
constexpr const char* kCalibrationSource = R"(
input X: f32[256, 64]
input Y: f32[64, 256]
output Z[i:256, j:256] = sum[k:64](X[i, k] * Y[k, j])
)";
constexpr double kCalibrationSeconds = 0.1;
// A runner that is unhealthy is tried again after 2 ticks, then 4, and so on up to 2 to this power.
constexpr int kMostBackoffExponent = 6;

// Calibrates the runners of one target, which all time the same kernel.
class TargetCalibration {
 public:
  TargetCalibration(Dispatcher& dispatcher, const Planner& planner, const Clock& clock,
                    Target target, int64_t period_ticks)
      : dispatcher_(dispatcher),
        planner_(planner),
        clock_(clock),
        target_(std::move(target)),
        period_ticks_(period_ticks),
        queue_(dispatcher, std::numeric_limits<int>::max()) {
    queue_.SetTarget(target_);
    spec_.set_name("calibration");
    spec_.set_source(kCalibrationSource);
  }

  void Run() {
    while (!dispatcher_.stopped()) {
      now_ = dispatcher_.ticks();
      UpdateRunners();
      Judge();
      for (auto& [id, runner] : runners_) {
        if (IsDue(runner)) Calibrate(id, runner);
      }
      Judge();
      for (const LeaseEvent& event : queue_.Wait(absl::InfiniteDuration())) Record(event);
    }
  }

 private:
  struct RunnerState {
    int cuda_version = 0;
    Health health = {.state = Health::State::kCalibrating};
    std::optional<Calibration> calibration;
    std::optional<int64_t> last_tick;  // When its last calibration began.
    int backoff_exponent = 1;
    int64_t lease_id = 0;  // It is 0 unless a calibration is under way.
    bool reported = false;

    bool healthy() const { return calibration && health.state == Health::State::kOk; }
  };
  struct Build {
    int64_t lease_id = 0;  // It is 0 unless a builder is at work.
    std::optional<v1::Kernel> kernel;
  };

  void UpdateRunners() {
    std::map<int64_t, RunnerState> present;
    for (const auto& [id, info] : dispatcher_.RunnersOf(target_)) {
      auto known = runners_.extract(id);
      if (known.empty()) {
        present[id].cuda_version = info->cuda_version();
      } else {
        present.insert(std::move(known));
      }
    }
    changed_ |= !runners_.empty();
    runners_ = std::move(present);
  }

  bool IsDue(const RunnerState& runner) const {
    const int64_t wait =
        runner.healthy() ? period_ticks_ : std::min(period_ticks_, 1L << runner.backoff_exponent);
    return runner.lease_id == 0 && (!runner.last_tick || now_ - *runner.last_tick >= wait);
  }

  void Calibrate(int64_t id, RunnerState& runner) {
    const absl::StatusOr<bool> built = Prepare();
    if (built.ok() && !*built) return;
    runner.backoff_exponent = runner.healthy() || !runner.last_tick
                                  ? 1
                                  : std::min(runner.backoff_exponent + 1, kMostBackoffExponent);
    runner.last_tick = now_;
    if (!built.ok()) {
      // That is no fault of the runner's, and every trial is checked in any case.
      SkipCalibration(runner, Health::State::kOk, built.status().message());
    } else if (std::ranges::any_of(builds_, [&](const Build& build) {
                 return !DriverLoads(runner.cuda_version, build.kernel->cuda_version());
               })) {
      SkipCalibration(runner, Health::State::kCalibrating,
                      "its driver is older than the builders' NVRTC");
    } else {
      runner.reported = false;
      runner.lease_id = queue_.SubmitTo(id, NewBatch());
    }
  }

  // Leaves a runner without a calibration, and has the kernels built anew for its next.
  void SkipCalibration(RunnerState& runner, Health::State state, absl::string_view reason) {
    if (!runner.calibration) {
      runner.health = {.state = state, .reason = absl::StrCat("not calibrated: ", reason)};
      changed_ = true;
    }
    if (!rebuild_tick_) rebuild_tick_ = now_ + 1;
  }

  // Returns whether both kernels are built, and starts the builds that are lacking.
  absl::StatusOr<bool> Prepare() {
    if (rebuild_tick_ && now_ >= *rebuild_tick_) {
      builds_ = {};
      status_ = absl::OkStatus();
      rebuild_tick_.reset();
    }
    for (int i = 0; i < builds_.size() && status_.ok(); ++i) {
      if (!builds_[i].kernel && builds_[i].lease_id == 0) status_ = StartBuild(i);
    }
    HONE_RETURN_IF_ERROR(status_);
    return builds_[0].kernel && builds_[1].kernel;
  }

  // The baseline is the plain schedule, so that the other is checked in full every time.
  absl::Status StartBuild(int index) {
    HONE_ASSIGN_OR_RETURN(const ResolvedWorkload resolved, ResolvedWorkload::Create(spec_));
    std::string schedule = ScheduleText({}, resolved.canonical);
    if (index == 1) {
      HONE_ASSIGN_OR_RETURN(schedule, planner_.PlanDefault(resolved.workload, target_));
    }
    v1::Lease lease;
    *lease.mutable_workload() = spec_;
    HONE_ASSIGN_OR_RETURN(*lease.mutable_compile()->mutable_schedule(),
                          resolved.InOwnNames(schedule, target_));
    builds_[index].lease_id = queue_.Submit(std::move(lease));
    return absl::OkStatus();
  }

  v1::Lease NewBatch() const {
    v1::Lease lease;
    *lease.mutable_workload() = spec_;
    lease.mutable_options()->set_min_seconds(kCalibrationSeconds);
    v1::BatchWork& batch = *lease.mutable_batch();
    *batch.mutable_baseline() = BatchMember(kBaselineId, *builds_[0].kernel, target_);
    *batch.add_candidates() =
        BatchMember("(calibration)", *builds_[1].kernel, target_, v1::PURPOSE_CHECK);
    return lease;
  }

  void Record(const LeaseEvent& event) {
    const v1::Report& report = event.report;
    const auto build = std::ranges::find(builds_, event.lease_id, &Build::lease_id);
    if (build != builds_.end()) return RecordBuild(*build, report);
    for (auto& [id, runner] : runners_) {
      if (runner.lease_id != event.lease_id) continue;
      if (!runner.reported && (report.has_measurement() || report.finished())) {
        runner.calibration =
            report.has_measurement()
                ? CalibrationOf(report.measurement(), clock_())
                : Calibration{.failure = absl::StrCat("no result: ", report.error().message()),
                              .time = clock_()};
        runner.reported = changed_ = true;
      }
      if (report.finished()) runner.lease_id = 0;
    }
  }

  void RecordBuild(Build& build, const v1::Report& report) {
    const auto fail = [&](const std::string& why) {
      status_ = absl::InternalError(absl::StrCat("its kernel could not be built: ", why));
    };
    if (report.has_kernel()) {
      build.kernel = report.kernel();
      lost_builds_ = 0;
    } else if (report.has_compile_failure()) {
      fail(report.compile_failure().message());
    } else if (!report.finished()) {
      return;
    } else if (++lost_builds_ >= kMaxAttempts * std::ssize(builds_)) {
      fail(report.error().message());
    }
    build.lease_id = 0;
  }

  void Judge() {
    if (!std::exchange(changed_, false)) return;
    std::map<int64_t, Calibration> peers;
    for (const auto& [id, runner] : runners_) {
      if (runner.calibration) peers.emplace(id, *runner.calibration);
    }
    std::map<int64_t, Health> verdicts = JudgePeers(peers);
    for (auto& [id, runner] : runners_) {
      runner.health = verdicts.emplace(id, runner.health).first->second;
    }
    dispatcher_.SetHealth(verdicts);
  }

  Dispatcher& dispatcher_;
  const Planner& planner_;
  const Clock& clock_;
  const Target target_;
  const int64_t period_ticks_;
  WorkQueue queue_;
  v1::WorkloadSpec spec_;
  int64_t now_ = 0;

  std::array<Build, 2> builds_;
  absl::Status status_;  // This says why the kernels could not be built.
  int lost_builds_ = 0;
  std::optional<int64_t> rebuild_tick_;

  std::map<int64_t, RunnerState> runners_;
  bool changed_ = false;  // The runners have changed since they were last judged.
};

}  // namespace

void Calibrator::Notice(const v1::WorkerInfo& worker) {
  if (!dispatcher_.options().calibrates || worker.kind() != v1::WORKER_KIND_RUNNER) return;
  const absl::StatusOr<Target> target = ParseTarget(worker.target());
  if (!target.ok()) return;
  const std::lock_guard lock(mutex_);
  std::jthread& thread = threads_[TargetText(*target)];
  if (thread.joinable()) return;
  const int64_t ticks = std::max<int64_t>(period_ / Dispatcher::kTick, 1);
  thread = std::jthread([this, target = *target, ticks] {
    TargetCalibration(dispatcher_, planner_, clock_, target, ticks).Run();
  });
}

}  // namespace hone
