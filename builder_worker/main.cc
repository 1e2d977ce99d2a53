#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "builder_worker/cuda/nvrtc.h"
#include "builder_worker/daemon/supervisor.h"
#include "builder_worker/daemon/work.h"
#include "builder_worker/user/compile_user.h"
#include "common/rpc/channel.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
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
  bool trusts_source = false;
  bool is_child = false;
};

int Serve(Flags flags) {
  SetUpLogging("hone-builder");
  Supervisor supervisor(
      {.arguments = {"hone-builder", kChildFlag,
                     absl::StrCat("--max-build-seconds=", flags.seconds),
                     absl::StrCat("--max-build-mib=", flags.mebibytes),
                     absl::StrCat("--trust-source=", flags.trusts_source ? "true" : "false")}},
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
  for (const auto& [language, compiler] : FindSourceCompilers(flags.trusts_source)) {
    (*info.mutable_source_compilers())[language] =
        absl::StrCat("hone ", std::string(HoneVersion()), compiler.empty() ? "" : ", ", compiler);
  }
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
  app.add_flag("--trust-source", flags.trusts_source,
               "Compile users' own kernels even if this system cannot confine the compiler");
  app.add_flag(kChildFlag, flags.is_child)->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (!flags.is_child) return Serve(std::move(flags));
  ServeParent({.seconds = flags.seconds,
               .memory_bytes = flags.mebibytes << 20,
               .is_trusted = flags.trusts_source});
  return 0;
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) {
  try {
    return hone::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "hone-builder: " << error.what() << '\n';
    return 1;
  }
}
