#include "runner_agent/cuda/graph_timer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "runner_agent/sandbox/fault.h"

namespace hone::sandbox {
namespace {

// A graph holds calls for up to this long, so that the gap between two graphs is a small share.
constexpr double kGraphSeconds = 200e-6;
constexpr int64_t kMostGraphLaunches = 256;

// Beside a call this long, the time that an idle GPU waits for its first graph is negligible.
constexpr double kLongGpuCallSeconds = 2e-3;

// A graph of cold calls has this many, unless they are long. Each flush takes tens of microseconds.
constexpr double kMostColdCalls = 16;

// The child queues no more work than this at once, since the parent takes a long silence for a
// hang.
constexpr double kLongestBatchSeconds = 10e-3;

}  // namespace

GraphTimer::GraphTimer(const CudaSession& session, std::function<void()> queue_call,
                       int64_t launches, double seconds)
    : session_(session),
      queue_call_(std::move(queue_call)),
      launches_(std::max<int64_t>(launches, 1)),
      call_seconds_(seconds) {}

GraphTimer::~GraphTimer() {
  for (const cu::GraphExec graph : owned_) {
    session_.Check(session_.driver().GraphExecDestroy(graph), "free a graph");
  }
}

int64_t GraphTimer::CallsPerGraph() const {
  const auto calls = static_cast<int64_t>(kGraphSeconds / call_seconds_);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(
      std::max<int64_t>(std::min(calls, kMostGraphLaunches / launches_), 1)));
}

cu::GraphExec GraphTimer::GraphOf(int64_t calls) {
  cu::GraphExec& graph = graphs_[calls];
  if (graph == nullptr) graph = Capture(calls, queue_call_);
  return graph;
}

cu::GraphExec GraphTimer::Capture(int64_t times, absl::FunctionRef<void()> queue) {
  const cu::Driver& driver = session_.driver();
  const auto check = [&](cu::Result result) { session_.Check(result, "make a graph"); };
  check(driver.StreamBeginCapture(session_.stream(), cu::kThreadLocalCapture));
  for (int64_t i = 0; i < times; ++i) queue();
  cu::Graph graph = nullptr;
  check(driver.StreamEndCapture(session_.stream(), &graph));
  cu::GraphExec& executable = owned_.emplace_back();
  check(driver.GraphInstantiateWithFlags(&executable, graph, 0));
  check(driver.GraphDestroy(graph));
  // The first launch also uploads the graph, so it must not be a timed one.
  if (call_seconds_ < kLongGpuCallSeconds) session_.Time([&] { Launch(executable); });
  return executable;
}

void GraphTimer::Launch(cu::GraphExec graph) const {
  session_.Check(session_.driver().GraphLaunch(graph, session_.stream()), "launch a graph");
}

double GraphTimer::Warm(double warm_up_seconds, double seconds) {
  if (warm_up_seconds > kGraphSeconds) Warm(0, warm_up_seconds);
  double spent = 0;
  double calls = 0;
  while (calls == 0 || spent < 0.75 * seconds) {
    const int64_t per_graph = CallsPerGraph();
    const cu::GraphExec graph = GraphOf(per_graph);
    const double wanted = std::min(seconds - spent, kLongestBatchSeconds) / call_seconds_;
    const double graphs = std::max(std::ceil(wanted / static_cast<double>(per_graph)), 1.0);
    // An untimed launch warms the caches, and keeps the GPU busy while the rest is queued.
    if (call_seconds_ < kLongGpuCallSeconds) Launch(graph);
    const double batch = session_.Time([&] {
      for (int i = 0; i < graphs; ++i) Launch(graph);
    });
    const double batch_calls = graphs * static_cast<double>(per_graph);
    call_seconds_ = batch / batch_calls;
    if (CallsPerGraph() > 2 * per_graph) continue;  // The graphs were too short to be accurate.
    spent += batch;
    calls += batch_calls;
  }
  return spent / calls;
}

double GraphTimer::Cold(absl::FunctionRef<void()> flush, double seconds) {
  if (cold_.calls == 0) {
    cold_.calls =
        static_cast<int64_t>(std::clamp(kLongGpuCallSeconds / call_seconds_, 1.0, kMostColdCalls));
    cold_.flushes_only = Capture(cold_.calls, flush);
    cold_.with_calls = Capture(cold_.calls, [&] {
      flush();
      queue_call_();
    });
  }
  const auto time = [&](cu::GraphExec graph) {
    Launch(cold_.flushes_only);  // This keeps the GPU busy while the host queues the timed graph.
    return session_.Time([&] { Launch(graph); });
  };
  double with_calls = 0;
  double flushes_only = 0;
  double calls = 0;
  do {
    with_calls += time(cold_.with_calls);
    flushes_only += time(cold_.flushes_only);
    calls += static_cast<double>(cold_.calls);
  } while (with_calls < seconds);
  // Noise in the flushes can leave no difference. The best guess is then the last warm call's time.
  return with_calls > flushes_only ? (with_calls - flushes_only) / calls : call_seconds_;
}

}  // namespace hone::sandbox
