#pragma once

#include <functional>
#include <map>
#include <vector>

#include "runner_agent/cuda/session.h"

namespace hone::sandbox {

// Times one kernel's calls by events around CUDA graphs, which keeps the host's cost of launching
// out of the time.
class GraphTimer {
 public:
  // `queue_call` queues one call, which has `launches` launches and takes about `seconds`.
  GraphTimer(const CudaSession& session, std::function<void()> queue_call, int64_t launches,
             double seconds);
  GraphTimer(const GraphTimer&) = delete;
  GraphTimer& operator=(const GraphTimer&) = delete;
  ~GraphTimer();

  // Returns the seconds per call of calls that run back to back for about `seconds`, after a
  // warm-up.
  double Warm(double warm_up_seconds, double seconds);

  // Returns the seconds per call of calls that each follow a flush of the cache, which `flush`
  // queues. It times a graph of N times (flush, call) and a graph of N flushes, and takes the
  // difference, so that neither the flushes nor a graph's launch count.
  double Cold(absl::FunctionRef<void()> flush, double seconds);

 private:
  struct ColdGraphs {
    int64_t calls = 0;
    cu::GraphExec with_calls = nullptr;
    cu::GraphExec flushes_only = nullptr;
  };

  int64_t CallsPerGraph() const;
  cu::GraphExec GraphOf(int64_t calls);
  // Makes a graph of `times` repetitions of what `queue` puts in the stream.
  cu::GraphExec Capture(int64_t times, absl::FunctionRef<void()> queue);
  void Launch(cu::GraphExec graph) const;

  const CudaSession& session_;
  std::function<void()> queue_call_;
  int64_t launches_;
  double call_seconds_;
  std::map<int64_t, cu::GraphExec> graphs_;  // The key is a graph's number of calls.
  ColdGraphs cold_;
  std::vector<cu::GraphExec> owned_;
};

}  // namespace hone::sandbox
