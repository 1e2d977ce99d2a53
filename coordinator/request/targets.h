#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/target/target.h"
#include "hone/v1/tuning.pb.h"

namespace hone {

const char* DeviceText(Device device);

// Whether a runner's timings count for `target`.
bool CanTime(const Target& runner, const Target& target);

// The target that a request means. "cpu" and "cpu:znver3" mean the only one of `known` that is so:
// nothing if none is, and InvalidArgument with the choices if several are.
absl::StatusOr<std::optional<Target>> ResolveTarget(const std::string& text,
                                                    const v1::TargetOptions& options,
                                                    std::span<const Target> known);

// The target that `text` alone gives, which must name a model.
absl::StatusOr<Target> ParseTarget(const std::string& text, const v1::TargetOptions& options);

// Those of `others` that have `target`'s device, nearest first.
std::vector<Target> NearTargets(const Target& target, std::vector<Target> others);

}  // namespace hone
