#include "coordinator/dispatch/run_leases.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "coordinator/request/caller.h"

namespace hone {

absl::StatusOr<std::vector<LeaseEvent>> RunLeases(WorkQueue& queue,
                                                  const std::vector<v1::Lease>& leases,
                                                  const KeepWaiting& keep_waiting) {
  std::map<int64_t, size_t> open;
  for (size_t i = 0; i < leases.size(); ++i) open[queue.Submit(leases[i])] = i;
  std::vector<LeaseEvent> ends(leases.size());
  std::vector<int> attempts(leases.size());
  absl::Status waiting;
  while (!open.empty() && waiting.ok()) {
    waiting = keep_waiting(leases[0].has_batch() ? queue.MissingRunner() : queue.MissingBuilder());
    if (!absl::IsNotFound(waiting)) HONE_RETURN_IF_ERROR(waiting);
    // A worker may have answered just before it left.
    for (LeaseEvent& event :
         queue.Wait(waiting.ok() ? kCallerPollInterval : absl::ZeroDuration())) {
      v1::Report& report = event.report;
      const bool answered = report.result_case() != v1::Report::RESULT_NOT_SET ||
                            IsRefusal(FromError(report.error()));
      if (!open.contains(event.lease_id) || !(answered || report.finished())) continue;
      const size_t i = open.extract(event.lease_id).mapped();
      if (answered) {
        ends[i] = std::move(event);
      } else if (event.excused || ++attempts[i] < kMaxAttempts) {
        open[queue.Submit(leases[i])] = i;
      } else {
        ends[i].report.mutable_compile_failure()->set_outcome(v1::OUTCOME_WORKER_LOST);
        ends[i].report.mutable_compile_failure()->set_message(report.error().message());
      }
    }
  }
  if (!open.empty()) queue.CancelAll();
  for (const auto& [id, i] : open) *ends[i].report.mutable_error() = ToError(waiting);
  return ends;
}

absl::Status LeaseStatus(const v1::Report& report) {
  if (report.result_case() == v1::Report::RESULT_NOT_SET) return FromError(report.error());
  if (!report.has_compile_failure()) return absl::OkStatus();
  const v1::CompileFailure& failure = report.compile_failure();
  return absl::FailedPreconditionError(absl::StrCat(
      "the kernel could not be built (", OutcomeText(failure.outcome()), "): ", failure.message()));
}

}  // namespace hone
