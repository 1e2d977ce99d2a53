#include "client/cli/connection.h"

#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "client/cli/text.h"
#include "common/base/status.h"
#include "common/rpc/channel.h"
#include "hone/v1/tuning.grpc.pb.h"

namespace hone {
namespace {

using Stub = v1::Tuning::Stub;

template <typename Request, typename Response>
using UnaryMethod = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

template <typename Request, typename Response>
using StreamMethod = std::unique_ptr<grpc::ClientReader<Response>> (Stub::*)(grpc::ClientContext*,
                                                                             const Request&);

constexpr int kPageSize = 1000;
constexpr size_t kUploadBytes = 64 << 10;  // A message of an import is sent once it has this much.
constexpr absl::Duration kRedialPeriod = absl::Milliseconds(250);
// This is long enough to learn the fate of a request whose answer was lost, yet fails quickly.
constexpr absl::Duration kShortRetryLimit = absl::Seconds(2);

// Turns an unknown job id into bad input. NotFound would give the exit status of a missing record.
template <typename T>
absl::StatusOr<T> OfNamedJob(absl::StatusOr<T> result) {
  if (!absl::IsNotFound(result.status())) return result;
  return absl::InvalidArgumentError(result.status().message());
}

}  // namespace

class Connection::Body {
 public:
  absl::Status Open(const Options& options, std::initializer_list<WorkerProgram> workers) {
    server_ = options.server;
    patience_ = options.reconnect;
    if (server_.empty()) {
      HONE_ASSIGN_OR_RETURN(
          services_,
          PrivateServices::Start(options, [this](const absl::Status& why) { Fail(why); }));
      for (const WorkerProgram worker : workers) HONE_RETURN_IF_ERROR(services_->Add(worker));
    }
    // A private coordinator listens already, however busy this machine is.
    HONE_ASSIGN_OR_RETURN(const auto channel, services_ != nullptr
                                                  ? Connect(services_->Address(), absl::Minutes(1))
                                                  : Connect(server_));
    stub_ = v1::Tuning::NewStub(channel);
    return absl::OkStatus();
  }

  PrivateServices* services() const { return services_.get(); }
  absl::Duration patience() const { return patience_; }

  // Makes `attempt` again, on whichever coordinator leads, until it has been unavailable for
  // `patience`. An attempt that got an answer before it failed sets its argument, which restarts
  // that time.
  absl::Status Retry(absl::Duration patience, absl::FunctionRef<absl::Status(bool&)> attempt) {
    for (std::optional<absl::Time> deadline;;) {
      bool got_through = false;
      absl::Status status = attempt(got_through);
      if (services_ != nullptr || !absl::IsUnavailable(status)) return status;
      if (got_through || !deadline) {
        Warn(absl::StrCat(status.message(), "; trying for ", absl::FormatDuration(patience)));
        deadline = absl::Now() + patience;
      }
      do {
        if (absl::Now() > *deadline) return status;
        absl::SleepFor(kRedialPeriod);
      } while (!Redial());
    }
  }

