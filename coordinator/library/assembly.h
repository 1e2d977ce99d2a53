#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "coordinator/dispatch/run_leases.h"
#include "coordinator/request/choice.h"
#include "coordinator/request/task_graph.h"

namespace hone {

// One request's way from a choice of schedule for each task to their kernels. For one thread.
class Assembly {
 public:
  Assembly(const Environment& env, int priority, KeepWaiting keep_waiting)
      : env_(env), priority_(priority), keep_waiting_(std::move(keep_waiting)) {}

  // Comes first. Under `strict`, NotFound names every task that has no record.
  absl::Status Choose(const v1::KernelRequest& request);

  // The stored kernels, and new ones where there are none.
  absl::StatusOr<v1::Program> Build();

  // Has a builder do `lease` for the whole workload, and returns the report with its result.
  absl::StatusOr<v1::Report> Ask(v1::Lease lease);

  const TaskGraph& graph() const { return graph_; }
  const v1::Origin& origin(size_t task) const { return parts_[task].origin; }

 private:
  struct Part {
    const v1::Task& task;
    const ResolvedWorkload& resolved;
    Target target;
    std::optional<StoredRecord> best;
    Chosen chosen;
    v1::Origin origin;
    std::shared_ptr<const v1::Kernel> kernel;
  };

  absl::Status FindBest(const v1::KernelRequest& request, Part& part) const;
  absl::Status ChooseFor(Part& part) const;
  absl::Status Compile(const Target& target);
  absl::Status Check(Part& part);
  absl::StatusOr<v1::Record> RunCheck(const Part& part, const Trial& trial);
  WorkQueue& QueueFor(const Target& target);

  const Environment& env_;
  const int priority_;
  const KeepWaiting keep_waiting_;
  TaskGraph graph_;
  std::vector<Part> parts_;
  std::map<std::string, WorkQueue> queues_;  // By target.
};

}  // namespace hone
