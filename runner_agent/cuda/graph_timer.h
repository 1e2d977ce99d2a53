#pragma once

#include <functional>
#include <map>

#include "runner_agent/cuda/session.h"

namespace hone::sandbox {

// Times one kernel's calls by events around CUDA graphs, which keeps the host's cost of launching
// out of the time.
class GraphTimer {
 public:
  // `queue_call` queues one call, of `launches` launches; one took about `seconds`.
  GraphTimer(const CudaSession& session, std::function<void()> queue_call, int64_t launches,
             double seconds);
  GraphTimer(const GraphTimer&) = delete;
  GraphTimer& operator=(const GraphTimer&) = delete;
  ~GraphTimer();

  // Seconds per call, of calls back to back for about `seconds`, after as many as `warm_up_seconds`
  // take.
  double Warm(double warm_up_seconds, double seconds);

  // Seconds per call, of single calls that each follow the work that `flush` queues.
  double Flushed(absl::FunctionRef<void()> flush, double seconds);

 private:
  int64_t CallsPerGraph() const;
  cu::GraphExec GraphOf(int64_t calls);
  void Launch(cu::GraphExec graph) const;

  const CudaSession& session_;
  std::function<void()> queue_call_;
  int64_t launches_;
  double call_seconds_;
  std::map<int64_t, cu::GraphExec> graphs_;  // By their calls.
};

}  // namespace hone::sandbox
