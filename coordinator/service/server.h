#pragma once

#include <memory>
#include <string>

#include "coordinator/service/access.h"
#include "coordinator/service/coordinator.h"

namespace hone {

// Serves hone.v1.Tuning, hone.v1.Workers, gRPC health and reflection, until it is destroyed. Stop
// the coordinator first, so that calls end by themselves.
class Server {
 public:
  // `address` is HOST:PORT, where port 0 is any free one, or unix:PATH.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const std::string& address,
                                                       const Access& access,
                                                       Coordinator& coordinator);
  virtual ~Server() = default;

  // With the port that it got.
  virtual const std::string& address() const = 0;

  // Makes the health service say whether the coordinator leads. Call it after each tick.
  virtual void UpdateHealth() = 0;
};

}  // namespace hone
