#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "builder_worker/compile.h"
#include "common/kernel/abi.h"
#include "common/workload/sizes.h"
#include "runner_agent/check/test_data.h"
#include "tests/builder_worker/property/random_case.h"

namespace hone {

struct LoadedKernel {
  using Function = std::function<absl::Status(const KernelCall&)>;

  KernelObject object;
  Function prepare;
  Function run;
};

// Links and loads an x86-64 object. It stays loaded until the process ends.
absl::StatusOr<LoadedKernel> LoadKernel(const KernelObject& object);

// Compiles, by way of the schedule's text.
absl::StatusOr<KernelObject> CompileByText(const Case& test);

// Compiles and loads.
absl::StatusOr<LoadedKernel> Build(const Case& test);

// Calls the kernel over poison, with a guard page at the start or the end of each buffer, and
// compares every element of the outputs with the interpreter's.
absl::Status RunOnce(const Case& test, const LoadedKernel& kernel, const Recipe& recipe,
                     bool at_end, const SizePoint& point = {});

// Returns the interpreter's value of every element of the outputs, on data of this recipe.
std::vector<double> Interpret(const Workload& workload, Recipe recipe, uint64_t seed);

// RunOnce on real numbers, and on small whole ones, where one lost term shows even in a long sum.
// A workload with sizes is checked at both ends of its range, and at random points.
absl::Status Check(const Case& test, const LoadedKernel& kernel);

}  // namespace hone
