#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/host/cores.h"
#include "common/rpc/logging.h"
#include "runner_agent/cpu/child.h"
#include "runner_agent/cpu/cpu_backend.h"
#include "runner_agent/service.h"

namespace hone {
namespace {

constexpr int kBadUsage = 2;

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const std::string& device,
                                                    const std::optional<std::string>& cores) {
  if (cores) {
    HONE_ASSIGN_OR_RETURN(const Cores chosen, ParseCores(*cores));
    HONE_RETURN_IF_ERROR(PinToCores(chosen));
  }
  if (device == "cpu") return MakeCpuBackend();
  if (device == "cuda" || device.starts_with("cuda:")) {
    return absl::UnimplementedError("CUDA devices are not supported yet; use --device cpu");
  }
  return absl::InvalidArgumentError("unknown device '" + device + "'; use cpu, cuda or cuda:N");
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
  app.add_option("--device", device, "cpu, cuda or cuda:N")->capture_default_str();
  app.add_option("--cores", cores, "The cores to use, such as 0-3; by default all that it may")
      ->type_name("LIST");
  app.add_option("--name", name, "The name that 'hone runners' shows and --runner selects");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }

  absl::StatusOr<std::unique_ptr<Backend>> backend = OpenDevice(device, cores);
  if (!backend.ok()) {
    std::cerr << "hone-runner: " << backend.status().message() << '\n';
    return kBadUsage;
  }
  SetUpLogging("hone-runner");
  return ServeBatches(std::move(server), name, *std::move(backend));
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
