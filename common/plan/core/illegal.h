#pragma once

#include <algorithm>
#include <span>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/schedule/schedule.h"

namespace hone {

// Returns the first step with one of these verbs, for a refusal to name. If there is none, the
// result is a stand-in on line 0.
inline Step FirstStep(std::span<const Step> steps, std::initializer_list<Verb> verbs) {
  const auto found = std::ranges::find_first_of(steps, verbs, {}, &Step::verb);
  return found == steps.end() ? Step{.verb = *verbs.begin()} : *found;
}

// Returns the error that refuses a step. It starts with the step's line.
template <typename... Args>
absl::Status Illegal(const Step& step, const absl::FormatSpec<Args...>& format,
                     const Args&... args) {
  return absl::InvalidArgumentError(
      absl::StrCat("line ", step.line, ": ", absl::StrFormat(format, args...)));
}

}  // namespace hone
