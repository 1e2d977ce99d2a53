#include "runner_agent/device/failure.h"

#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"

namespace hone {
namespace {

constexpr absl::string_view kPayload = "hone/kernel-failure";

}  // namespace

absl::Status KernelFailure(Failure failure, std::string_view message) {
  absl::Status status = absl::AbortedError(std::string(message));
  status.SetPayload(kPayload, absl::Cord(std::string(1, static_cast<char>(failure))));
  return status;
}

std::optional<Failure> FailureOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kPayload);
  if (!payload) return std::nullopt;
  return static_cast<Failure>((*payload)[0]);
}

absl::Status CheckCallTime(double seconds, absl::Duration limit) {
  if (absl::Seconds(seconds) <= limit) return absl::OkStatus();
  return KernelFailure(Failure::kTimeout, absl::StrFormat("a call takes %.3gs, and the limit is %s",
                                                          seconds, absl::FormatDuration(limit)));
}

}  // namespace hone
