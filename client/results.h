#pragma once

#include <string>

#include "hone/v1/tuning.pb.h"

// Records and jobs, for people.

namespace hone {

// "1.23 ms, 218 GFLOP/s", or the kind of failure.
std::string SpeedText(const v1::Record& record);

// The same for a job's best, with its gain over the first trial.
std::string BestText(const v1::Progress& progress);

// "2 timeout, 1 crash"; empty if no trial failed.
std::string FailuresText(const v1::Progress& progress);

std::string StateText(v1::JobState state);  // "running".

// Its facts, and then its schedule.
void PrintRecord(const v1::Record& record);

// For each target: what the job did, and the best record with its schedule.
void PrintJobSummary(const v1::Job& job);

}  // namespace hone
