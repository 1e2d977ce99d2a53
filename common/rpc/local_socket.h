#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/host/descriptor.h"

// Connections within one machine. With no TLS and no tokens, the kernel says which user is at the
// other end, and each end accepts only its own user.

namespace hone {

// Returns the path in "unix:PATH", or nothing for any other address.
std::optional<std::string> UnixSocketPath(const std::string& address);

// Returns whether a process listens on the Unix socket at `path`, or may do so for another user.
bool IsSocketInUse(const std::string& path);

// Connects to the gRPC server at `address`, which is HOST:PORT or unix:PATH, and returns a socket
// that does not block. Returns nothing if HOST does not stand for loopback. PermissionDenied if the
// server is another user's, and Unavailable if it does not answer in time.
absl::StatusOr<std::optional<Descriptor>> ConnectToOwnUser(const std::string& address,
                                                           absl::Duration timeout);

// Returns PermissionDenied unless this process's user holds the other end of `socket`.
absl::Status CheckCallerIsOwnUser(int socket);

// Does the same for a gRPC server, which sees no socket but only ServerContext::peer(). The server
// listens on `host`, as its address spells that, and `port`. If `host` is "unix:PATH" every caller
// passes, since the mode of the socket's file has kept other users out.
absl::Status CheckCallerIsOwnUser(const std::string& peer, const std::string& host, int port);

}  // namespace hone
