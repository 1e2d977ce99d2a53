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

// The facts about a worker that decide which work it may be given.
struct WorkerProfile {
  int64_t id = 0;
  std::shared_ptr<const v1::WorkerInfo> info;
  std::optional<Target> target;  // Only a runner has one.
  Health health;
};

// What some work asks of its workers.
struct Demand {
  std::optional<Target> target;  // Nothing fits until it is known.
  std::string runner;            // If it is not empty, no other runner may be used.
  std::string language;      // Builders must compile users' kernels in this, unless it is empty.
  int cuda_version = 0;      // Runners have to load kernels up to this version.
  bool any_model = false;    // Any runner that can run the kernels will do.
  bool source_only = false;  // Builders only print source, and compile nothing.
};

// The workers that fit a demand.
struct Capacity {
  // Returns whether one of the builders has the compiler that made `kernel`. If none has, the
  // kernel may have faults that were mended since, and must be built again.
  bool IsCurrent(const v1::Kernel& kernel) const {
    return kernel_compilers.contains(kernel.compiler());
  }

  int runners = 0;                         // A runner in its first calibration counts.
  int builds = 0;                          // The builders can do this many at once.
  std::string compiler;                    // This is CompilerOf the builder that joined last.
  std::set<std::string> kernel_compilers;  // These are the builders' values of Kernel.compiler.
};

struct Match {
  Capacity capacity;
  std::set<int64_t> workers;  // These may be given the work now.
  // These read "a builder for cpu" and "a runner for ...". Each is empty if some worker fits.
  std::string missing_builder;
  std::string missing_runner;
};

// Returns whether kernels for `target` are NVRTC's work.
bool NeedsNvrtc(const Target& target);

// Returns the Kernel.compiler of what a builder makes for a demand with this language.
std::string KernelCompilerOf(const v1::WorkerInfo& builder, const std::string& language);

// Both return what a record names as the maker of a kernel for `target`.
std::string CompilerOf(const v1::Kernel& kernel, const Target& target);
std::string CompilerOf(const v1::WorkerInfo& builder, const std::string& language,
                       const Target& target);

// Returns whether a driver loads a kernel. Both versions are as in WorkerInfo.cuda_version.
bool DriverLoads(int driver_version, int kernel_version);

// `workers` are in the order of joining, and none is draining. Where no other can join
// (`is_private`), a builder that lacks something is given the work anyway, and says what it lacks.
Match MatchWorkers(const Demand& demand, std::span<const WorkerProfile* const> workers,
                   bool is_private);

}  // namespace hone
