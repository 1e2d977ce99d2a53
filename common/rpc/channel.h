#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/support/status.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace hone {

// Both ends of a connection keep to these.
inline constexpr int kMaxMessageBytes = 320 << 20;
inline constexpr int kKeepaliveMs = 3'000;

// A server calls this before it starts. Connect calls it by itself.
void SetUpGrpc();

// The help text of a client's or worker's --insecure flag, and what the flag does: from now on,
// Connect accepts a coordinator of any user. $HONE_INSECURE=1 does the same.
inline constexpr const char* kInsecureHelp =
    "Trust another user's coordinator on this machine, with no TLS ($HONE_INSECURE=1)";
void TrustOtherUsers();

// Returns the addresses in "HOST:PORT,HOST:PORT". "unix:PATH" is one address, whatever its path
// holds. InvalidArgument if one is malformed.
absl::StatusOr<std::vector<std::string>> SplitAddresses(std::string_view server);

// Returns a channel to the coordinator that leads, of those in `server`. Unavailable, naming each
// address, if none answers. Once the channel has broken, call this again for a new one.
//
// With $HONE_TLS_CA, a certificate's file, the channel uses TLS, and every call carries $HONE_TOKEN
// or the contents of $HONE_TOKEN_FILE. InvalidArgument if those cannot be read. Without TLS, a
// coordinator on loopback or on a Unix socket must be this user's, or it is PermissionDenied.
absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(std::string_view server,
                                                       absl::Duration timeout = absl::Seconds(3));

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace hone
