#include "common/rpc/local_socket.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"

namespace hone {
namespace {

// A socket's address. In an IPv4 and an IPv6 address, the port is at the same place.
union Endpoint {
  sockaddr_un file;
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

// A connection to the address of all zeros also goes to loopback.
bool IsLoopback(const Endpoint& endpoint) {
  const in6_addr* v6 = &endpoint.v6.sin6_addr;
  const bool is_v6 = endpoint.any.sa_family == AF_INET6;
  if (is_v6 && !IN6_IS_ADDR_V4MAPPED(v6)) {
    return IN6_IS_ADDR_LOOPBACK(v6) || IN6_IS_ADDR_UNSPECIFIED(v6);
  }
  const uint32_t v4 = ntohl(is_v6 ? v6->s6_addr32[3] : endpoint.v4.sin_addr.s_addr);
  return v4 >> 24 == IN_LOOPBACKNET || v4 == INADDR_ANY;
}

// Returns the Unix socket, or the loopback addresses, that `address` stands for.
absl::StatusOr<std::vector<Endpoint>> LocalEndpoints(const std::string& address) {
  Endpoint endpoint = {};
  if (const std::optional<std::string> path = UnixSocketPath(address)) {
    endpoint.file.sun_family = AF_UNIX;
    path->copy(endpoint.file.sun_path, sizeof(endpoint.file.sun_path) - 1);
    return std::vector{endpoint};
  }
  // gRPC writes a peer's brackets percent-encoded.
  const size_t colon = address.rfind(':');
  const std::string host = absl::StrReplaceAll(address.substr(0, colon),
                                               {{"[", ""}, {"]", ""}, {"%5B", ""}, {"%5D", ""}});
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  // To gRPC "localhost" means both loopback addresses, whatever /etc/hosts says. So does no name
  // here.
  const char* name = absl::EqualsIgnoreCase(host, "localhost") ? nullptr : host.c_str();
  const int error = getaddrinfo(name, address.c_str() + colon + 1, &hints, &found);
  if (error != 0) return absl::UnavailableError(gai_strerror(error));
  std::vector<Endpoint> endpoints;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    std::memcpy(&endpoint, entry->ai_addr, entry->ai_addrlen);
    if (IsLoopback(endpoint)) endpoints.push_back(endpoint);
  }
  freeaddrinfo(found);
  return endpoints;
}

// Returns the first of those, or else an address that no socket has.
Endpoint LocalEndpoint(const std::string& address) {
  const absl::StatusOr<std::vector<Endpoint>> all = LocalEndpoints(address);
  return all.ok() && !all->empty() ? all->front() : Endpoint{};
}

void CopyHost(const Endpoint& endpoint, void* to) {
  if (endpoint.any.sa_family == AF_INET) {
    std::memcpy(to, &endpoint.v4.sin_addr, sizeof(in_addr));
  } else {
    std::memcpy(to, &endpoint.v6.sin6_addr, sizeof(in6_addr));
  }
}

// Asks the kernel who holds the `far` end of a TCP connection. See sock_diag(7).
std::optional<uid_t> TcpPeerUser(const Endpoint& near, const Endpoint& far) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request = {};
  request.header = {.nlmsg_len = sizeof(request),
                    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                    .nlmsg_flags = NLM_F_REQUEST};
  request.body.sdiag_family = far.any.sa_family;
  request.body.sdiag_protocol = IPPROTO_TCP;
  request.body.id = {.idiag_sport = far.v4.sin_port,
                     .idiag_dport = near.v4.sin_port,
                     .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  CopyHost(far, request.body.id.idiag_src);
  CopyHost(near, request.body.id.idiag_dst);
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply = {};
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (send(kernel.get(), &request, sizeof(request), 0) < 0 ||
      recv(kernel.get(), &reply, sizeof(reply), 0) != sizeof(reply) ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  // A socket that its process has closed has no inode, and is reported as root's. If the connection
  // is gone altogether, the kernel reports whatever listens on its port.
  if (reply.body.idiag_inode == 0 || reply.body.idiag_state == TCP_LISTEN) return std::nullopt;
  return reply.body.idiag_uid;
}

std::optional<uid_t> PeerUser(int socket) {
  Endpoint near = {};
  Endpoint far = {};
  socklen_t size = sizeof(near);
  if (getsockname(socket, &near.any, &size) != 0) return std::nullopt;
  if (near.any.sa_family != AF_UNIX) {
    return getpeername(socket, &far.any, &size) == 0 ? TcpPeerUser(near, far) : std::nullopt;
  }
  ucred credentials = {};
  size = sizeof(credentials);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) return std::nullopt;
  return credentials.uid;
}

std::string UserText(std::optional<uid_t> user) {
  return user ? absl::StrCat("user ", *user) : "a user whom this system does not name";
}

absl::Status CheckCaller(std::optional<uid_t> user) {
  if (user == geteuid()) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("this coordinator serves only its own user, and the caller is ", UserText(user),
                   "; to share it, start it with --credentials, or with --insecure"));
}

// Starts to connect, and does not wait. If that fails, errno says why and the result is not valid.
Descriptor StartConnecting(const Endpoint& endpoint) {
  Descriptor fd(socket(endpoint.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const bool started = connect(fd.get(), &endpoint.any, sizeof(endpoint.file)) == 0;
  return started || errno == EINPROGRESS ? std::move(fd) : Descriptor();
}

absl::StatusOr<Descriptor> ConnectAndCheck(const Endpoint& endpoint, absl::Duration timeout) {
  Descriptor fd = StartConnecting(endpoint);
  if (!fd.valid()) return absl::UnavailableError(std::generic_category().message(errno));
  const int on = 1;
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));

  // The server's end has an owner only once it is accepted, which the server's greeting shows.
  pollfd event = {.fd = fd.get(), .events = POLLIN};
  char first = 0;
  TEMP_FAILURE_RETRY(poll(&event, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout))));
  if (recv(fd.get(), &first, 1, MSG_PEEK) != 1) return absl::UnavailableError("it does not answer");
  const std::optional<uid_t> user = PeerUser(fd.get());
  if (user == geteuid()) return fd;
  event.events = POLLRDHUP;
  if (!user && poll(&event, 1, 0) > 0) return absl::UnavailableError("it hung up");
  return absl::PermissionDeniedError(absl::StrCat(
      "it belongs to ", UserText(user), ", who could run code as you; share a cluster ",
      "through --credentials, or give --insecure to trust that user"));
}

}  // namespace

