#include "client/cli/results.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "client/cli/tasks.h"
#include "client/cli/text.h"
#include "common/rpc/applied_steps.h"
#include "common/rpc/messages.h"

namespace hone {
namespace {

void PrintWithSchedule(const Table& facts, const v1::Record& record) {
  Print(TableText(facts));
  if (record.schedule().empty()) return;
  const std::string text = AppliedSteps(record);
  Print("\n    " + absl::StrReplaceAll(absl::StripAsciiWhitespace(text), {{"\n", "\n    "}}));
}

// How near a record is to what its device can do.
void AddLimits(const v1::Record& record, Table& facts) {
  const v1::Limits& limits = record.limits();
  if (record.seconds() <= 0 || limits.operations_per_second() <= 0 ||
      limits.bytes_per_second() <= 0) {
    return;
  }
  const double compute = record.operations() / limits.operations_per_second() / record.seconds();
  const double memory = limits.bytes() / limits.bytes_per_second() / record.seconds();
  facts.push_back(
      {"compute",
       absl::StrFormat("%.0f%% of the limit for f32 multiply-adds, %s%s", 100 * compute,
                       RateText(limits.operations_per_second(), 1),
                       compute > 1.05 ? "; narrower types and skipped zeros can pass it" : "")});
  facts.push_back(
      {"memory",
       absl::StrFormat("%.0f%% of the limit for %.3g MB of arguments, %.0f GB/s", 100 * memory,
                       limits.bytes() / 1e6, limits.bytes_per_second() / 1e9)});
}

std::string WorkText(const v1::Progress& progress) {
  std::string text = CountText(progress.trials_done(), "trial");
  if (progress.trials_done() > 0)
    absl::StrAppend(&text, " in ", SecondsText(progress.elapsed_seconds()));
  if (progress.earlier_trials() > 0) {
    absl::StrAppend(&text, ", after ", progress.earlier_trials(), " earlier");
  }
  if (!progress.end_reason().empty()) absl::StrAppend(&text, "; ", progress.end_reason());
  return text;
}

// Free of the machine's drift, where the record has such a time.
v1::Record Ranked(v1::Record record) {
  if (record.ranked_seconds() > 0) record.set_seconds(record.ranked_seconds());
  return record;
}

std::string EstimateText(const v1::Estimate& estimate) {
  if (estimate.timed_tasks() == 0) return "none";
  std::string text = absl::StrCat("an estimated ", SecondsText(estimate.seconds()), " a run");
  if (estimate.timed_tasks() < estimate.tasks()) {
    absl::StrAppend(&text, " in ", estimate.timed_tasks(), " of ", estimate.tasks(), " tasks");
  }
  if (const double gain = estimate.first_seconds() / estimate.seconds(); gain >= 1.005) {
    absl::StrAppendFormat(&text, ", %.2fx as fast as the first trials", gain);
  }
  return text;
}

void PrintTasksOf(const v1::Job& job, const std::string& target) {
  std::vector<TaskResult> results;
  for (const v1::Progress& progress : job.progress()) {
    if (progress.target() != target) continue;
    TaskResult& result = results.emplace_back(
        TaskResult{.task = progress.task(), .note = absl::StrCat(progress.trials_done())});
    if (progress.task().has_schedule() ? progress.has_job_best() : progress.has_best()) {
      result.record = progress.task().has_schedule() ? progress.job_best() : progress.best();
    }
  }
  Print("");
  PrintTaskResults(results, "TRIALS");
}

void AddUp(const v1::Progress& part, v1::Progress& sum) {
  sum.set_trials_done(sum.trials_done() + part.trials_done());
  sum.set_earlier_trials(sum.earlier_trials() + part.earlier_trials());
  if (!part.waiting_for().empty()) sum.set_waiting_for(part.waiting_for());
  // It has ended when all have, for the reason of the last.
  if (!sum.end_reason().empty() &&
      (part.end_reason().empty() || part.elapsed_seconds() > sum.elapsed_seconds())) {
    sum.set_end_reason(part.end_reason());
  }
  sum.set_elapsed_seconds(std::max(sum.elapsed_seconds(), part.elapsed_seconds()));
  auto& failures = *sum.mutable_failures();
  for (const v1::FailureCount& failure : part.failures()) {
    const auto known = std::ranges::find(failures, failure.outcome(), &v1::FailureCount::outcome);
    if (known == failures.end()) {
      *failures.Add() = failure;
    } else {
      known->set_count(known->count() + failure.count());
    }
  }
}

}  // namespace

std::string SpeedText(const v1::Record& record) {
  if (record.outcome() != v1::OUTCOME_OK) return OutcomeText(record.outcome());
  if (record.operations() <= 0) return SecondsText(record.seconds());
  return SecondsText(record.seconds()) + ", " + RateText(record.operations(), record.seconds());
}

std::string BestText(const v1::Job& job, const v1::Progress& progress) {
  for (const v1::Estimate& estimate : job.estimates()) {
    if (estimate.target() == progress.target()) return EstimateText(estimate);
  }
  if (!progress.has_best()) return "none";
  std::string text = SpeedText(progress.best());
  // After earlier jobs, this one's first trial is an arbitrary schedule and no baseline.
  const double gain = progress.first_seconds() / Ranked(progress.best()).seconds();
  if (progress.earlier_trials() == 0 && gain >= 1.005) {
    absl::StrAppendFormat(&text, ", %.2fx as fast as the first trial", gain);
  }
  return text;
}

std::vector<v1::Progress> ProgressByTarget(const v1::Job& job) {
  std::vector<v1::Progress> sums;
  for (const v1::Progress& part : job.progress()) {
    const auto sum = std::ranges::find(sums, part.target(), &v1::Progress::target);
    if (sum == sums.end()) {
      sums.push_back(part);
    } else {
      AddUp(part, *sum);
    }
  }
  return sums;
}

std::string FailuresText(const v1::Progress& progress) {
  return absl::StrJoin(progress.failures(), ", ", [](std::string* text, const auto& failure) {
    absl::StrAppend(text, failure.count(), " ", OutcomeText(failure.outcome()));
  });
}

std::string StateText(v1::JobState state) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::JobState_Name(state), "JOB_STATE_"));
}

