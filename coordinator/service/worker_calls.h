#pragma once

#include <grpcpp/server_builder.h>

#include <functional>
#include <memory>
#include <thread>

#include "coordinator/service/coordinator.h"
#include "hone/v1/worker.grpc.pb.h"

namespace hone {

// Serves hone.v1.Workers. One thread does all streams and waits for none of them, so a worker costs
// no thread, and one that stalls holds up nobody.
class WorkerCalls {
 public:
  // Gives the tenure that a caller may join, or the reason why not.
  using Admit = std::function<absl::StatusOr<std::shared_ptr<Tenure>>(const grpc::ServerContext&)>;

  WorkerCalls(grpc::ServerBuilder& builder, Admit admit);

  // Call it once the server runs.
  void Start();

  // Call it after the server is shut down, but before the server is destroyed, since calls that end
  // still refer to it.
  void Stop();

 private:
  class Call;

  void Serve();

  const Admit admit_;
  v1::Workers::AsyncService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::thread thread_;
};

}  // namespace hone
