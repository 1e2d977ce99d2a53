#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runner_agent/device/backend.h"

namespace hone {

struct NamedBackend {
  std::string name;  // If it is empty, the host's name is used.
  std::unique_ptr<Backend> backend;
};

// Joins the coordinator at `server` as one runner for each device, and runs their batches until it
// is told to stop. Returns the exit status.
int ServeBatches(const std::string& server, std::vector<NamedBackend> devices);

}  // namespace hone
