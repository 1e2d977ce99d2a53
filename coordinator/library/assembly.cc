#include "coordinator/library/assembly.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "coordinator/tuning/pipeline.h"

namespace hone {
namespace {

absl::Status Unusable(const char* what, v1::Outcome outcome, const std::string& message) {
  return absl::FailedPreconditionError(
      absl::StrCat("the kernel ", what, " (", OutcomeText(outcome), "): ", message));
}

// Calls `step` for each number below `count`, on all cores, and returns the first one's error.
absl::Status InParallel(size_t count, absl::FunctionRef<absl::Status(size_t)> step) {
  std::vector<absl::Status> statuses(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) statuses[i] = step(i);
  };
  {
    std::vector<std::jthread> helpers(std::min<size_t>(count, HostTarget().threads) - 1);
    for (std::jthread& helper : helpers) helper = std::jthread(work);
    work();
  }
  const auto failed = std::ranges::find(statuses, false, &absl::Status::ok);
  return failed == statuses.end() ? absl::OkStatus() : *failed;
}

}  // namespace

absl::Status Assembly::Choose(const v1::KernelRequest& request) {
  if (!request.model_options().only().empty()) {
    return absl::InvalidArgumentError("a whole model needs all of its tasks, not only some");
  }
  HONE_ASSIGN_OR_RETURN(graph_, TaskGraph::Create(request.workload(), request.target(),
                                                  request.schedule(), request.model_options()));
  std::vector<absl::Status> misses;
  for (const absl::StatusOr<Target>& target :
       graph_.LookUpTargets(env_, request.target_options())) {
    HONE_RETURN_IF_ERROR(target.status());
    const auto& [task, resolved] = graph_.tasks[parts_.size()];
    const absl::Status found =
        FindBest(request, parts_.emplace_back(Part{task, resolved, *target}));
    if (!absl::IsNotFound(found)) HONE_RETURN_IF_ERROR(found);
    if (!found.ok()) misses.push_back(AboutTask(task, found));
  }
  if (!misses.empty()) {
    return absl::NotFoundError(absl::StrCat(
        graph_.is_model() ? absl::StrCat("no record for ", misses.size(), " of the model's ",
                                         parts_.size(), " tasks:\n")
                          : "",
        absl::StrJoin(misses, "\n", [](std::string* text, const absl::Status& miss) {
          absl::StrAppend(text, miss.message());
        })));
  }
  return InParallel(parts_.size(),
                    [&](size_t i) { return AboutTask(parts_[i].task, ChooseFor(parts_[i])); });
}

// Under `nearest`, the target moves to the best's, but for threads that were asked for.
absl::Status Assembly::FindBest(const v1::KernelRequest& request, Part& part) const {
  if (part.task.schedule().from_case() != v1::ScheduleChoice::FROM_NOT_SET) return absl::OkStatus();
  std::vector<std::string> warnings;
  absl::StatusOr<StoredRecord> best =
      LookUpBest(env_, part.resolved.key, part.target, request.nearest(), warnings);
  part.origin.mutable_warnings()->Add(warnings.begin(), warnings.end());
  if (absl::IsNotFound(best.status()) && !request.strict()) {
    part.origin.add_warnings(
        absl::StrCat("using the default schedule, as there is ", best.status().message()));
    return absl::OkStatus();
  }
  HONE_ASSIGN_OR_RETURN(part.best, std::move(best));
  const int threads = part.target.threads;
  HONE_ASSIGN_OR_RETURN(part.target, ParseTarget(part.best->record.target()));
  if (request.target_options().threads() > 0) part.target.threads = threads;
  return absl::OkStatus();
}

