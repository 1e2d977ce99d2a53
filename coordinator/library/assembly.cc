#include "coordinator/library/assembly.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "common/schedule/schedule.h"
#include "coordinator/dispatch/batches.h"
#include "coordinator/library/in_parallel.h"
#include "coordinator/request/caller.h"
#include "coordinator/request/ids.h"

namespace hone {
namespace {

// A schedule that a user chose may be far slower than the baseline. So the limit on one call in a
// check allows for plain loops of this speed.
constexpr double kSlowestOperationsPerSecond = 1e7;
constexpr double kLeastCallLimitSeconds = 10;

absl::Status Unusable(const char* what, v1::Outcome outcome, const std::string& message) {
  return absl::FailedPreconditionError(
      absl::StrCat("the kernel ", what, " (", OutcomeText(outcome), "): ", message));
}

// Returns the id under which the store keeps the checked kernel of a choice.
std::string KernelId(const ResolvedWorkload& resolved, const Selection::Choice& choice) {
  if (choice.record) return choice.record->record.id();
  return Digest(absl::StrCat(resolved.key, " ", choice.origin.target(), " ", choice.schedule));
}

v1::Lease CompileLease(const ResolvedWorkload& resolved, const std::string& schedule) {
  v1::Lease lease;
  *lease.mutable_workload() = resolved.spec;
  lease.mutable_compile()->set_schedule(schedule);
  return lease;
}

// The interpreter is hundreds of times as slow as a kernel, and one element of a loss or a norm may
// depend on all of a workload's terms. Only a strict build waits for more than this many.
constexpr int64_t kQuickCheckTerms = 60'000'000;

v1::Lease CheckLease(const ResolvedWorkload& resolved, const Target& target,
                     const v1::Kernel& kernel, const v1::Kernel& baseline) {
  v1::Lease lease;
  *lease.mutable_workload() = resolved.spec;
  // Nothing says how much work a user's kernel does, so its limit is left to the runner.
  if (!resolved.workload.user_kernel) {
    lease.mutable_options()->set_run_timeout_seconds(
        kLeastCallLimitSeconds +
        (CountAllOperations(resolved.workload) / kSlowestOperationsPerSecond));
  }
  *lease.mutable_batch()->mutable_baseline() = BatchMember(kBaselineId, baseline, target);
  *lease.mutable_batch()->add_candidates() =
      BatchMember("(kernel)", kernel, target, v1::PURPOSE_CHECK);
  return lease;
}

}  // namespace

Assembly::Assembly(Store& store, const Planner& planner, Dispatcher& dispatcher, int priority,
                   KeepWaiting keep_waiting, Selection& selection)
    : store_(store),
      planner_(planner),
      dispatcher_(dispatcher),
      priority_(priority),
      keep_waiting_(std::move(keep_waiting)),
      selection_(selection) {
  for (const auto& [task, resolved] : selection.graph.tasks) {
    parts_.push_back({task, resolved, selection.choices[parts_.size()]});
  }
}

absl::StatusOr<v1::Program> Assembly::Build() {
  std::map<std::string, Parts> by_target;
  for (Part& part : parts_) {
    const v1::Record& record = part.choice.origin.record();
    if (part.choice.record && record.outcome() != v1::OUTCOME_OK) {
      return AboutTask(part.task,
                       Unusable("of this record failed", record.outcome(), record.message()));
    }
    by_target[part.choice.origin.target()].push_back(&part);
  }
  for (const auto& [text, parts] : by_target) {
    WorkQueue queue(dispatcher_, priority_);
    // A strict build would fail without a check, so it also takes a runner of another model.
    queue.SetTarget(parts[0]->choice.target, /*any_model=*/selection_.strict);
    queue.SetWorkload(parts[0]->resolved.language(), selection_.inputs);
    HONE_RETURN_IF_ERROR(BuildFor(queue, parts));
  }
  v1::Program program;
  for (const Part& part : parts_) {
    v1::Origin& origin = part.choice.origin;
    v1::Program::Task& task = *program.add_tasks();
    *task.mutable_workload() = part.resolved.spec;
    task.set_target(origin.target());
    task.set_schedule(origin.schedule());
    task.set_checked(origin.checked());
    (*task.mutable_kernel() = *part.kernel).clear_shared_object();
    task.mutable_kernel()->clear_lines();
    (*origin.mutable_kernel() = task.kernel()).clear_object();
  }
  program.mutable_calls()->Add(selection_.graph.calls.begin(), selection_.graph.calls.end());
  return program;
}

absl::StatusOr<v1::Report> Assembly::Ask(v1::Lease lease) {
  WorkQueue queue(dispatcher_, priority_);
  queue.SetTarget(parts_[0].choice.target);
  if (lease.has_show()) queue.SetWorkload(parts_[0].resolved.language(), nullptr);
  *lease.mutable_workload() = selection_.graph.spec;
  HONE_ASSIGN_OR_RETURN(std::vector<LeaseEvent> ends, RunLeases(queue, {lease}, keep_waiting_));
  HONE_RETURN_IF_ERROR(LeaseStatus(ends[0].report));
  return std::move(ends[0].report);
}

absl::Status Assembly::BuildFor(WorkQueue& queue, Parts parts) {
  // Only the builders can say which compiler is the present one.
  Capacity capacity;
  while ((capacity = queue.capacity()).kernel_compilers.empty()) {
    HONE_RETURN_IF_ERROR(keep_waiting_(queue.MissingBuilder()));
    queue.Wait(kCallerPollInterval);
  }
  std::vector<v1::Lease> leases;
  for (Part* part : std::exchange(parts, {})) {
    HONE_ASSIGN_OR_RETURN(part->kernel, store_.FindKernel(KernelId(part->resolved, part->choice)));
    part->choice.origin.set_checked(part->kernel != nullptr && capacity.IsCurrent(*part->kernel));
    if (part->choice.origin.checked()) continue;
    parts.push_back(part);
    leases.push_back(CompileLease(part->resolved, part->choice.origin.schedule()));
  }
  HONE_ASSIGN_OR_RETURN(const auto ends, RunLeases(queue, leases, keep_waiting_));
  for (size_t i = 0; i < parts.size(); ++i) {
    HONE_RETURN_IF_ERROR(AboutTask(parts[i]->task, LeaseStatus(ends[i].report)));
    parts[i]->kernel = std::make_shared<const v1::Kernel>(ends[i].report.kernel());
  }
  if (const Part* part = parts.empty() ? nullptr : parts[0];
      part && part->resolved.workload.user_kernel &&
      !part->choice.origin.record().inputs_digest().empty() && !selection_.inputs) {
    // Drawn data may break what the kernel assumes, and a failure would be held against the record.
    return LeaveUnchecked(*parts[0], "it was tuned on real data; give that with --input",
                          /*warn=*/true);
  }
  return Check(queue, parts, Baseline::kDefault);
}

absl::StatusOr<std::vector<v1::Report>> Assembly::BuildBaselines(WorkQueue& queue,
                                                                 const Parts& parts,
                                                                 Baseline baseline) {
  std::vector<v1::Report> reports(parts.size());
  std::vector<size_t> unbuilt;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i]->IsOwnBaseline()) {
      *reports[i].mutable_kernel() = *parts[i]->kernel;
    } else {
      unbuilt.push_back(i);
    }
  }
  std::vector<v1::Lease> leases(unbuilt.size());
  HONE_RETURN_IF_ERROR(InParallel(unbuilt.size(), [&](size_t i) -> absl::Status {
    const ResolvedWorkload& resolved = parts[unbuilt[i]]->resolved.OfBaseline();
    const Target& target = parts[unbuilt[i]]->choice.target;
    std::string schedule = ScheduleText({}, resolved.canonical);
    if (baseline == Baseline::kDefault) {
      HONE_ASSIGN_OR_RETURN(schedule, planner_.PlanBaseline(resolved.workload, target));
    }
    HONE_ASSIGN_OR_RETURN(schedule, resolved.InOwnNames(schedule, target));
    leases[i] = CompileLease(resolved, schedule);
    return absl::OkStatus();
  }));
  HONE_ASSIGN_OR_RETURN(auto ends, RunLeases(queue, leases, keep_waiting_));
  for (size_t i = 0; i < ends.size(); ++i) reports[unbuilt[i]] = std::move(ends[i].report);
  return reports;
}

