#include "coordinator/service/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <optional>

#include "absl/strings/str_cat.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/rpc/channel.h"
#include "common/rpc/local_socket.h"
#include "common/rpc/messages.h"
#include "coordinator/service/importer.h"
#include "coordinator/service/views/views.h"
#include "coordinator/service/worker_calls.h"
#include "hone/v1/tuning.grpc.pb.h"

namespace hone {
namespace {

using Context = grpc::ServerContext;

// Every call passes through the gate, which checks its token and finds the tenure. The work of a
// call is interrupted when its caller goes or the coordinator stops.
class Gate {
 public:
  Gate(Access access, Coordinator& coordinator, std::string host, const int& port)
      : access_(std::move(access)),
        coordinator_(coordinator),
        host_(std::move(host)),
        port_(port) {}

  absl::StatusOr<std::string> Identify(const Context& context, AccessRole role) const {
    const auto& headers = context.client_metadata();
    const auto found = headers.find("authorization");
    return access_.Check(
        found == headers.end() ? "" : std::string(found->second.begin(), found->second.end()),
        role);
  }

  absl::StatusOr<std::shared_ptr<Tenure>> Admit(const Context& context, AccessRole role) const {
    // A standby says so to everyone, since that is how callers find the leader.
    HONE_ASSIGN_OR_RETURN(std::shared_ptr<Tenure> tenure, coordinator_.tenure());
    if (access_.own_user_only()) {
      HONE_RETURN_IF_ERROR(CheckCallerIsOwnUser(context.peer(), host_, port_));
    }
    HONE_RETURN_IF_ERROR(Identify(context, role).status());
    return tenure;
  }

  grpc::Status Pass(const Context& context, AccessRole role,
                    absl::FunctionRef<absl::Status(Tenure&)> body) const {
    const absl::StatusOr<std::shared_ptr<Tenure>> tenure = Admit(context, role);
    if (!tenure.ok()) return ToGrpc(tenure.status());
    const auto poll = [&] {
      if ((*tenure)->dispatcher.stopped())
        return absl::UnavailableError("the coordinator is stopping");
      return context.IsCancelled() ? absl::CancelledError("the caller has gone") : absl::OkStatus();
    };
    const InterruptionScope scope(poll, InterruptionScope::kCostlyPollInterval);
    const absl::Status status = body(**tenure);
    return ToGrpc(absl::IsAborted(status) ? absl::UnavailableError(status.message()) : status);
  }

  template <typename Response, typename Body>
  grpc::Status Answer(const Context& context, AccessRole role, Response& response,
                      Body body) const {
    return Pass(context, role, [&](Tenure& tenure) -> absl::Status {
      HONE_ASSIGN_OR_RETURN(response, body(tenure));
      return absl::OkStatus();
    });
  }

 private:
  const Access access_;
  Coordinator& coordinator_;
  const std::string host_;
  const int& port_;  // gRPC sets it before it serves the first call.
};

template <typename Message>
Caller<Message> CallerOf(Context* context, grpc::ServerWriter<Message>* writer) {
  return {.send = [writer](const Message& message) { writer->Write(message); },
          .gone = [context] { return context->IsCancelled(); }};
}

AccessRole RoleFor(const v1::WorkloadSpec& workload, AccessRole otherwise) {
  return IsUserKernel(workload) ? AccessRole::kAuthor : otherwise;
}

class TuningService : public v1::Tuning::Service {
 public:
  explicit TuningService(const Gate& gate) : gate_(gate) {}

  grpc::Status SubmitJob(Context* context, const v1::SubmitJobRequest* request,
                         v1::Job* job) override {
    return gate_.Answer(
        *context, RoleFor(request->workload(), kSubmitter), *job, [&](Tenure& tenure) {
          v1::SubmitJobRequest signed_request = *request;
          const std::string name = gate_.Identify(*context, kSubmitter).value_or("");
          if (!name.empty()) signed_request.set_owner(name);
          return tenure.jobs.Submit(std::move(signed_request));
        });
  }

  grpc::Status WatchJob(Context* context, const v1::WatchJobRequest* request,
                        grpc::ServerWriter<v1::Job>* writer) override {
    return gate_.Pass(*context, kReader, [&](Tenure& tenure) {
      return tenure.jobs.Watch(request->job_id(), CallerOf(context, writer));
    });
  }

