#pragma once

#include <memory>
#include <string>

#include "runner_agent/backend.h"

namespace hone {

// Serves a coordinator's batches on `backend` until told to stop. Returns the exit status.
int ServeBatches(std::string server, const std::string& name, std::unique_ptr<Backend> backend);

}  // namespace hone
