#pragma once

// Stand-ins for the compiler, the device and the search. Every schedule splits the first axis by a
// knob F, and a kernel takes 1 ms at F = kFastest and 1 ms more for each step away from it.

#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "common/rpc/worker_session.h"
#include "coordinator/request/planner.h"

namespace hone {

inline constexpr int kFastest = 20;
inline constexpr int kDefaultKnob = 500;
inline constexpr int kPlainKnob = 0;  // What KnobOf says of the plain schedule.
inline constexpr int kConvergesAfter = 30;

int KnobOf(const std::string& schedule);

// Searches F = 1, 2, 3 and so on to kDefaultKnob, after the hints. `on_propose` comes before
// each proposal, on the job's thread.
Planner FakePlanner(std::function<void()> on_propose = [] {});

// Called for each kernel, by its F. It may block, and returns the outcome.
using Fault = std::function<v1::Outcome(int knob, const Reporter& reporter)>;

// A real worker session, on a thread of its own.
class FakeWorker {
 public:
  FakeWorker(const std::string& server, v1::WorkerInfo info, LeaseHandler handler)
      : session_(server, std::move(info), std::move(handler)),
        thread_([this] { status_ = session_.Run(); }) {}
  ~FakeWorker() { session_.Drain(); }

  // Waits for a session that ends by itself.
  absl::Status Join() {
    thread_.join();
    return status_;
  }

 private:
  WorkerSession session_;
  absl::Status status_;
  std::jthread thread_;
};

v1::WorkerInfo BuilderInfo(const std::string& compiler = "fake 1");
v1::WorkerInfo RunnerInfo(const std::string& target, const std::string& name = "runner");

// Each build of a schedule gives another object.
LeaseHandler FakeBuilder(Fault fault = nullptr);
LeaseHandler FakeRunner(Fault fault = nullptr);

}  // namespace hone
