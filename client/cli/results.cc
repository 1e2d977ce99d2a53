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

// Says how near a record is to what its device can do.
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
       absl::StrFormat(
           "%.0f%% of the limit for f32 multiply-adds, %s%s", 100 * compute,
           RateText(limits.operations_per_second(), 1),
           compute > 1.05 ? "; rewrites, narrower types and skipped zeros can pass it" : "")});
  facts.push_back(
      {"memory",
       absl::StrFormat("%.0f%% of the limit for %.3g MB of arguments, %.0f GB/s", 100 * memory,
                       limits.bytes() / 1e6, limits.bytes_per_second() / 1e9)});
}

std::string WorkText(const v1::Totals& totals) {
  std::string text = CountText(totals.trials_done(), "trial");
  if (totals.trials_done() > 0)
    absl::StrAppend(&text, " in ", SecondsText(totals.elapsed_seconds()));
  if (totals.earlier_trials() > 0) {
    absl::StrAppend(&text, ", after ", totals.earlier_trials(), " earlier");
  }
  if (!totals.end_reason().empty()) absl::StrAppend(&text, "; ", totals.end_reason());
  return text;
}

std::string TimeAndRateText(double seconds, double operations) {
  if (operations <= 0) return SecondsText(seconds);
  return SecondsText(seconds) + ", " + RateText(operations, seconds);
}

void PrintTasksOf(const v1::Job& job, const std::string& target) {
  std::vector<TaskResult> results;
  for (const v1::Progress& progress : job.progress()) {
    if (progress.target() != target) continue;
    results.push_back({.task = progress.task(), .note = absl::StrCat(progress.trials_done())});
    if (progress.has_shown()) results.back().record = progress.shown();
  }
  Print("");
  PrintTaskResults(results, "TRIALS");
}

// Describes hone's own kernel for the formula of a user's kernel.
std::string GeneratedText(const v1::Progress& progress) {
  const v1::Record& own = progress.generated();
  if (own.outcome() != v1::OUTCOME_OK) return OutcomeText(own.outcome()) + ": " + own.message();
  const double ratio = own.ratio();
  return absl::StrFormat(
      "%s, %.2fx as fast as yours (%s)",
      TimeAndRateText(ratio * progress.shown().shown_seconds(), own.operations()), 1 / ratio,
      own.id().empty() ? "untuned; --formula tunes and builds it"
                       : "record " + own.id() + "; --formula builds it");
}

void AddPoints(const v1::Record& record, Table& facts) {
  for (const v1::PointTime& point : record.points()) {
    facts.push_back(
        {"at " + point.point(), absl::StrFormat("%s, %.3g GFLOP/s", SecondsText(point.seconds()),
                                                point.operations() / point.seconds() / 1e9)});
  }
}

}  // namespace

std::string SpeedText(const v1::Record& record) {
  if (record.outcome() != v1::OUTCOME_OK) return OutcomeText(record.outcome());
  return TimeAndRateText(record.has_shown_seconds() ? record.shown_seconds() : record.seconds(),
                         record.operations());
}

std::string BestText(const v1::Totals& totals) {
  if (totals.timed_tasks() == 0) return "none";
  std::string text = totals.of_model()
                         ? absl::StrCat("an estimated ", SecondsText(totals.seconds()), " a run")
                         : TimeAndRateText(totals.seconds(), totals.operations());
  if (totals.timed_tasks() < totals.tasks()) {
    absl::StrAppend(&text, " in ", totals.timed_tasks(), " of ", totals.tasks(), " tasks");
  }
  if (totals.gain() >= 1.005) {
    absl::StrAppendFormat(&text, ", %.2fx as fast as the first trial%s%s", totals.gain(),
                          totals.of_model() ? "s" : "",
                          totals.gain_disturbed() ? " (disturbed)" : "");
  }
  return text;
}

std::string FailuresText(const v1::Totals& totals) {
  return absl::StrJoin(totals.failures(), ", ", [](std::string* text, const auto& failure) {
    absl::StrAppend(text, failure.count(), " ", OutcomeText(failure.outcome()));
  });
}

std::string StateText(v1::JobState state) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::JobState_Name(state), "JOB_STATE_"));
}

void PrintRecord(const v1::Record& record) {
  Table facts = {{record.outcome() == v1::OUTCOME_OK ? "time" : "outcome", SpeedText(record)}};
  if (record.has_shown_seconds() && record.shown_seconds() != record.seconds()) {
    facts[0][1] += ", going by its rank";
  }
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
  AddPoints(record, facts);
  facts.push_back({"target", ShortTargetText(record.target())});
  facts.push_back(
      {"record",
       absl::StrFormat("%s, %sby %s at %s", record.id(), record.confirmed() ? "confirmed " : "",
                       record.runner(), TimeText(FromTimestamp(record.create_time())))});
  PrintWithSchedule(facts, record);
}

void PrintTaskResults(const std::vector<TaskResult>& results, const std::string& note_heading) {
  double total = 0;
  for (const auto& [task, record, note] : results) {
    if (record) total += task.weight() * record->shown_seconds();
  }
  Table table = {{"SHARE", "CALLS", "EACH", note_heading, "LAYERS", "SHAPES"}};
  for (const auto& [task, record, note] : results) {
    const double seconds = record ? record->shown_seconds() : 0;
    table.push_back(
        {record ? absl::StrFormat("%.1f%%", 100 * task.weight() * seconds / total) : "-",
         absl::StrCat(task.weight()), record ? TimeAndRateText(seconds, record->operations()) : "-",
         note, LayersText(task), task.shapes()});
  }
  Print(TableText(table));
}

void PrintJobSummary(const v1::Job& job) {
  for (const v1::Totals& totals : job.totals()) {
    if (&totals != &job.totals(0)) Print("");
    Table facts = {{"workload", job.workload()},
                   {"target", ShortTargetText(totals.target())},
                   {"job", absl::StrCat(job.id(), ": ", WorkText(totals))}};
    for (const v1::FailureCount& failure : totals.failures()) {
      facts.push_back(
          {"failed", absl::StrFormat("%d %s; the first: %s", failure.count(),
                                     OutcomeText(failure.outcome()), failure.message())});
    }
    if (totals.disturbed_trials() > 0) {
      facts.push_back(
          {"disturbed",
           absl::StrCat(CountText(totals.disturbed_trials(), "trial"),
                        " shared the device with other programs, so times may be too long")});
    }
    if (totals.of_model()) {
      facts.push_back({"best", BestText(totals)});
      Print(TableText(facts));
      PrintTasksOf(job, totals.target());
      continue;
    }
    const v1::Progress& progress =
        *std::ranges::find(job.progress(), totals.target(), &v1::Progress::target);
    const v1::Record& shown = progress.shown();
    const v1::Record& own = progress.job_best();
    if (progress.has_job_best() && shown.job_id() != job.id() && own.id() != shown.id()) {
      facts.push_back({"its best", absl::StrCat(SpeedText(own), " (record ", own.id(), ")")});
    }
    facts.push_back({"best", BestText(totals)});
    if (progress.has_shown()) facts.push_back({"record", shown.id()});
    if (progress.has_generated()) facts.push_back({"hone's own", GeneratedText(progress)});
    PrintWithSchedule(facts, shown);
  }
}

}  // namespace hone