  grpc::Status GetJob(Context* context, const v1::GetJobRequest* request, v1::Job* job) override {
    return gate_.Answer(*context, kReader, *job,
                        [&](Tenure& tenure) { return tenure.jobs.Get(request->job_id()); });
  }

  grpc::Status CancelJob(Context* context, const v1::CancelJobRequest* request,
                         v1::Job* job) override {
    return gate_.Answer(*context, kSubmitter, *job,
                        [&](Tenure& tenure) { return tenure.jobs.Cancel(request->job_id()); });
  }

  grpc::Status ListJobs(Context* context, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override {
    return gate_.Answer(*context, kReader, *response,
                        [&](Tenure& tenure) { return tenure.jobs.List(*request); });
  }

  grpc::Status GetBest(Context* context, const v1::GetBestRequest* request,
                       v1::GetBestResponse* response) override {
    return gate_.Answer(
        *context, RoleFor(request->workload(), kReader), *response,
        [&](Tenure& tenure) { return tenure.catalog.GetBest(*request, AsAuthor(*context).ok()); });
  }

  grpc::Status ListBests(Context* context, const v1::ListBestsRequest* request,
                         v1::ListBestsResponse* response) override {
    return gate_.Answer(*context, kReader, *response, [&](Tenure& tenure) {
      return tenure.catalog.ListBests(*request, AsAuthor(*context).ok());
    });
  }

  grpc::Status ListRecords(Context* context, const v1::ListRecordsRequest* request,
                           v1::ListRecordsResponse* response) override {
    return gate_.Answer(*context, RoleFor(request->workload(), kReader), *response,
                        [&](Tenure& tenure) {
                          return tenure.catalog.ListRecords(*request, AsAuthor(*context).ok());
                        });
  }

  grpc::Status ImportRecords(Context* context, grpc::ServerReader<v1::ImportRecordsRequest>* reader,
                             v1::ImportRecordsResponse* response) override {
    return gate_.Answer(*context, kSubmitter, *response, [&](Tenure& tenure) {
      return hone::ImportRecords(
          tenure.store, AsAuthor(*context),
          [&](v1::ImportRecordsRequest& request) { return reader->Read(&request); },
          [&] { return context->IsCancelled(); });
    });
  }

  grpc::Status BuildLibrary(Context* context, const v1::BuildLibraryRequest* request,
                            grpc::ServerWriter<v1::Download>* writer) override {
    return gate_.Pass(*context, RoleFor(request->kernel().workload(), kReader),
                      [&](Tenure& tenure) {
                        return tenure.downloads.BuildLibrary(*request, CallerOf(context, writer));
                      });
  }

  grpc::Status CheckBasis(Context* context, const v1::Basis* basis,
                          v1::CheckBasisResponse* response) override {
    return gate_.Answer(*context, kReader, *response,
                        [&](Tenure& tenure) { return tenure.downloads.CheckBasis(*basis); });
  }

  grpc::Status FetchKernel(Context* context, const v1::KernelRequest* request,
                           grpc::ServerWriter<v1::Download>* writer) override {
    return gate_.Pass(*context, RoleFor(request->workload(), kReader), [&](Tenure& tenure) {
      return tenure.downloads.FetchKernel(*request, CallerOf(context, writer));
    });
  }

  grpc::Status Show(Context* context, const v1::ShowRequest* request,
                    grpc::ServerWriter<v1::Download>* writer) override {
    return gate_.Pass(
        *context, RoleFor(request->kernel().workload(), kReader),
        [&](Tenure& tenure) { return tenure.downloads.Show(*request, CallerOf(context, writer)); });
  }

  grpc::Status RenderReport(Context* context, const v1::RenderReportRequest* request,
                            grpc::ServerWriter<v1::Download>* writer) override {
    return gate_.Pass(*context, kReader, [&](Tenure& tenure) {
      return hone::RenderReport(tenure.store, tenure.jobs, *request, CallerOf(context, writer));
    });
  }

  grpc::Status GetSpace(Context* context, const v1::GetSpaceRequest* request,
                        v1::Space* space) override {
    return gate_.Answer(*context, RoleFor(request->workload(), kReader), *space,
                        [&](Tenure& tenure) { return tenure.catalog.GetSpace(*request); });
  }

  grpc::Status ListTasks(Context* context, const v1::ListTasksRequest* request,
                         v1::ListTasksResponse* response) override {
    return gate_.Answer(*context, RoleFor(request->workload(), kReader), *response,
                        [&](Tenure& tenure) { return tenure.catalog.ListTasks(*request); });
  }

  grpc::Status ListWorkers(Context* context, const v1::ListWorkersRequest* /*request*/,
                           v1::ListWorkersResponse* response) override {
    return gate_.Pass(*context, kReader, [&](Tenure& tenure) {
      for (v1::Worker& worker : tenure.dispatcher.ListWorkers()) {
        *response->add_workers() = std::move(worker);
      }
      return absl::OkStatus();
    });
  }

  grpc::Status ListTargets(Context* context, const v1::ListTargetsRequest* /*request*/,
                           v1::ListTargetsResponse* response) override {
    return gate_.Pass(*context, kReader, [&](Tenure& tenure) -> absl::Status {
      HONE_ASSIGN_OR_RETURN(const auto targets, tenure.store.ListTargets());
      response->mutable_targets()->Add(targets.begin(), targets.end());
      return absl::OkStatus();
    });
  }

 private:
  static constexpr AccessRole kReader = AccessRole::kReader;
  static constexpr AccessRole kSubmitter = AccessRole::kSubmitter;

  absl::Status AsAuthor(const Context& context) const {
    return gate_.Identify(context, AccessRole::kAuthor).status();
  }

  const Gate& gate_;
};

class GrpcServer : public Server {
 public:
  GrpcServer(const std::string& address, const Access& access, Coordinator& coordinator)
      : coordinator_(coordinator),
        host_(UnixSocketPath(address) ? address : address.substr(0, address.rfind(':'))),
        gate_(access, coordinator, host_, port_),
        tuning_(gate_) {}

