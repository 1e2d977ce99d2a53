#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/time/clock.h"
#include "coordinator/dispatch/calibrator.h"
#include "coordinator/jobs/jobs.h"
#include "coordinator/service/catalog.h"
#include "coordinator/service/downloads.h"

namespace hone {

struct CoordinatorOptions {
  std::string database;
  Planner planner;
  Clock clock = absl::Now;
  // A host makes the coordinator private: it serves one command on this machine, joins no election,
  // and runs only the jobs that were submitted to it.
  std::optional<Target> host;
  std::optional<Target> host_gpu;
  // Each runner of a cluster is calibrated this often, and never if this is zero.
  absl::Duration calibration_period;
  StoreObserver* observer = nullptr;
};

// All that a coordinator holds in memory, from when it starts to lead until it stops.
struct Tenure {
  Tenure(Store& store, Store& lookup_store, const CoordinatorOptions& options, std::string holder);

  Store& store;
  const Clock& clock;
  Dispatcher dispatcher;
  const Machines machines;
  Jobs jobs;
  Catalog catalog;
  const Downloads downloads;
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

  // Call it every Dispatcher::kTick. This and Stop are for one thread only.
  void Tick();

  // Ends the tenure, and lets a standby take over at once.
  void Stop();

  // Returns Unavailable while the coordinator stands by. Any thread may call it, and must let go of
  // the tenure before the coordinator is destroyed.
  absl::StatusOr<std::shared_ptr<Tenure>> tenure() const;

  Store& store() const { return *store_; }

 private:
  Coordinator(CoordinatorOptions options, std::shared_ptr<Store> store,
              std::shared_ptr<Store> lookup_store);

  absl::Status StandBy();
  absl::Status Lead();
  void SetTenure(std::shared_ptr<Tenure> tenure);

  const CoordinatorOptions options_;
  const std::shared_ptr<Store> store_;
  // In a cluster, look-ups have connections of their own, so that they never queue behind jobs.
  const std::shared_ptr<Store> lookup_store_;
  const std::string name_;

  Leadership seen_;
  int idle_ticks_ = 0;  // This counts from the leader's last beat, whoever leads.

  mutable std::mutex mutex_;
  std::shared_ptr<Tenure> tenure_;
  std::string database_error_;  // It is empty if the last tick had none.
};

}  // namespace hone
