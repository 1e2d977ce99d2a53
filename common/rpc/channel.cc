#include "common/rpc/channel.h"

#include <fcntl.h>
#include <grpc/grpc.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/rpc/local_socket.h"
#include "common/rpc/secret_file.h"
#include "hone/v1/tuning.grpc.pb.h"

namespace hone {
namespace {

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::StatusOr<std::string> ReadToken() {
  const std::string file = Environment("HONE_TOKEN_FILE");
  std::string token = Environment("HONE_TOKEN");
  if (!file.empty()) {
    HONE_ASSIGN_OR_RETURN(token, ReadSecretFile(file));
  }
  absl::StripAsciiWhitespace(&token);
  if (std::ranges::all_of(token, absl::ascii_isprint)) return token;
  return absl::InvalidArgumentError(absl::StrCat("a token is one line of ASCII, and ",
                                                 file.empty() ? "HONE_TOKEN" : "'" + file + "'",
                                                 " holds something else"));
}

// Returns null if there is to be no TLS.
absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> TlsCredentials() {
  HONE_ASSIGN_OR_RETURN(const std::string token, ReadToken());
  const std::string authority = Environment("HONE_TLS_CA");
  if (authority.empty()) {
    if (token.empty()) return nullptr;
    return absl::InvalidArgumentError(
        "a token is only sent over TLS; set HONE_TLS_CA to the cluster's certificate");
  }
  grpc::SslCredentialsOptions options;
  HONE_ASSIGN_OR_RETURN(options.pem_root_certs, ReadSecretFile(authority));
  if (token.empty()) return grpc::SslCredentials(options);
  return grpc::CompositeChannelCredentials(grpc::SslCredentials(options),
                                           grpc::AccessTokenCredentials(token));
}

grpc::ChannelArguments ArgumentsFor(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A new channel must not inherit the back-off of an earlier one.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2'000);
  if (UnixSocketPath(address)) {
    // The kernel reports the peer's death, so a pause is no reason to hang up.
    arguments.SetSslTargetNameOverride("localhost");
    return arguments;
  }
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return arguments;
}

// A trivial call that finds out whether a coordinator leads. A standby answers Unavailable. Any
// other answer, even a refusal, comes from a leader.
struct Probe {
  void Start(grpc::CompletionQueue& queue, absl::Time deadline) {
    context.set_deadline(absl::ToChronoTime(deadline));
    reader = v1::Tuning::NewStub(channel)->AsyncGetJob(&context, {}, &queue);
    reader->Finish(&job, &status, this);
  }

  bool timed_out() const { return status.error_code() == grpc::DEADLINE_EXCEEDED; }
  bool found_leader() const { return !timed_out() && status.error_code() != grpc::UNAVAILABLE; }

  std::string address;
  std::shared_ptr<grpc::Channel> channel;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncResponseReader<v1::Job>> reader;
  v1::Job job;
  grpc::Status status;
};

// Returns the leader's probe, or null. All are sent at once, so that a frozen coordinator delays
// nobody's way to its successor.
const Probe* FindLeader(std::deque<Probe>& probes, absl::Duration timeout) {
  grpc::CompletionQueue queue;
  for (Probe& probe : probes) probe.Start(queue, absl::Now() + timeout);
  const Probe* leader = nullptr;
  for (size_t left = probes.size(); left > 0; --left) {
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    const Probe& answered = *static_cast<Probe*>(tag);
    if (leader != nullptr || !answered.found_leader()) continue;
    leader = &answered;
    for (Probe& probe : probes) probe.context.TryCancel();
  }
  return leader;
}

// Returns a channel with no TLS to the leader. gRPC would dial the probe's channel again whenever
// it broke, and so reach whoever had taken the address. So a coordinator on this machine gets a new
// channel, which has only the one connection whose other end was checked.
absl::StatusOr<std::shared_ptr<grpc::Channel>> CheckedChannel(const Probe& leader,
                                                              absl::Duration timeout) {
  const std::string& address = leader.address;
  const absl::StatusOr<std::optional<Descriptor>> socket = ConnectToOwnUser(address, timeout);
  if (!socket.ok()) {
    const std::string message =
        absl::StrCat("cannot use the coordinator at ", address, ": ", socket.status().message());
    return absl::Status(socket.status().code(), message);
  }
  if (!*socket) return leader.channel;
  const int copy = fcntl((*socket)->get(), F_DUPFD_CLOEXEC, 0);  // The channel closes it.
  if (copy < 0) return absl::ErrnoToStatus(errno, "cannot copy a socket");
  return grpc::CreateCustomInsecureChannelFromFd(address, copy, ArgumentsFor(address));
}

}  // namespace

void SetUpGrpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Debian's Abseil looks for deadlocks by default, under one lock for all of gRPC's mutexes.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    // This reference is never released. Otherwise the last channel to go would shut gRPC down,
    // which waits out a poll of up to 10 s if any write has ever filled its socket.
    grpc_init();
  });
}

void TrustOtherUsers() { setenv("HONE_INSECURE", "1", /*replace=*/1); }

absl::StatusOr<std::vector<std::string>> SplitAddresses(std::string_view server) {
  if (server.starts_with("unix:")) return std::vector<std::string>{std::string(server)};
  std::vector<std::string> addresses = absl::StrSplit(std::string(server), ',');
  for (std::string& address : addresses) {
    absl::StripAsciiWhitespace(&address);
    const size_t colon = address.rfind(':');
    uint32_t port = 0;
    if (colon == 0 || colon == std::string::npos || address.find('/') != std::string::npos ||
        !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > UINT16_MAX) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", address, "' is not an address; write HOST:PORT or unix:PATH"));
    }
  }
  return addresses;
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(std::string_view server,
                                                       absl::Duration timeout) {
  HONE_ASSIGN_OR_RETURN(const std::vector<std::string> addresses, SplitAddresses(server));
  SetUpGrpc();
  HONE_ASSIGN_OR_RETURN(const std::shared_ptr<grpc::ChannelCredentials> tls, TlsCredentials());
  std::deque<Probe> probes;
  for (const std::string& address : addresses) {
    Probe& probe = probes.emplace_back();
    probe.address = address;
    probe.channel = grpc::CreateCustomChannel(
        UnixSocketPath(address) ? address : "dns:///" + address,
        tls != nullptr ? tls : grpc::InsecureChannelCredentials(), ArgumentsFor(address));
  }
  if (const Probe* leader = FindLeader(probes, timeout)) {
    if (tls != nullptr || Environment("HONE_INSECURE") == "1") return leader->channel;
    return CheckedChannel(*leader, timeout);
  }
  std::vector<std::string> failures;
  for (const Probe& probe : probes) {
    const std::string why = probe.timed_out() ? "no answer in " + absl::FormatDuration(timeout)
                                              : probe.status.error_message();
    failures.push_back(absl::StrCat(probe.address, " (", why, ")"));
  }
  return absl::UnavailableError(
      absl::StrCat("cannot reach a coordinator at ", absl::StrJoin(failures, " or ")));
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

grpc::Status ToGrpc(const absl::Status& status) {
  // The message travels percent-encoded in a header, and a peer refuses more than 8 KiB of those.
  constexpr size_t kMaxBytes = 2'400;
  return {static_cast<grpc::StatusCode>(status.code()),
          Abridged(std::string(status.message()), kMaxBytes)};
}

}  // namespace hone
