#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/workload/workload.h"

namespace hone {

// Returns whether a parameter's value, as a user writes it, makes the parameter a size.
bool IsSizeText(std::string_view text);

// Reads "1..512" or "1..512@24,128". If the size was `declared` with a range, "@24" keeps that.
absl::StatusOr<Size> ParseSizeText(const std::string& name, std::string_view text,
                                   const std::optional<Size>& declared = std::nullopt);

// Returns the size with its typical values in order, or InvalidArgument if its numbers do not fit.
absl::StatusOr<Size> CheckSize(Size size);

}  // namespace hone
