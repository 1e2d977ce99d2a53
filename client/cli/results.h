#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/v1/tuning.pb.h"

// Records and jobs, for people.

namespace hone {

// "1.23 ms, 218 GFLOP/s", or the kind of failure.
std::string SpeedText(const v1::Record& record);

// The same for a job's best on one target, with its gain over the first trial. For a model, it is
// the estimated time of a run.
std::string BestText(const v1::Job& job, const v1::Progress& progress);

// For each target of a job, the sum of its tasks' progress. That of a plain workload stays as it
// is.
std::vector<v1::Progress> ProgressByTarget(const v1::Job& job);

// "2 timeout, 1 crash"; empty if no trial failed.
std::string FailuresText(const v1::Progress& progress);

std::string StateText(v1::JobState state);  // "running".

// Its facts, and then its schedule.
void PrintRecord(const v1::Record& record);

struct TaskResult {
  v1::Task task;
  std::optional<v1::Record> record;
  std::string note;
};
// A line for each of a model's tasks, with its part of the model's time where that is known.
void PrintTaskResults(const std::vector<TaskResult>& results, const std::string& note_heading);

// For each target: what the job did, and the best record with its schedule or a model's tasks.
void PrintJobSummary(const v1::Job& job);

}  // namespace hone
