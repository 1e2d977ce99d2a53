#include "coordinator/library/selection.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "coordinator/library/basis.h"
#include "coordinator/library/in_parallel.h"
#include "coordinator/request/inputs.h"

namespace hone {
namespace {

// Looks up the best, unless the task names another schedule.
absl::Status StartFromBest(Store& store, const v1::KernelRequest& request, const v1::Task& task,
                           const ResolvedWorkload& resolved, Selection::Choice& choice) {
  if (task.schedule().from_case() != v1::ScheduleChoice::FROM_NOT_SET) return absl::OkStatus();
  std::vector<std::string> warnings;
  absl::StatusOr<StoredRecord> best =
      LookUpBest(store, task.workload_key(), choice.target, request.nearest(), warnings);
  if (best.ok() && resolved.IsDamaged(best->record)) best = DamagedBest(best->record);
  choice.origin.mutable_warnings()->Add(warnings.begin(), warnings.end());
  if (absl::IsNotFound(best.status()) && !request.strict()) {
    choice.origin.add_warnings(
        absl::StrCat("using the default schedule, as there is ", best.status().message()));
    return absl::OkStatus();
  }
  HONE_ASSIGN_OR_RETURN(choice.record, std::move(best));
  return absl::OkStatus();
}

// Drops a stricter level's best that the default schedule is likely to beat. Otherwise the choice
// moves to the best's target, which `nearest` may have taken, but keeps the threads that were asked
// for.
absl::Status SettleOnBest(const ScheduleChooser& chooser, const v1::KernelRequest& request,
                          Selection::Choice& choice) {
  if (!choice.record) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(Target own, ParseTarget(choice.record->record.target()));
  HONE_ASSIGN_OR_RETURN(const bool outrun,
                        request.strict() ? false : chooser.DefaultOutruns(*choice.record));
  if (outrun) {
    choice.origin.clear_warnings();
    choice.origin.add_warnings(absl::StrCat(
        "using the default schedule of --math ", std::string(MathName(choice.target.math)),
        ", which is estimated to beat the best record, of ", std::string(MathName(own.math)),
        " (--strict takes that)"));
    choice.record.reset();
    return absl::OkStatus();
  }
  if (request.target_options().threads() > 0) own.threads = choice.target.threads;
  choice.target = std::move(own);
  return absl::OkStatus();
}

// A template stands for the fastest record within it, if there is one.
absl::Status Choose(const ScheduleChooser& chooser, v1::ScheduleChoice asked,
                    Selection::Choice& choice) {
  if (asked.has_text() && asked.knobs().empty()) {
    HONE_RETURN_IF_ERROR(chooser.CheckText(asked));
    HONE_ASSIGN_OR_RETURN(choice.record, chooser.FastestWithin(asked.text()));
    if (choice.record) asked.Clear();
  }
  HONE_ASSIGN_OR_RETURN(static_cast<ChosenSchedule&>(choice),
                        chooser.ChooseSchedule(asked, choice.record));
  if (choice.record) {
    // A stricter level's record ships as it was measured, under its own target.
    HONE_ASSIGN_OR_RETURN(choice.target, ParseTarget(choice.record->record.target()));
  }
  const ResolvedWorkload& resolved = chooser.resolved;
  v1::Origin& origin = choice.origin;
  origin.set_target(TargetText(choice.target));
  if (origin.has_task()) origin.mutable_task()->set_target(origin.target());
  *origin.mutable_signature() =
      SignatureOf(resolved.workload, choice.target.device != Device::kCpu);
  origin.set_is_default(choice.is_default);
  HONE_ASSIGN_OR_RETURN(*origin.mutable_schedule(),
                        resolved.InOwnNames(choice.schedule, choice.target));
  if (!choice.record) return absl::OkStatus();
  v1::Record& record = *origin.mutable_record();
  HONE_ASSIGN_OR_RETURN(record, resolved.Present(choice.record->record));
  if (record.outcome() != v1::OUTCOME_OK) return absl::OkStatus();
  HONE_ASSIGN_OR_RETURN(const auto best, chooser.Best());
  record.set_shown_seconds(ShownSeconds(record, best ? best->record : record, origin.has_task()));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Selection> Selection::Create(Store& store, const Planner& planner,
                                            const Machines& machines,
                                            const v1::KernelRequest& request) {
  if (!request.model_options().only().empty()) {
    return absl::InvalidArgumentError("a whole model needs all of its tasks, not only some");
  }
  HONE_ASSIGN_OR_RETURN(TaskGraph graph,
                        TaskGraph::Create(store, planner, machines, {request, request.target()}));
  HONE_RETURN_IF_ERROR(graph.CheckInputs(request.inputs()));
  HONE_ASSIGN_OR_RETURN(v1::Basis basis, BasisOf(store, machines, graph, request.target_options()));
  std::vector<Choice> choices;
  std::vector<std::string> misses;
  for (const absl::StatusOr<Target>& target :
       graph.LookUpTargets(store, machines, request.target_options())) {
    const auto& [task, resolved] = graph.tasks[choices.size()];
    HONE_ASSIGN_OR_RETURN(choices.emplace_back().target, target);
    choices.back().asked_math = target->math;
    const absl::Status found = StartFromBest(store, request, task, resolved, choices.back());
    if (!absl::IsNotFound(found)) HONE_RETURN_IF_ERROR(found);
    if (!found.ok()) misses.emplace_back(AboutTask(task, found).message());
  }
  if (!misses.empty()) {
    const std::string heading = absl::StrCat("no record for ", misses.size(), " of the model's ",
                                             choices.size(), " tasks:\n");
    return absl::NotFoundError((graph.is_model() ? heading : "") + absl::StrJoin(misses, "\n"));
  }
  HONE_RETURN_IF_ERROR(InParallel(choices.size(), [&](size_t i) {
    const auto& [task, resolved] = graph.tasks[i];
    Choice& choice = choices[i];
    const ScheduleChooser chooser{store, planner, resolved, choice.target};
    if (graph.is_model()) *choice.origin.mutable_task() = task;
    HONE_RETURN_IF_ERROR(AboutTask(task, SettleOnBest(chooser, request, choice)));
    return AboutTask(task, Choose(chooser, task.schedule(), choice));
  }));
  return Selection{std::move(graph), std::move(choices), request.strict(),
                   InputsForRunners(request.inputs()), std::move(basis)};
}

}  // namespace hone
