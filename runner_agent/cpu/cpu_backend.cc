#include "runner_agent/cpu/cpu_backend.h"

#include <sys/utsname.h>

#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runner_agent/cpu/host_memory.h"
#include "runner_agent/cpu/limits.h"
#include "runner_agent/sandbox/parent.h"

namespace hone {
namespace {

class CpuBackend final : public Backend {
 public:
  const Target& target() const override { return target_; }
  const Cores& cores() const override { return cores_; }
  int64_t AvailableBytes() const override { return AvailableHostBytes(); }

  std::string Description() const override {
    std::ifstream processors("/proc/cpuinfo");
    std::string line;
    while (std::getline(processors, line) && !line.starts_with("model name")) {
    }
    return absl::StrCat(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)), ", cores ",
                        CoresText(cores_));
  }

  std::string Driver() const override {
    utsname system = {};
    uname(&system);
    return absl::StrCat(system.sysname, " ", system.release);
  }

  DeviceLimits Limits(const Target& target, int64_t bytes) const override {
    return MeasureCpuLimits(target, bytes);
  }

  absl::StatusOr<std::unique_ptr<Sandbox>> Open(const Workload& workload,
                                                const Target& target) const override {
    if (target.threads > target_.threads || !CanRun(target_, target)) return CannotServe(target);
    return OpenSandbox(workload, target, site_);
  }

 private:
  Target target_ = HostTarget();
  Cores cores_ = AllowedCores();
  mutable SandboxSite site_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace hone
