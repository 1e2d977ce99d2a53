#pragma once

namespace hone {

// What is known of one task of a job when its next trials are given out.
struct TaskStanding {
  int calls = 1;
  double seconds = 0;        // Of its best.
  double limit_seconds = 0;  // The least that its device could take; 0 if that is unknown.
  int trials = 0;            // Of any job, those under way included.
  int trials_since_gain = 0;
};

// In proportion to the seconds that a few more trials are likely to take off a run of the model.
double LikelyGain(const TaskStanding& task);

}  // namespace hone
