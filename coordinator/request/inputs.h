#pragma once

#include <memory>

#include "common/rpc/messages.h"
#include "hone/v1/worker.pb.h"

namespace hone {

// Returns a request's real data as runners get it, or null if there is none.
std::shared_ptr<const v1::Inputs> InputsForRunners(InputMap inputs);

}  // namespace hone