std::optional<std::string> UnixSocketPath(const std::string& address) {
  constexpr std::string_view kScheme = "unix:";
  if (!address.starts_with(kScheme)) return std::nullopt;
  return address.substr(kScheme.size());
}

bool IsSocketInUse(const std::string& path) {
  return StartConnecting(LocalEndpoint("unix:" + path)).valid() || errno == EAGAIN ||
         errno == EACCES;
}

absl::StatusOr<std::optional<Descriptor>> ConnectToOwnUser(const std::string& address,
                                                           absl::Duration timeout) {
  HONE_ASSIGN_OR_RETURN(const std::vector<Endpoint> endpoints, LocalEndpoints(address));
  if (endpoints.empty()) return std::nullopt;
  absl::Status failure;
  for (const Endpoint& endpoint : endpoints) {
    absl::StatusOr<Descriptor> socket = ConnectAndCheck(endpoint, timeout);
    if (socket.ok()) return *std::move(socket);
    if (!absl::IsPermissionDenied(failure)) failure = socket.status();
  }
  return failure;
}

absl::Status CheckCallerIsOwnUser(int socket) { return CheckCaller(PeerUser(socket)); }

absl::Status CheckCallerIsOwnUser(const std::string& peer, const std::string& host, int port) {
  if (UnixSocketPath(host)) return absl::OkStatus();
  const std::string own_host = peer.starts_with("ipv6:") ? "[::1]"
                               : host == "localhost"     ? "127.0.0.1"
                                                         : host;
  return CheckCaller(TcpPeerUser(LocalEndpoint(absl::StrCat(own_host, ":", port)),
                                 LocalEndpoint(peer.substr(peer.find(':') + 1))));
}

}  // namespace hone