  // Makes a unary call that is safe to repeat, and repeats it briefly if the coordinator is lost.
  template <typename Request, typename Response>
  absl::StatusOr<Response> Repeatable(UnaryMethod<Request, Response> method,
                                      const Request& request) {
    absl::StatusOr<Response> response;
    HONE_RETURN_IF_ERROR(Retry(kShortRetryLimit, [&](bool& /*got_through*/) {
      return (response = Unary(method, request)).status();
    }));
    return response;
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Unary(UnaryMethod<Request, Response> method, const Request& request) {
    Response response;
    HONE_RETURN_IF_ERROR(Call([&](Stub& stub, grpc::ClientContext& context) {
      return (stub.*method)(&context, request, &response);
    }));
    return response;
  }

  template <typename Request, typename Response>
  absl::Status Stream(StreamMethod<Request, Response> method, const Request& request, auto each) {
    return Call([&](Stub& stub, grpc::ClientContext& context) {
      const auto reader = (stub.*method)(&context, request);
      for (Response response; reader->Read(&response);) each(response);
      return reader->Finish();
    });
  }

  template <typename Request, typename Response>
  absl::Status Pages(UnaryMethod<Request, Response> method, Request request, auto each) {
    request.set_page_size(kPageSize);
    std::set<std::string> warned;
    do {
      HONE_ASSIGN_OR_RETURN(const Response page, Unary(method, request));
      for (const std::string& warning : page.warnings()) {
        if (warned.insert(warning).second) Warn(warning);
      }
      each(page);
      request.set_page_token(page.next_page_token());
    } while (!request.page_token().empty());
    return absl::OkStatus();
  }

  template <typename Request>
  absl::StatusOr<Downloaded> Download(StreamMethod<Request, v1::Download> method,
                                      const Request& request) {
    Downloaded whole;
    HONE_RETURN_IF_ERROR(Stream(method, request, [&](const v1::Download& part) {
      if (part.has_origin()) whole.origins.push_back(part.origin());
      if (part.has_hint()) whole.hint = part.hint();
      if (part.has_chunk()) whole.files[part.chunk().name()] += part.chunk().data();
      if (services_ == nullptr && !part.waiting_for().empty()) {
        Report("waiting for " + part.waiting_for());
      }
    }));
    return whole;
  }

  absl::StatusOr<v1::ImportRecordsResponse> Upload(RecordSource next) {
    v1::ImportRecordsResponse response;
    absl::Status reading;
    const absl::Status sending = Call([&](Stub& stub, grpc::ClientContext& context) {
      const auto writer = stub.ImportRecords(&context, &response);
      // gRPC reads its socket only while a thread waits for something. With none waiting, it would
      // miss the answers to its keepalive pings, and hang up. This waits until the call ends.
      std::jthread listener([&] { writer->WaitForInitialMetadata(); });
      for (bool more = true; more;) {
        v1::ImportRecordsRequest request;
        for (size_t bytes = 0; more && bytes < kUploadBytes;) {
          absl::StatusOr<std::optional<v1::Record>> record = next();
          reading = record.status();
          more = record.ok() && record->has_value();
          if (more) bytes += (*request.add_records() = **std::move(record)).ByteSizeLong() + 1;
        }
        // The coordinator refuses an empty record, and has discarded the others when it answers.
        if (!reading.ok()) request.add_records();
        if (!writer->Write(request)) break;
      }
      writer->WritesDone();
      listener.join();
      return writer->Finish();
    });
    HONE_RETURN_IF_ERROR(reading);
    HONE_RETURN_IF_ERROR(sending);
    return response;
  }

 private:
  bool Redial() {
    const absl::StatusOr<std::shared_ptr<grpc::Channel>> channel = Connect(server_);
    const std::scoped_lock lock(mutex_);
    if (channel.ok()) stub_ = v1::Tuning::NewStub(*channel);
    return channel.ok();
  }

  absl::Status Call(absl::FunctionRef<grpc::Status(Stub&, grpc::ClientContext&)> call) {
    std::shared_ptr<Stub> stub;
    grpc::ClientContext context;
    {
      const std::scoped_lock lock(mutex_);
      HONE_RETURN_IF_ERROR(failure_);
      calls_.insert(&context);
      stub = stub_;
    }
    absl::Status status = FromGrpc(call(*stub, context));
    {
      const std::scoped_lock lock(mutex_);
      calls_.erase(&context);
    }
    if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return status;
    if (services_ == nullptr) {
      return absl::UnavailableError(
          absl::StrCat("lost the coordinator at ", server_, ": ", status.message()));
    }
    // A dying coordinator's socket may close before its end is seen.
    return failed_.WaitForNotificationWithTimeout(absl::Seconds(1)) ? failure_ : status;
  }

  void Fail(const absl::Status& why) {
    const std::scoped_lock lock(mutex_);
    if (!failure_.ok()) return;
    failure_ = why;
    failed_.Notify();
    for (grpc::ClientContext* context : calls_) context->TryCancel();
  }

  std::mutex mutex_;
  std::set<grpc::ClientContext*> calls_;
  absl::Status failure_;  // Why the first private service ended. It is set only once.
  absl::Notification failed_;
  std::string server_;
  absl::Duration patience_;
  std::unique_ptr<PrivateServices> services_;
  std::shared_ptr<Stub> stub_;
};

Connection::Connection(std::unique_ptr<Body> body) : body_(std::move(body)) {}
Connection::Connection(Connection&&) noexcept = default;
Connection::~Connection() = default;

absl::StatusOr<Connection> Connection::Open(const Options& options,
                                            std::initializer_list<WorkerProgram> workers) {
  auto body = std::make_unique<Body>();
  HONE_RETURN_IF_ERROR(body->Open(options, workers));
  return Connection(std::move(body));
}

bool Connection::is_private() const { return body_->services() != nullptr; }

absl::Status Connection::AwaitPrivateWorkers() {
  while (is_private()) {
    HONE_ASSIGN_OR_RETURN(const v1::ListWorkersResponse list, ListWorkers());
    if (list.workers_size() == body_->services()->WorkerCount()) break;
    absl::SleepFor(absl::Milliseconds(2));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Job> Connection::SubmitJob(v1::SubmitJobRequest request) {
  std::random_device random;
  request.set_request_id(absl::StrCat(random(), "-", random(), "-", random(), "-", random()));
  return body_->Repeatable(&Stub::SubmitJob, request);
}

absl::StatusOr<v1::Job> Connection::WatchJob(const std::string& id,
                                             absl::FunctionRef<void(const v1::Job&)> on_change) {
  v1::WatchJobRequest request;
  request.set_job_id(id);
  v1::Job last;
  const absl::Status status = body_->Retry(body_->patience(), [&](bool& got_through) {
    return body_->Stream(&Stub::WatchJob, request, [&](const v1::Job& job) {
      got_through = true;
      on_change(job);
      last = job;
    });
  });
  if (!status.ok()) return OfNamedJob<v1::Job>(status);
  return last;
}

absl::StatusOr<v1::Job> Connection::CancelJob(const std::string& id) {
  v1::CancelJobRequest request;
  request.set_job_id(id);
  return OfNamedJob(body_->Repeatable(&Stub::CancelJob, request));
}

absl::Status Connection::ListJobs(absl::FunctionRef<void(const v1::Job&)> each) {
  return body_->Pages(&Stub::ListJobs, v1::ListJobsRequest(), [&](const auto& page) {
    for (const v1::Job& job : page.jobs()) each(job);
  });
}

absl::Status Connection::ListBests(const std::string& search,
                                   absl::FunctionRef<void(const v1::Record&)> each) {
  v1::ListBestsRequest request;
  request.set_search(search);
  return body_->Pages(&Stub::ListBests, request, [&](const auto& page) {
    for (const v1::Record& record : page.records()) each(record);
  });
}

absl::Status Connection::ListRecords(const v1::ListRecordsRequest& request,
                                     absl::FunctionRef<void(const v1::Record&)> each) {
  return body_->Pages(&Stub::ListRecords, request, [&](const auto& page) {
    for (const v1::Record& record : page.records()) each(record);
  });
}

absl::StatusOr<v1::GetBestResponse> Connection::GetBest(const v1::GetBestRequest& request) {
  return body_->Unary(&Stub::GetBest, request);
}

absl::StatusOr<v1::ImportRecordsResponse> Connection::ImportRecords(RecordSource next) {
  return body_->Upload(next);
}

absl::StatusOr<v1::Space> Connection::GetSpace(const v1::GetSpaceRequest& request) {
  return body_->Unary(&Stub::GetSpace, request);
}

absl::StatusOr<v1::ListTasksResponse> Connection::ListTasks(const v1::ListTasksRequest& request) {
  return body_->Unary(&Stub::ListTasks, request);
}

absl::StatusOr<v1::ListWorkersResponse> Connection::ListWorkers() {
  return body_->Unary(&Stub::ListWorkers, v1::ListWorkersRequest());
}

absl::StatusOr<v1::ListTargetsResponse> Connection::ListTargets() {
  return body_->Unary(&Stub::ListTargets, v1::ListTargetsRequest());
}

absl::StatusOr<Downloaded> Connection::BuildLibrary(const v1::BuildLibraryRequest& request) {
  return body_->Download(&Stub::BuildLibrary, request);
}

absl::StatusOr<Downloaded> Connection::Show(const v1::ShowRequest& request) {
  return body_->Download(&Stub::Show, request);
}

absl::StatusOr<std::string> Connection::RenderReport(const std::string& job_id) {
  v1::RenderReportRequest request;
  request.set_job_id(job_id);
  HONE_ASSIGN_OR_RETURN(Downloaded report,
                        OfNamedJob(body_->Download(&Stub::RenderReport, request)));
  if (report.files.empty()) return absl::InternalError("the coordinator sent no report");
  return std::move(report.files.begin()->second);
}

}  // namespace hone