absl::StatusOr<std::vector<v1::Report>> Assembly::RunChecks(WorkQueue& queue, const Parts& parts,
                                                            Baseline baseline) {
  const auto keep_waiting = [&](const std::string& missing) {
    return missing.empty() ? keep_waiting_("") : absl::NotFoundError("it needs " + missing);
  };
  if (const std::string missing = queue.MissingRunner(); !missing.empty()) {
    v1::Report report;
    *report.mutable_error() = ToError(keep_waiting(missing));
    return std::vector(parts.size(), report);
  }
  HONE_ASSIGN_OR_RETURN(std::vector<v1::Report> reports, BuildBaselines(queue, parts, baseline));
  std::vector<v1::Lease> leases;
  std::vector<size_t> leased;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (const absl::Status built = LeaseStatus(reports[i]); !built.ok()) {
      v1::Measurement& failure = *reports[i].mutable_measurement();
      failure.set_candidate_id(kBaselineId);
      failure.set_message(std::string(built.message()));
      continue;
    }
    const Part& part = *parts[i];
    leases.push_back(
        CheckLease(part.resolved, part.choice.target, *part.kernel, reports[i].kernel()));
    if (!selection_.strict)
      leases.back().mutable_batch()->set_reference_work_limit(kQuickCheckTerms);
    leased.push_back(i);
  }
  HONE_ASSIGN_OR_RETURN(auto ends, RunLeases(queue, leases, keep_waiting));
  for (size_t i = 0; i < ends.size(); ++i) reports[leased[i]] = std::move(ends[i].report);
  return reports;
}

