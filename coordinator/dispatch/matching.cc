#include "coordinator/dispatch/matching.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "coordinator/request/targets.h"

namespace hone {
namespace {

using Profiles = std::vector<const WorkerProfile*>;

int CudaMajor(int version) { return version / 1000; }

int CudaVersionOf(const WorkerProfile* worker) { return worker->info->cuda_version(); }

int OldestCuda(const Profiles& workers) {
  return workers.empty() ? 0 : CudaVersionOf(std::ranges::min(workers, {}, CudaVersionOf));
}

bool CanCompile(const v1::WorkerInfo& builder, const Demand& demand) {
  const Target& target = *demand.target;
  if (!demand.language.empty() && !builder.source_compilers().contains(demand.language))
    return false;
  if (target.device == Device::kCpu) return std::ranges::count(builder.devices(), "cpu") > 0;
  if (demand.source_only || !NeedsNvrtc(target)) return true;
  return std::ranges::count(builder.compute_capabilities(),
                            ComputeCapability(target.model).value_or(0)) > 0;
}

// Keeps the runners that some builder can serve, and then the builders that serve all of those, so
// that any kernel may go to any runner. Returns what a runner lacks, if none is left.
std::string MatchCudaVersions(const Demand& demand, Profiles& builders, Profiles& runners) {
  if (runners.empty()) return "";
  const int needed = std::max(demand.cuda_version, OldestCuda(builders));
  std::erase_if(runners, [&](auto* runner) { return !DriverLoads(CudaVersionOf(runner), needed); });
  if (runners.empty()) return absl::StrCat(" with a driver for CUDA ", CudaMajor(needed));
  const int driver = OldestCuda(runners);
  std::erase_if(builders,
                [&](auto* builder) { return !DriverLoads(driver, CudaVersionOf(builder)); });
  return "";
}

// Adds the runners that are fit to time. If none is, returns what is wrong with them.
std::string MatchHealth(const Profiles& runners, Match& match) {
  const WorkerProfile* quietest = nullptr;
  bool any_ok = false;
  for (const WorkerProfile* runner : runners) {
    const Health& health = runner->health;
    if (health.state == Health::State::kOk) {
      match.workers.insert(runner->id);
      ++match.capacity.runners;
      any_ok = true;
    } else if (health.state == Health::State::kCalibrating) {
      ++match.capacity.runners;
    } else if (health.state == Health::State::kNoisy &&
               (quietest == nullptr || health.last.noise < quietest->health.last.noise)) {
      quietest = runner;
    }
  }
  if (!any_ok && quietest != nullptr) {
    match.workers.insert(quietest->id);
    ++match.capacity.runners;
  }
  if (runners.empty() || match.capacity.runners > 0) return "";
  return absl::StrCat(" in good health ('", runners[0]->info->name(), "' is ",
                      runners[0]->health.Word(), ")");
}

}  // namespace

bool NeedsNvrtc(const Target& target) { return target.device == Device::kCuda && !target.emulated; }

std::string KernelCompilerOf(const v1::WorkerInfo& builder, const std::string& language) {
  const auto found = builder.source_compilers().find(language);
  return found == builder.source_compilers().end() ? builder.compiler() : found->second;
}

std::string CompilerOf(const v1::Kernel& kernel, const Target& target) {
  if (!NeedsNvrtc(target)) return kernel.compiler();
  const int version = kernel.cuda_version();
  return absl::StrCat(kernel.compiler(), ", NVRTC ", version / 1000, ".", version % 1000 / 10);
}

std::string CompilerOf(const v1::WorkerInfo& builder, const std::string& language,
                       const Target& target) {
  v1::Kernel kernel;
  kernel.set_compiler(KernelCompilerOf(builder, language));
  kernel.set_cuda_version(builder.cuda_version());
  return CompilerOf(kernel, target);
}

bool DriverLoads(int driver_version, int kernel_version) {
  return CudaMajor(driver_version) >= CudaMajor(kernel_version);
}

Match MatchWorkers(const Demand& demand, std::span<const WorkerProfile* const> workers,
                   bool is_private) {
  const std::string runner =
      demand.runner.empty() ? "a runner" : absl::StrCat("runner '", demand.runner, "'");
  if (!demand.target) return {.missing_runner = runner};
  const Target& target = *demand.target;
  Profiles builders;
  Profiles runners;
  for (const WorkerProfile* worker : workers) {
    if (!worker->target) {
      if (is_private || CanCompile(*worker->info, demand)) builders.push_back(worker);
    } else if ((demand.runner.empty() || demand.runner == worker->info->name()) &&
               (demand.any_model ? CanCheck : CanTime)(*worker->target, target)) {
      runners.push_back(worker);
    }
  }
  const bool needs_nvrtc = NeedsNvrtc(target) && !demand.source_only && !is_private;
  std::string lack = needs_nvrtc ? MatchCudaVersions(demand, builders, runners) : "";
  Match match;
  lack += MatchHealth(runners, match);
  if (match.capacity.runners == 0) {
    match.missing_runner = absl::StrCat(runner, " for ", TargetText(target), lack);
  }
  for (const WorkerProfile* builder : builders) {
    match.workers.insert(builder->id);
    match.capacity.kernel_compilers.insert(KernelCompilerOf(*builder->info, demand.language));
    match.capacity.builds += builder->info->slots();
  }
  if (builders.empty()) {
    match.missing_builder = absl::StrCat("a builder for ", DeviceText(target.device));
    if (!demand.language.empty()) {
      match.missing_builder = absl::StrCat("a builder that compiles your own ", demand.language);
    }
    if (needs_nvrtc) absl::StrAppend(&match.missing_builder, " whose NVRTC knows ", target.model);
  } else {
    match.capacity.compiler = CompilerOf(*builders.back()->info, demand.language, target);
  }
  return match;
}

}  // namespace hone
