#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "hone/v1/worker.pb.h"

namespace hone {

// Sends a lease's results to the coordinator. Any thread may call Cancelled.
class Reporter {
 public:
  virtual ~Reporter() = default;

  // Sends one result. The lease's id is filled in.
  virtual void Send(v1::Report report) = 0;

  // Returns true once the lease is cancelled, the connection has broken, or the worker is draining.
  // A handler checks this between steps. If it is true, it sends nothing for the unfinished work,
  // and returns OK.
  virtual bool Cancelled() const = 0;
};

// Does one lease. Up to WorkerInfo.slots calls overlap, each on a thread that lives as long as
// WorkerSession::Run. The status is the lease's Report.error; a kernel that fails is a result.
using LeaseHandler = std::function<absl::Status(const v1::Lease& lease, Reporter& reporter)>;

// Speaks the worker protocol for one builder or runner.
class WorkerSession {
 public:
  // `server` is as for Connect. The host and version in `info` are filled in, and so is its name
  // if it has none.
  WorkerSession(std::string server, v1::WorkerInfo info, LeaseHandler handler);
  ~WorkerSession();

  // Serves, and dials again with back-off whenever the connection breaks. Returns OK after Drain,
  // or the reason if retrying cannot help (a bad address, a refused token, another protocol).
  absl::Status Run();

  // Takes no more leases, cancels those in hand, and lets Run return once their handlers have
  // returned and their results are sent. Any thread may call it.
  void Drain();

 private:
  class Body;
  std::unique_ptr<Body> body_;
};

// Runs a session until SIGTERM or SIGINT drains it. A second signal ends the process. A worker's
// main function calls this last: it logs any error, and returns the exit status.
int RunWorker(std::string server, v1::WorkerInfo info, LeaseHandler handler);

// RunSessions does the same for several workers in one process, which end together.
struct WorkerSetup {
  v1::WorkerInfo info;
  LeaseHandler handler;
};
int RunSessions(const std::string& server, std::vector<WorkerSetup> workers);

}  // namespace hone
