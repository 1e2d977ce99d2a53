#include "common/rpc/channel.h"

#include <grpcpp/completion_queue.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <cstdlib>
#include <deque>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/rpc/secret_file.h"
#include "hone/v1/tuning.grpc.pb.h"

namespace hone {
namespace {

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> TcpCredentials() {
  std::string token = Environment("HONE_TOKEN");
  if (const std::string file = Environment("HONE_TOKEN_FILE"); !file.empty()) {
    HONE_ASSIGN_OR_RETURN(token, ReadSecretFile(file));
  }
  const std::string authority = Environment("HONE_TLS_CA");
  if (authority.empty()) {
    if (token.empty()) return grpc::InsecureChannelCredentials();
    return absl::InvalidArgumentError(
        "a token is only sent over TLS; set HONE_TLS_CA to the cluster's certificate");
  }
  grpc::SslCredentialsOptions options;
  HONE_ASSIGN_OR_RETURN(options.pem_root_certs, ReadSecretFile(authority));
  if (token.empty()) return grpc::SslCredentials(options);
  return grpc::CompositeChannelCredentials(grpc::SslCredentials(options),
                                           grpc::AccessTokenCredentials(token));
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> MakeChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // No back-off left by earlier channels.
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2'000);
  // On a Unix socket the kernel reports a peer's death, and a pause is no reason to hang up.
  if (address.starts_with("unix:")) {
    return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  }
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  HONE_ASSIGN_OR_RETURN(const auto credentials, TcpCredentials());
  return grpc::CreateCustomChannel(absl::StrCat("dns:///", address), credentials, arguments);
}

// A trivial call. Any answer will do, even a refusal, but for a standby's.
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

// Asks all at once, so that a frozen coordinator delays nobody's way to its successor.
std::shared_ptr<grpc::Channel> FindLeader(std::deque<Probe>& probes, absl::Duration timeout) {
  grpc::CompletionQueue queue;
  for (Probe& probe : probes) probe.Start(queue, absl::Now() + timeout);
  std::shared_ptr<grpc::Channel> leader;
  for (size_t left = probes.size(); left > 0; --left) {
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    const Probe& answered = *static_cast<Probe*>(tag);
    if (leader != nullptr || !answered.found_leader()) continue;
    leader = answered.channel;
    for (Probe& probe : probes) probe.context.TryCancel();
  }
  return leader;
}

}  // namespace

// Debian's Abseil looks for deadlocks unless told not to, under one lock for all of gRPC's mutexes.
void SetUpGrpc() { absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore); }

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
  std::deque<Probe> probes;
  for (const std::string& address : addresses) {
    Probe& probe = probes.emplace_back();
    probe.address = address;
    HONE_ASSIGN_OR_RETURN(probe.channel, MakeChannel(address));
  }
  if (std::shared_ptr<grpc::Channel> leader = FindLeader(probes, timeout)) return leader;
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
