#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "common/target/target.h"
#include "coordinator/dispatch/health.h"
#include "hone/v1/types.pb.h"

namespace hone {

// All that decides which work a worker may be given.
struct WorkerProfile {
  int64_t id = 0;
  std::shared_ptr<const v1::WorkerInfo> info;
  std::optional<Target> target;  // A runner's.
  Health health;
};

// What some work asks of its workers.
struct Demand {
  std::optional<Target> target;  // Nothing fits until it is known.
  std::string runner;            // If it is not empty, the only one to use.
  int cuda_version = 0;          // Of the newest kernel that runners have to load.
  bool source_only = false;      // Builders only print source, and compile nothing.
};

// The workers that fit a demand. A runner in its first calibration counts.
struct Staff {
  int builders = 0;
  int runners = 0;
  std::string compiler;  // Of the builder that joined last.
};

struct Match {
  Staff staff;
  std::set<int64_t> workers;  // Those that may be given the work now.
  // "a builder for cpu" and "a runner for ...", or nothing if some fit.
  std::string missing_builder;
  std::string missing_runner;
};

// Whether kernels for `target` are NVRTC's work.
bool NeedsNvrtc(const Target& target);

// What a record names as the maker of `builder`'s kernels for `target`.
std::string CompilerOf(const v1::WorkerInfo& builder, const Target& target);

// Whether a driver loads a kernel. Both versions are as in WorkerInfo.cuda_version.
bool DriverLoads(int driver_version, int kernel_version);

// `workers` are in the order of joining, and none is draining. Where no other can join
// (`is_private`), a builder that lacks something is given the work anyway, and says what it lacks.
Match MatchWorkers(const Demand& demand, std::span<const WorkerProfile* const> workers,
                   bool is_private);

}  // namespace hone
