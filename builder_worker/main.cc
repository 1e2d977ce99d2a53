#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>

#include "builder_worker/cuda/nvrtc.h"
#include "builder_worker/daemon/supervisor.h"
#include "builder_worker/daemon/work.h"
#include "common/rpc/channel.h"
#include "common/rpc/logging.h"
#include "common/runtime/runtime.h"

namespace hone {
namespace {

constexpr int kBadUsage = 2;
constexpr const char* kChildFlag = "--serve-parent";

struct Flags {
  std::string server = "127.0.0.1:7070";
  std::string name;
  int jobs = HoneV1UsableCores();
  int64_t seconds = absl::ToInt64Seconds(BuildLimits().time);
  int64_t mebibytes = BuildLimits().memory_bytes >> 20;
};

int Serve(Flags flags) {
  SetUpLogging("hone-builder");
  Supervisor supervisor(
      {.arguments = {"hone-builder", kChildFlag}},
      {.time = absl::Seconds(flags.seconds), .memory_bytes = flags.mebibytes << 20});
  // The others start when there is work for them, which a single `hone build` never has.
  if (const absl::Status started = supervisor.Prestart(); !started.ok()) {
    std::cerr << "hone-builder: " << started.message() << '\n';
    return 1;
  }
  v1::WorkerInfo info;
  info.set_kind(v1::WORKER_KIND_BUILDER);
  info.set_name(flags.name);
  info.set_slots(flags.jobs);
  info.add_devices("cpu");
  if (const absl::StatusOr<cuda::NvrtcInfo> nvrtc = cuda::DescribeNvrtc(); nvrtc.ok()) {
    info.add_devices("cuda");
    info.set_cuda_version(nvrtc->version);
    info.mutable_compute_capabilities()->Add(nvrtc->compute_capabilities.begin(),
                                             nvrtc->compute_capabilities.end());
  }
  info.set_compiler(CompilerName());
  return RunWorker(std::move(flags.server), std::move(info),
                   [&](const v1::Lease& lease, Reporter& reporter) {
                     return Delegate(lease, supervisor, reporter);
                   });
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Compiles kernels and links libraries, for a hone coordinator.", "hone-builder");
  app.option_defaults()->always_capture_default();
  app.add_option("--server", flags.server, "The coordinator, and any standbys after commas")
      ->type_name("HOST:PORT")
      ->envname("HONE_SERVER");
  app.add_flag_callback("--insecure", TrustOtherUsers, kInsecureHelp);
  app.add_option("--jobs", flags.jobs, "How many builds run at once")->check(CLI::Range(1, 1024));
  app.add_option("--name", flags.name, "The name that 'hone runners' shows");
  app.add_option("--max-build-seconds", flags.seconds, "The time limit of one build")
      ->check(CLI::Range(1, 86400));
  app.add_option("--max-build-mib", flags.mebibytes, "The memory limit of one build")
      ->check(CLI::Range(256, 1 << 20));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  return Serve(std::move(flags));
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  try {
    if (argc != 2 || std::string_view(argv[1]) != hone::kChildFlag) return hone::Main(argc, argv);
    hone::ServeParent();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "hone-builder: " << error.what() << '\n';
    return 1;
  }
}
