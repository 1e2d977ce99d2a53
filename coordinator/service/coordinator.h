#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/time/clock.h"
#include "coordinator/dispatch/calibrator.h"
#include "coordinator/jobs/jobs.h"
#include "coordinator/request/environment.h"

namespace hone {

struct CoordinatorOptions {
  std::string database;
  Planner planner;
  Clock clock = absl::Now;
  // Makes it private: it serves one command on this machine, joins no election, and runs only the
  // jobs that were submitted to it.
  std::optional<Target> host;
  std::optional<Target> host_gpu;
  // How often each runner of a cluster is calibrated. With zero, none ever is.
  absl::Duration calibration_period;
  StoreObserver* observer = nullptr;
};

// All that a coordinator holds in memory, from when it starts to lead until it stops.
struct Tenure {
  Tenure(Store& store, const CoordinatorOptions& options, std::string holder)
      : dispatcher(
            {.is_private = options.host.has_value(),
             .calibrates = !options.host && options.calibration_period > absl::ZeroDuration()}),
        env{.store = store,
            .dispatcher = dispatcher,
            .claims = claims,
            .planner = options.planner,
            .clock = options.clock,
            .host = options.host,
            .host_gpu = options.host_gpu},
        jobs(env, std::move(holder)),
        calibrator(env, options.calibration_period) {}

  Dispatcher dispatcher;
  Claims claims;
  const Environment env;
  Jobs jobs;
  Calibrator calibrator;
};

// Leads a database's cluster when no other coordinator does, and stands by otherwise.
class Coordinator {
 public:
  // A leader whose beat has stood still this long is replaced, and one that has been without its
  // database this long lets its workers go.
  static constexpr int kTakeoverTicks = 5;

  // Opens the database, and leads at once if it may.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Create(CoordinatorOptions options);
  ~Coordinator() { Stop(); }

  // Call it every Dispatcher::kTick. This and Stop are for one thread.
  void Tick();

  // Ends the tenure, and lets a standby take over at once.
  void Stop();

  // Unavailable while it stands by. For any thread; let go of it before the coordinator goes.
  absl::StatusOr<std::shared_ptr<Tenure>> tenure() const;

 private:
  Coordinator(CoordinatorOptions options, std::unique_ptr<Store> store);

  absl::Status StandBy();
  absl::Status Lead();
  void SetTenure(std::shared_ptr<Tenure> tenure);

  const CoordinatorOptions options_;
  const std::unique_ptr<Store> store_;
  const std::string name_;

  Leadership seen_;
  int idle_ticks_ = 0;  // Since the leader's last beat, whoever leads.

  mutable std::mutex mutex_;
  std::shared_ptr<Tenure> tenure_;
};

}  // namespace hone
