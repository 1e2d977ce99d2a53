#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/host/descriptor.h"

namespace hone {

// Sends whole messages over a stream socket. One thread may send while another receives.
//
// Both calls return Unavailable if the other end is closed and DeadlineExceeded past the deadline.
// After an error a long message may be cut in two, and the channel is then of no further use. One
// of under a kilobyte arrives whole or not at all, so a Receive of it may be tried again.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  absl::Status Send(std::string_view message, absl::Time deadline = absl::InfiniteFuture());
  absl::StatusOr<std::string> Receive(absl::Time deadline = absl::InfiniteFuture());

 private:
  Descriptor socket_;
};

}  // namespace hone
