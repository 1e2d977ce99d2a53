#include "runner_agent/cpu/cpu_backend.h"

#include <sys/utsname.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "runner_agent/cpu/limits.h"
#include "runner_agent/device/host_resources.h"
#include "runner_agent/sandbox/parent.h"

namespace hone {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(std::string root) : root_(std::move(root)) {}

  const Target& target() const override { return target_; }
  const Cores& cores() const override { return cores_; }
  int64_t AvailableBytes() const override { return AvailableHostBytes(root_); }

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
    return OpenSandbox(workload, target, group_);
  }

 private:
  // The counters move in steps of 10 ms and are slow to read, so a reading is reused for that long.
  double WithheldSeconds() {
    if (absl::Now() > withheld_read_at_ + absl::Milliseconds(10)) {
      withheld_seconds_ = WithheldCpuSeconds(cores_, root_);
      withheld_read_at_ = absl::Now();
    }
    return withheld_seconds_;
  }

  double WithheldShare(int threads, absl::FunctionRef<void()> timing) {
    const double before = WithheldSeconds();
    const absl::Time start = absl::Now();
    timing();
    const double seconds = absl::ToDoubleSeconds(absl::Now() - start);
    return std::clamp((WithheldSeconds() - before) / (threads * seconds), 0.0, 1.0);
  }

  std::string root_;
  Target target_ = HostTarget();
  Cores cores_ = AllowedCores();
  double withheld_seconds_ = 0;
  absl::Time withheld_read_at_;
  mutable SandboxGroup group_ = {
      .watch = [this](int threads, auto timing) { return WithheldShare(threads, timing); }};
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(const std::string& root) {
  return std::make_unique<CpuBackend>(root);
}

}  // namespace hone
