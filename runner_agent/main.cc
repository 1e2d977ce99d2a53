#include <unistd.h>

#include <CLI/CLI.hpp>
#include <climits>
#include <exception>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/cuda/local_gpu.h"
#include "common/host/core_lock.h"
#include "common/host/cores.h"
#include "common/rpc/channel.h"
#include "common/rpc/logging.h"
#include "runner_agent/cpu/cpu_backend.h"
#include "runner_agent/cuda/cuda_backend.h"
#include "runner_agent/sandbox_main.h"
#include "runner_agent/service.h"

namespace hone {
namespace {

constexpr int kBadUsage = 2;

using Devices = std::vector<NamedBackend>;

std::string NameOfGpu(std::string name, int ordinal) {
  if (name.empty()) {
    char host[HOST_NAME_MAX + 1] = {};
    gethostname(host, sizeof(host) - 1);
    name = host;
  }
  return absl::StrCat(name, "-cuda", ordinal);
}

// Leaves out a GPU that cannot be used, and fails only if none can.
absl::Status AddAllGpus(const std::string& name, Devices& devices) {
  HONE_ASSIGN_OR_RETURN(const int count, CountLocalGpus());
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    absl::StatusOr<std::unique_ptr<Backend>> backend = MakeCudaBackend(ordinal);
    if (backend.ok()) {
      devices.push_back(
          {count == 1 && !name.empty() ? name : NameOfGpu(name, ordinal), *std::move(backend)});
    } else if (devices.empty() && ordinal == count - 1) {
      return backend.status();
    } else {
      Log(Severity::kWarning, "left out a GPU", {{"reason", backend.status().message()}});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Devices> OpenDevices(const std::string& device, const std::string& name,
                                    const std::optional<std::string>& cores) {
  if (cores) {
    HONE_ASSIGN_OR_RETURN(const Cores chosen, ParseCores(*cores));
    HONE_RETURN_IF_ERROR(PinToCores(chosen));
  }
  HONE_RETURN_IF_ERROR(CoreLock::CheckFile());
  Devices devices;
  int ordinal = 0;
  if (device == "cpu") {
    devices.push_back({name, MakeCpuBackend()});
  } else if (device == "cuda") {
    HONE_RETURN_IF_ERROR(AddAllGpus(name, devices));
  } else if (device.starts_with("cuda:") && absl::SimpleAtoi(device.substr(5), &ordinal)) {
    HONE_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, MakeCudaBackend(ordinal));
    devices.push_back({name.empty() ? NameOfGpu(name, ordinal) : name, std::move(backend)});
  } else {
    return absl::InvalidArgumentError("unknown device '" + device + "'; use cpu, cuda or cuda:N");
  }
  return devices;
}

int Main(int argc, char** argv) {
  std::string server = "127.0.0.1:7070";
  std::string device = "cpu";
  std::optional<std::string> cores;
  std::string name;
  CLI::App app("Checks and times kernels on one device, for a hone coordinator.", "hone-runner");
  app.add_option("--server", server, "The coordinator, and any standbys after commas")
      ->type_name("HOST:PORT")
      ->envname("HONE_SERVER")
      ->capture_default_str();
  app.add_flag_callback("--insecure", TrustOtherUsers, kInsecureHelp);
  app.add_option("--device", device, "cpu, cuda for every GPU, or cuda:N")->capture_default_str();
  app.add_option("--cores", cores, "The cores to use, such as 0-3; by default all that it may")
      ->type_name("LIST");
  app.add_option("--name", name, "The name that 'hone runners' shows and --runner selects");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }

  SetUpLogging("hone-runner");
  absl::StatusOr<Devices> devices = OpenDevices(device, name, cores);
  if (!devices.ok()) {
    std::cerr << "hone-runner: " << devices.status().message() << '\n';
    return kBadUsage;
  }
  return ServeBatches(server, *std::move(devices));
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  hone::ServeIfSandboxChild(argc, argv);
  try {
    return hone::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "hone-runner: " << error.what() << '\n';
    return 1;
  }
}
