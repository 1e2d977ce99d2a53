#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "hone/v1/worker.pb.h"

namespace hone {

// A worker's way back to the coordinator while it does one lease. Cancelled is for any thread.
class Reporter {
 public:
  virtual ~Reporter() = default;

  // Sends one result. The lease's id is filled in.
  virtual void Send(v1::Report report) = 0;

  // Whether to stop: the lease was cancelled, the connection broke, or the worker is draining.
  // Look between steps. Work that is cut short is no outcome: send nothing for it, and return OK.
  virtual bool Cancelled() const = 0;
};

// Does one lease. Up to WorkerInfo.slots calls overlap, each on a thread that lives as long as
// WorkerSession::Run. The status is the lease's Report.error; a kernel that fails is a result.
using LeaseHandler = std::function<absl::Status(const v1::Lease& lease, Reporter& reporter)>;

// A builder's or runner's side of the worker protocol.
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
  // returned and their results are sent. For any thread.
  void Drain();

 private:
  class Body;
  std::unique_ptr<Body> body_;
};

// A worker's main function from the point where it is ready: runs a session that SIGTERM and
// SIGINT drain. A second signal ends the process. Logs any error, and returns the exit status.
int RunWorker(std::string server, v1::WorkerInfo info, LeaseHandler handler);

// The same for several workers in one process. They end together.
struct WorkerSetup {
  v1::WorkerInfo info;
  LeaseHandler handler;
};
int RunSessions(const std::string& server, std::vector<WorkerSetup> workers);

}  // namespace hone
