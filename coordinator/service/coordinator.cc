#include "coordinator/service/coordinator.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "coordinator/jobs/holder.h"

namespace hone {

Tenure::Tenure(Store& store, Store& lookup_store, const CoordinatorOptions& options,
               std::string holder)
    : store(store),
      clock(options.clock),
      dispatcher(
          {.is_private = options.host.has_value(),
           .calibrates = !options.host && options.calibration_period > absl::ZeroDuration()}),
      machines{.host = options.host,
               .host_gpu = options.host_gpu,
               .runner_targets = std::bind_front(&Dispatcher::RunnerTargets, &dispatcher)},
      jobs({store, dispatcher, options.planner, machines, clock}, std::move(holder)),
      catalog(lookup_store, options.planner, machines),
      downloads{store, dispatcher, options.planner, machines},
      calibrator(dispatcher, options.planner, clock, options.calibration_period) {}

Coordinator::Coordinator(CoordinatorOptions options, std::shared_ptr<Store> store,
                         std::shared_ptr<Store> lookup_store)
    : options_(std::move(options)),
      store_(std::move(store)),
      lookup_store_(std::move(lookup_store)),
      name_(NewHolder()) {}

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Create(CoordinatorOptions options) {
  HONE_ASSIGN_OR_RETURN(const std::shared_ptr<Store> store,
                        Store::Open(options.database, options.observer));
  std::shared_ptr<Store> lookup_store = store;
  if (!options.host) {
    HONE_ASSIGN_OR_RETURN(lookup_store, Store::Open(options.database));
  }
  std::unique_ptr<Coordinator> self(new Coordinator(std::move(options), store, lookup_store));
  if (self->options_.host) {
    self->SetTenure(std::make_shared<Tenure>(*store, *lookup_store, self->options_, self->name_));
    return self;
  }
  HONE_RETURN_IF_ERROR(self->StandBy());
  if (self->tenure_ == nullptr)
    Log(Severity::kInfo, "standing by", {{"leader", self->seen_.holder}});
  return self;
}

void Coordinator::Tick() {
  const absl::Status status = tenure_ == nullptr ? StandBy() : Lead();
  if (!status.ok()) Log(Severity::kWarning, "database error", {{"reason", status.message()}});
  const std::lock_guard lock(mutex_);
  database_error_ = std::string(status.message());
}

void Coordinator::Stop() {
  if (tenure_ == nullptr) return;
  SetTenure(nullptr);
  // Failing that, a standby takes over a little later.
  if (!options_.host) store_->Resign().IgnoreError();
}

absl::StatusOr<std::shared_ptr<Tenure>> Coordinator::tenure() const {
  const std::lock_guard lock(mutex_);
  if (tenure_ != nullptr) return tenure_;
  return absl::UnavailableError(absl::StrCat("this coordinator is standing by",
                                             database_error_.empty() ? "" : ": ", database_error_));
}

absl::Status Coordinator::StandBy() {
  HONE_ASSIGN_OR_RETURN(const Leadership now, store_->ReadLeadership());
  idle_ticks_ = now == seen_ ? idle_ticks_ + 1 : 0;
  seen_ = now;
  const bool vacant = now.holder.empty() || now.holder == name_ || IsKnownDead(now.holder);
  if (!vacant && idle_ticks_ < kTakeoverTicks) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const bool won, store_->Lead(now, name_));
  if (!won) return absl::OkStatus();
  Log(Severity::kInfo, "leading", {{"epoch", now.epoch + 1}});
  idle_ticks_ = 0;
  SetTenure(std::make_shared<Tenure>(*store_, *lookup_store_, options_, ""));
  return tenure_->jobs.Resume();
}

absl::Status Coordinator::Lead() {
  tenure_->dispatcher.Tick();
  const absl::Time start = absl::Now();
  absl::Status beat = options_.host ? absl::OkStatus() : store_->Beat();
  // A beat that waits in vain for the database takes the time of several ticks.
  const int ticks = std::max(1, static_cast<int>((absl::Now() - start) / Dispatcher::kTick));
  idle_ticks_ = beat.ok() ? 0 : idle_ticks_ + ticks;
  if (beat.ok()) return tenure_->jobs.Tick();
  if (!absl::IsAborted(beat) && idle_ticks_ < kTakeoverTicks) return beat;
  Log(Severity::kWarning, "standing by", {{"reason", beat.message()}});
  idle_ticks_ = 0;
  SetTenure(nullptr);
  return absl::IsAborted(beat) ? absl::OkStatus() : beat;
}

void Coordinator::SetTenure(std::shared_ptr<Tenure> tenure) {
  {
    const std::lock_guard lock(mutex_);
    tenure_.swap(tenure);
  }
  if (tenure == nullptr) return;
  tenure->jobs.Stop();
  tenure->dispatcher.Stop();
}

}  // namespace hone
