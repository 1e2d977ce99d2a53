#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runner_agent/backend.h"

namespace hone {

struct NamedBackend {
  std::string name;  // Empty for the host's.
  std::unique_ptr<Backend> backend;
};

// Joins the coordinator at `server` as one runner for each device, and does their batches until
// told to stop. Returns the exit status.
int ServeBatches(const std::string& server, std::vector<NamedBackend> devices);

}  // namespace hone
