#include "common/host/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <span>

#include "absl/time/clock.h"
#include "common/base/status.h"

namespace hone {
namespace {

// A longer message can only come from a peer whose memory is corrupt.
constexpr uint64_t kMaxMessageBytes = uint64_t{1} << 31;

// Sends (POLLOUT) or receives (POLLIN) all of `bytes`.
absl::Status Transfer(int socket, int16_t event, std::span<char> bytes, absl::Time deadline) {
  while (!bytes.empty()) {
    const ssize_t done =
        event == POLLIN ? recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT)
                        : send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (done > 0) {
      bytes = bytes.subspan(done);
      continue;
    }
    if (done == 0 || (errno != EAGAIN && errno != EINTR)) {
      return absl::UnavailableError("the other process has gone");
    }
    const absl::Duration left = deadline - absl::Now();
    if (left <= absl::ZeroDuration()) {
      return absl::DeadlineExceededError("the other process did not answer in time");
    }
    pollfd ready = {.fd = socket, .events = event};
    const timespec timeout = absl::ToTimespec(std::min(left, absl::Hours(1)));
    ppoll(&ready, 1, &timeout, nullptr);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Channel::Send(std::string_view message, absl::Time deadline) {
  const uint64_t length = message.size();
  std::string frame(reinterpret_cast<const char*>(&length), sizeof(length));
  frame += message;
  return Transfer(socket_.get(), POLLOUT, frame, deadline);
}

absl::StatusOr<std::string> Channel::Receive(absl::Time deadline) {
  uint64_t length = 0;
  HONE_RETURN_IF_ERROR(Transfer(socket_.get(), POLLIN,
                                {reinterpret_cast<char*>(&length), sizeof(length)}, deadline));
  if (length > kMaxMessageBytes) return absl::UnavailableError("the other process sent garbage");
  std::string message(length, '\0');
  HONE_RETURN_IF_ERROR(Transfer(socket_.get(), POLLIN, message, deadline));
  return message;
}

}  // namespace hone
