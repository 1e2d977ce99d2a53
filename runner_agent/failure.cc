#include "runner_agent/failure.h"

#include <string>

#include "absl/strings/cord.h"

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

}  // namespace hone