absl::Status Assembly::ChooseFor(Part& part) const {
  const ResolvedWorkload& resolved = part.resolved;
  v1::ScheduleChoice choice = part.task.schedule();
  if (choice.has_text() && choice.knobs().empty()) {
    HONE_RETURN_IF_ERROR(ParseChoice(choice, resolved, part.target).status());
    HONE_ASSIGN_OR_RETURN(part.best, FastestWithin(env_, resolved, part.target, choice.text()));
    if (part.best) choice.Clear();
  }
  HONE_ASSIGN_OR_RETURN(part.chosen,
                        ChooseSchedule(env_, resolved, part.target, choice, part.best));
  v1::Origin& origin = part.origin;
  origin.set_target(TargetText(part.target));
  *origin.mutable_signature() = SignatureOf(resolved.workload, part.target.device != Device::kCpu);
  origin.set_is_default(part.chosen.is_default);
  HONE_ASSIGN_OR_RETURN(*origin.mutable_schedule(),
                        resolved.InOwnNames(part.chosen.schedule, part.target));
  if (part.chosen.record) {
    HONE_ASSIGN_OR_RETURN(*origin.mutable_record(), resolved.Present(part.chosen.record->record));
  }
  if (graph_.is_model()) {
    *origin.mutable_task() = part.task;
    origin.mutable_task()->set_target(origin.target());
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Program> Assembly::Build() {
  for (Part& part : parts_) {
    if (!part.origin.has_record()) continue;
    const v1::Record& record = part.origin.record();
    if (record.outcome() != v1::OUTCOME_OK) {
      return AboutTask(part.task,
                       Unusable("of this record failed", record.outcome(), record.message()));
    }
    HONE_ASSIGN_OR_RETURN(part.kernel, env_.store.FindKernel(record.id()));
    part.origin.set_checked(part.kernel != nullptr);
  }
  v1::Program program;
  for (Part& part : parts_) {
    if (part.kernel == nullptr) HONE_RETURN_IF_ERROR(Compile(part.target));
    if (part.chosen.record && !part.origin.checked()) {
      HONE_RETURN_IF_ERROR(AboutTask(part.task, Check(part)));
    }
    v1::Kernel& summary = *part.origin.mutable_kernel() = *part.kernel;
    summary.clear_object();
    summary.clear_shared_object();
    v1::Program::Task& task = *program.add_tasks();
    *task.mutable_workload() = part.resolved.spec;
    task.set_target(part.origin.target());
    task.set_schedule(part.origin.schedule());
    (*task.mutable_kernel() = *part.kernel).clear_shared_object();
  }
  program.mutable_calls()->Add(graph_.calls.begin(), graph_.calls.end());
  return program;
}

absl::StatusOr<v1::Report> Assembly::Ask(v1::Lease lease) {
  *lease.mutable_workload() = graph_.spec;
  HONE_ASSIGN_OR_RETURN(std::vector<LeaseEvent> ends,
                        RunLeases(QueueFor(parts_[0].target), {lease}, keep_waiting_));
  HONE_RETURN_IF_ERROR(LeaseStatus(ends[0].report));
  return std::move(ends[0].report);
}

// All the kernels that this target lacks, side by side.
absl::Status Assembly::Compile(const Target& target) {
  std::vector<Part*> lacking;
  std::vector<v1::Lease> leases;
  for (Part& part : parts_) {
    if (part.kernel != nullptr || part.target != target) continue;
    lacking.push_back(&part);
    *leases.emplace_back().mutable_workload() = part.resolved.spec;
    leases.back().mutable_compile()->set_schedule(part.origin.schedule());
  }
  HONE_ASSIGN_OR_RETURN(std::vector<LeaseEvent> ends,
                        RunLeases(QueueFor(target), leases, keep_waiting_));
  for (size_t i = 0; i < lacking.size(); ++i) {
    HONE_RETURN_IF_ERROR(AboutTask(lacking[i]->task, LeaseStatus(ends[i].report)));
    lacking[i]->kernel =
        std::make_shared<const v1::Kernel>(std::move(*ends[i].report.mutable_kernel()));
  }
  return absl::OkStatus();
}

// Has a runner check a record's rebuilt kernel, if one fits, and stores what it finds.
absl::Status Assembly::Check(Part& part) {
  Trial trial{.stored = *part.chosen.record, .kernel = part.kernel, .keep_kernel = true};
  const absl::StatusOr<v1::Record> result = RunCheck(part, trial);
  if (absl::IsInvalidArgument(result.status()) || absl::IsNotFound(result.status())) {
    part.origin.add_warnings(
        absl::StrCat("the kernel of record ", trial.stored.record.id(),
                     " was built anew and is unchecked: ", result.status().message()));
    return absl::OkStatus();
  }
  HONE_RETURN_IF_ERROR(result.status());
  if (IsCircumstantial(result->outcome())) {
    // The machine may be at fault, so the record stands and the next build tries again.
    return Unusable("was built anew and could not be checked", result->outcome(),
                    result->message());
  }
  trial.stored.record.set_outcome(result->outcome());
  trial.stored.record.set_message(result->message());
  HONE_RETURN_IF_ERROR(env_.store.AddCheck(trial));
  part.origin.set_checked(result->outcome() == v1::OUTCOME_OK);
  if (part.origin.checked()) return absl::OkStatus();
  return Unusable("was built anew and failed its check", result->outcome(), result->message());
}

// NotFound if no runner fits.
absl::StatusOr<v1::Record> Assembly::RunCheck(const Part& part, const Trial& trial) {
  WorkQueue& queue = QueueFor(part.target);
  if (queue.staff().runners > 0) {
    HONE_ASSIGN_OR_RETURN(std::string baseline, PlanDefault(env_, part.resolved, part.target));
    Pipeline pipeline(queue, part.resolved, part.target, {.baseline = std::move(baseline)});
    pipeline.Add({.trial = trial, .purpose = v1::PURPOSE_CHECK});
    while (queue.staff().runners > 0) {
      HONE_RETURN_IF_ERROR(keep_waiting_(queue.MissingBuilder()));
      pipeline.Submit();
      std::vector<LeaseEvent> events = queue.Wait(Caller<v1::Download>::kPatience);
      HONE_ASSIGN_OR_RETURN(const std::vector<Candidate> results, pipeline.Take(events));
      if (!results.empty()) return results[0].record();
    }
  }
  return absl::NotFoundError("no runner fits its target");
}

WorkQueue& Assembly::QueueFor(const Target& target) {
  const auto [entry, added] = queues_.try_emplace(TargetText(target), env_.dispatcher, priority_);
  if (added) entry->second.SetTarget(target);
  return entry->second;
}

}  // namespace hone