  ~GrpcServer() override {
    constexpr std::chrono::milliseconds kGrace(300);
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + kGrace);
    if (workers_) workers_->Stop();
  }

  absl::Status Listen(const std::string& address, const Access& access) {
    SetUpGrpc();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::SslServerCredentialsOptions tls;
    tls.pem_key_cert_pairs = {{.private_key = access.key(), .cert_chain = access.certificate()}};
    grpc::ServerBuilder builder;
    builder.AddListeningPort(
        address,
        access.secured() ? grpc::SslServerCredentials(tls) : grpc::InsecureServerCredentials(),
        &port_);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                               kKeepaliveMs / 3);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    const bool is_unix = address.starts_with("unix:");
    // This only clears away vanished callers. Heartbeats find a vanished worker sooner.
    if (!is_unix) builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 10 * kKeepaliveMs);
    workers_.emplace(builder, [this](const Context& context) {
      return gate_.Admit(context, AccessRole::kWorker);
    });
    server_ = builder.RegisterService(&tuning_).BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError(absl::StrCat(
          "cannot listen on ", address, ": it is in use, or is not an address of this machine"));
    }
    workers_->Start();
    address_ = is_unix ? address : absl::StrCat(host_, ":", port_);
    UpdateHealth();
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

  void UpdateHealth() override {
    for (const char* service : {"", v1::Tuning::service_full_name()}) {
      server_->GetHealthCheckService()->SetServingStatus(service, coordinator_.tenure().ok());
    }
  }

 private:
  Coordinator& coordinator_;
  const std::string host_;
  int port_ = 0;
  const Gate gate_;
  TuningService tuning_;
  std::optional<WorkerCalls> workers_;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const std::string& address,
                                                      const Access& access,
                                                      Coordinator& coordinator) {
  HONE_ASSIGN_OR_RETURN(const std::vector<std::string> addresses, SplitAddresses(address));
  if (addresses.size() != 1) return absl::InvalidArgumentError("listen on one address only");
  auto server = std::make_unique<GrpcServer>(addresses[0], access, coordinator);
  HONE_RETURN_IF_ERROR(server->Listen(addresses[0], access));
  return server;
}

}  // namespace hone
