#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/schedule/schedule.h"
#include "common/target/target.h"
#include "common/workload/workload.h"

namespace hone {

// Returns the number in the environment variable `name`, if that is set.
uint64_t Setting(const char* name, uint64_t fallback);

// A small workload and a legal schedule of it, for a target that this machine can run.
struct Case {
  uint64_t seed;
  std::string source;
  std::string params;  // As on a command line.
  Workload workload;
  Target target;
  Schedule schedule;

  std::string Description() const;
};

// The workload is random, or a built-in one with random parameters. The schedule is a random point
// of the generated space, or made of random steps. One seed gives one case on one kind of machine.
// A `source` that is not empty is used in place of the random workload.
Case RandomCase(uint64_t seed, const std::string& source = "");

// The same for an emulated GPU. Half the workloads are products of the types that tensor cores
// take.
Case RandomGpuCase(uint64_t seed, const std::string& source = "");

// A product on the tensor cores of an emulated GPU. Half are of f32, at a level that rounds
// factors.
Case RandomTensorCoreCase(uint64_t seed);

// Gives a workload a random target and schedule, as those two do, but without buckets. The schedule
// is from the space if `generated` is set. Returns nothing if the schedules that it tries would
// take too long to emulate. The case has no source.
std::optional<Case> RandomCaseOf(const Workload& workload, Device device, bool generated,
                                 uint64_t seed);

}  // namespace hone
