#pragma once

#include <memory>
#include <string>

#include "coordinator/service/coordinator.h"
#include "coordinator/store/observer.h"

namespace hone {

// What Prometheus scrapes: counts of what the store was given since this process started, and the
// state of the coordinator and of the process. Calls may overlap.
class Metrics : public StoreObserver {
 public:
  static std::unique_ptr<Metrics> Create();

  // In Prometheus's text format. It reads no database, so it answers while that is away.
  virtual std::string Text(const Coordinator& coordinator) const = 0;
};

}  // namespace hone
