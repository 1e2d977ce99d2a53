#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cli/options.h"
#include "client/cli/private_services.h"
#include "hone/v1/tuning.pb.h"

namespace hone {

// Holds the whole of a stream of v1::Download.
struct Downloaded {
  std::vector<v1::Origin> origins;           // One for each task.
  std::map<std::string, std::string> files;  // By name.
  std::string hint;
};

// Calls the hone.v1.Tuning service of a cluster, or of private services that live as long as this
// object. If a private service fails, every call fails with that service's reason. Calls may
// overlap.
class Connection {
 public:
  // Private services start `workers`. A cluster has its own, so for one they are ignored.
  static absl::StatusOr<Connection> Open(const Options& options,
                                         std::initializer_list<WorkerProgram> workers = {});
  Connection(Connection&&) noexcept;
  ~Connection();

  bool is_private() const;
  // Waits until all private workers have joined. A job needs no such wait, since it waits by
  // itself.
  absl::Status AwaitPrivateWorkers();

  // Gives the request an id, so that one job is made however often the request has to be sent.
  absl::StatusOr<v1::Job> SubmitJob(v1::SubmitJobRequest request);
  // Gives `on_change` each state, and returns the last. It outlasts a cluster's change of leader,
  // or any outage shorter than Options::reconnect.
  absl::StatusOr<v1::Job> WatchJob(const std::string& id,
                                   absl::FunctionRef<void(const v1::Job&)> on_change);
  absl::StatusOr<v1::Job> CancelJob(const std::string& id);

  // These three go through all pages.
  absl::Status ListBests(const std::string& search,
                         absl::FunctionRef<void(const v1::Record&)> each);
  absl::Status ListJobs(absl::FunctionRef<void(const v1::Job&)> each);
  absl::Status ListRecords(const v1::ListRecordsRequest& request,
                           absl::FunctionRef<void(const v1::Record&)> each);

  absl::StatusOr<v1::GetBestResponse> GetBest(const v1::GetBestRequest& request);
  // Sends each record that `next` returns, until it returns nothing. If `next` fails, no record is
  // stored, and that failure is returned.
  using RecordSource = absl::FunctionRef<absl::StatusOr<std::optional<v1::Record>>()>;
  absl::StatusOr<v1::ImportRecordsResponse> ImportRecords(RecordSource next);
  absl::StatusOr<v1::Space> GetSpace(const v1::GetSpaceRequest& request);
  absl::StatusOr<v1::ListTasksResponse> ListTasks(const v1::ListTasksRequest& request);
  absl::StatusOr<v1::ListWorkersResponse> ListWorkers();
  absl::StatusOr<v1::ListTargetsResponse> ListTargets();

  // While a cluster has no builder, these two say so on standard error.
  absl::StatusOr<Downloaded> BuildLibrary(const v1::BuildLibraryRequest& request);
  absl::StatusOr<Downloaded> Show(const v1::ShowRequest& request);

  // Returns the report's HTML.
  absl::StatusOr<std::string> RenderReport(const std::string& job_id);

 private:
  class Body;
  explicit Connection(std::unique_ptr<Body> body);
  std::unique_ptr<Body> body_;
};

}  // namespace hone