absl::Status Assembly::Check(WorkQueue& queue, const Parts& parts, Baseline baseline) {
  if (parts.empty()) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const std::vector<v1::Report> reports, RunChecks(queue, parts, baseline));
  absl::Status status;
  Parts again;
  for (size_t i = 0; i < parts.size(); ++i) {
    Part& part = *parts[i];
    const v1::Report& report = reports[i];
    const v1::Measurement& result = report.measurement();
    // The failure of another schedule says nothing about this kernel.
    const bool lacks_baseline = result.candidate_id() == kBaselineId && !part.IsOwnBaseline();
    absl::Status verdict;
    if (lacks_baseline && part.resolved.OfBaseline().workload.user_kernel) {
      verdict = LeaveUnchecked(part, "the kernel at its initial values failed: " + result.message(),
                               /*warn=*/true);
    } else if (lacks_baseline && baseline == Baseline::kDefault) {
      again.push_back(&part);
    } else if (lacks_baseline) {
      verdict = LeaveUnchecked(
          part, "the default schedule failed, and so did the plain one: " + result.message(),
          /*warn=*/true);
    } else if (report.has_measurement()) {
      verdict = Conclude(part, result.outcome(), result.message());
    } else if (report.has_compile_failure()) {
      verdict = Conclude(part, v1::OUTCOME_WORKER_LOST, report.compile_failure().message());
    } else {
      const bool refused = IsRefusal(FromError(report.error()));
      verdict = LeaveUnchecked(part, report.error().message(), refused || part.choice.record);
    }
    status.Update(AboutTask(part.task, verdict));
  }
  return status.ok() ? Check(queue, again, Baseline::kPlain) : status;
}

absl::Status Assembly::Conclude(Part& part, v1::Outcome outcome, const std::string& message) {
  Selection::Choice& choice = part.choice;
  if (IsCircumstantial(outcome)) {
    // The machine may be at fault, so nothing is stored and the next build tries again.
    if (choice.record) return Unusable("was built anew and could not be checked", outcome, message);
    return LeaveUnchecked(part, absl::StrCat(OutcomeText(outcome), ": ", message), /*warn=*/true);
  }
  choice.origin.set_checked(outcome == v1::OUTCOME_OK);
  absl::Status stored;
  if (choice.record) {
    Trial trial{.stored = *choice.record, .kernel = part.kernel, .keep_kernel = true};
    trial.stored.record.set_outcome(outcome);
    trial.stored.record.set_message(message);
    stored = store_.AddCheck(trial);
  } else if (choice.origin.checked()) {
    stored = store_.KeepKernel(KernelId(part.resolved, choice), part.resolved.key,
                               choice.origin.target(), *part.kernel);
  }
  // The verdict holds even if the database is read-only or full.
  if (!stored.ok()) Log(Severity::kInfo, "a check was not stored", {{"reason", stored.message()}});
  if (choice.origin.checked()) return absl::OkStatus();
  return Unusable("was built anew and failed its check", outcome, message);
}

absl::Status Assembly::LeaveUnchecked(Part& part, absl::string_view reason, bool warn) const {
  if (selection_.strict) {
    return absl::FailedPreconditionError(absl::StrCat(
        "a strict build ships no unchecked kernel, and this one cannot be checked: ", reason));
  }
  if (warn) {
    const std::string layer = part.task.names().empty() ? "" : " of " + part.task.workload().name();
    part.choice.origin.add_warnings(
        absl::StrCat("the kernel", layer, " was built anew and is unchecked: ", reason));
  }
  return absl::OkStatus();
}

}  // namespace hone
