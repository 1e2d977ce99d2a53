#pragma once

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/schedule/schedule.h"

namespace hone {

// The refusal of a step.
template <typename... Args>
absl::Status Illegal(const Step& step, const absl::FormatSpec<Args...>& format,
                     const Args&... args) {
  return absl::InvalidArgumentError(
      absl::StrCat("line ", step.line, ": ", absl::StrFormat(format, args...)));
}

}  // namespace hone
