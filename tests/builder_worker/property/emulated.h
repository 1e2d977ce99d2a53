#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "tests/builder_worker/property/check.h"

namespace hone {

// The kernels of cases for emulated GPUs. The host compiles them as one file, which is quicker than
// apart. Each key of `faults` is first replaced in their source.
absl::StatusOr<std::vector<LoadedKernel>> Emulate(
    std::span<const Case> tests, const std::map<std::string, std::string>& faults = {});

}  // namespace hone
