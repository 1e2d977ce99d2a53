#pragma once

#include <gmock/gmock.h>

#include <string>
#include <utility>

#include "common/base/check.h"
#include "common/base/status.h"

namespace hone {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(IsOk, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

MATCHER_P2(StatusIs, code, message, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).code() == code &&
         testing::Matches(message)(std::string(StatusOf(arg).message()));
}

// The value of a step that the test takes for granted.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) CheckFailed(__FILE__, __LINE__, result.status().ToString());
  return *std::move(result);
}

}  // namespace hone
