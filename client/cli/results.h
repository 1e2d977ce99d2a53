#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/v1/tuning.pb.h"

// These functions write records and jobs for people.

namespace hone {

// Returns text like "1.23 ms, 218 GFLOP/s", or the kind of failure.
std::string SpeedText(const v1::Record& record);

// Returns the same for a job's best on one target, with its gain once that is known. For a model,
// it gives the estimated time of a run.
std::string BestText(const v1::Totals& totals);

// Returns text like "2 timeout, 1 crash", which is empty if no trial failed.
std::string FailuresText(const v1::Totals& totals);

std::string StateText(v1::JobState state);  // "running".

// Prints a record's facts, and then its schedule.
void PrintRecord(const v1::Record& record);

struct TaskResult {
  v1::Task task;
  std::optional<v1::Record> record;
  std::string note;
};
// Prints a line for each of a model's tasks, with its share of the model's time if that is known.
void PrintTaskResults(const std::vector<TaskResult>& results, const std::string& note_heading);

// Prints, for each target, what the job did, and the best schedule or a model's tasks.
void PrintJobSummary(const v1::Job& job);

}  // namespace hone