void PrintRecord(const v1::Record& record) {
  Table facts = {{record.outcome() == v1::OUTCOME_OK ? "time" : "outcome", SpeedText(record)}};
  if (!record.samples().empty()) {
    const auto [low, high] = std::ranges::minmax(record.samples());
    facts.push_back(
        {"samples", absl::StrFormat("%d, from %s to %s%s", record.samples_size(), SecondsText(low),
                                    SecondsText(high), record.disturbed() ? "; disturbed" : "")});
  }
  if (record.ratio() > 0) {
    facts.push_back({"ratio", absl::StrFormat("%.3f of the time of record %s, the best before it",
                                              record.ratio(), record.reference_id())});
  }
  AddLimits(record, facts);
  facts.push_back({"target", record.target()});
  facts.push_back(
      {"record",
       absl::StrFormat("%s, %sby %s at %s", record.id(), record.confirmed() ? "confirmed " : "",
                       record.runner(), TimeText(FromTimestamp(record.create_time())))});
  PrintWithSchedule(facts, record);
}

void PrintTaskResults(const std::vector<TaskResult>& results, const std::string& note_heading) {
  double total = 0;
  for (const auto& [task, record, note] : results) {
    if (record) total += task.weight() * Ranked(*record).seconds();
  }
  Table table = {{"SHARE", "CALLS", "EACH", note_heading, "LAYERS", "SHAPES"}};
  for (const auto& [task, record, note] : results) {
    const v1::Record ranked = Ranked(record.value_or(v1::Record()));
    table.push_back(
        {record ? absl::StrFormat("%.1f%%", 100 * task.weight() * ranked.seconds() / total) : "-",
         absl::StrCat(task.weight()), record ? SpeedText(ranked) : "-", note, LayersText(task),
         task.shapes()});
  }
  Print(TableText(table));
}

void PrintJobSummary(const v1::Job& job) {
  bool first = true;
  for (const v1::Progress& progress : ProgressByTarget(job)) {
    if (!std::exchange(first, false)) Print("");
    Table facts = {{"workload", job.workload()},
                   {"target", progress.target()},
                   {"job", absl::StrCat(job.id(), ": ", WorkText(progress))}};
    for (const v1::FailureCount& failure : progress.failures()) {
      facts.push_back(
          {"failed", absl::StrFormat("%d %s; the first: %s", failure.count(),
                                     OutcomeText(failure.outcome()), failure.message())});
    }
    if (progress.has_task()) {
      facts.push_back({"best", BestText(job, progress)});
      Print(TableText(facts));
      PrintTasksOf(job, progress.target());
      continue;
    }
    if (progress.has_job_best() && progress.best().job_id() != job.id() &&
        progress.job_best().id() != progress.best().id()) {
      facts.push_back({"its best", absl::StrCat(SpeedText(progress.job_best()), " (record ",
                                                progress.job_best().id(), ")")});
    }
    facts.push_back({"best", BestText(job, progress)});
    if (progress.has_best()) facts.push_back({"record", progress.best().id()});
    PrintWithSchedule(facts, progress.best());
  }
}

}  // namespace hone
