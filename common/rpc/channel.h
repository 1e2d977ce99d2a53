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
inline constexpr int kMaxMessageBytes = 64 << 20;
inline constexpr int kKeepaliveMs = 3'000;

// For a server to call before it starts. Connect calls it by itself.
void SetUpGrpc();

// The addresses in "HOST:PORT,HOST:PORT". "unix:PATH" is one address, whatever its path holds.
// InvalidArgument if one is malformed.
absl::StatusOr<std::vector<std::string>> SplitAddresses(std::string_view server);

// A channel to the coordinator that leads, of those in `server`. Unavailable, naming each address,
// if none answers; one that refuses the connection is not waited for.
//
// With $HONE_TLS_CA, a certificate's file, TCP connections use TLS, and every call carries
// $HONE_TOKEN or the contents of $HONE_TOKEN_FILE. InvalidArgument if those cannot be read.
absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(std::string_view server,
                                                       absl::Duration timeout = absl::Seconds(3));

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace hone
