#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/host/descriptor.h"

namespace hone {

// The right to listen on a Unix socket. gRPC replaces whatever socket has the path, so a server
// takes this first. It is a lock on the file PATH.lock, which goes when this object does.
class SocketLock {
 public:
  // Unavailable if another process holds the lock or listens on the socket. What a dead process
  // has left is no obstacle.
  static absl::StatusOr<std::unique_ptr<SocketLock>> Take(const std::string& socket_path);
  SocketLock(const SocketLock&) = delete;
  ~SocketLock();

 private:
  SocketLock(std::string path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}

  std::string path_;
  Descriptor file_;
};

}  // namespace hone
