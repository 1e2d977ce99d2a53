// hone-coordinator: holds the queue and the store, and runs the search.

#include <sys/stat.h>

#include <CLI/CLI.hpp>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <semaphore>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/rpc/local_socket.h"
#include "common/rpc/logging.h"
#include "common/rpc/messages.h"
#include "common/rpc/signals.h"
#include "common/rpc/socket_lock.h"
#include "coordinator/search/default_seconds.h"
#include "coordinator/search/search.h"
#include "coordinator/service/access.h"
#include "coordinator/service/coordinator.h"
#include "coordinator/service/importer.h"
#include "coordinator/service/server.h"
#include "coordinator/space/generate.h"
#include "coordinator/web/metrics.h"
#include "coordinator/web/site.h"

namespace hone {
namespace {

struct Flags {
  std::string listen = "127.0.0.1:7070";
  std::optional<std::string> http;
  std::string database;
  std::string credentials;
  int calibration_seconds = 300;
  bool existing_database = false;
  bool insecure = false;
  bool insecure_source = false;
  bool is_private = false;
  std::optional<std::string> private_gpu;
};

absl::StatusOr<std::string> DefaultDatabase() {
  for (const auto& [variable, rest] :
       {std::pair{"XDG_DATA_HOME", "/hone/hone.db"}, {"HOME", "/.local/share/hone/hone.db"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return absl::StrCat(folder, rest);
  }
  return absl::InvalidArgumentError("neither XDG_DATA_HOME nor HOME is set; give --db");
}

absl::StatusOr<Access> ChooseAccess(const Flags& flags) {
  if (!flags.credentials.empty()) return Access::Load(flags.credentials);
  if (flags.insecure) return Access::Insecure(flags.insecure_source);
  for (const std::string& address : {flags.listen, flags.http.value_or(flags.listen)}) {
    if (IsLocalAddress(address)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "'", address,
        "' is not a loopback HOST:PORT, so it needs TLS and tokens: run `hone-coordinator "
        "make-credentials DIR` and give --credentials DIR, or give --insecure to let anyone in"));
  }
  return Access();
}

// Finishes the imports that other coordinators left halfway, if this one leads.
void FinishImports(const Coordinator& coordinator, const std::stop_token& stop = {}) {
  if (!coordinator.tenure().ok()) return;
  const absl::Status status = FinishAbandonedImports(coordinator.store(), stop);
  if (!status.ok())
    Log(Severity::kWarning, "cannot finish imports", {{"reason", status.message()}});
}

void KeepFinishingImports(const std::stop_token& stop, const Coordinator& coordinator) {
  constexpr std::chrono::seconds kPeriod(5);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  while (!stop.stop_requested()) {
    FinishImports(coordinator, stop);
    never.wait_for(lock, stop, kPeriod, [] { return false; });
  }
}

absl::Status Serve(const Flags& flags) {
  std::binary_semaphore stop(0);
  const StopSignals signals([&stop] { stop.release(); });
  HONE_ASSIGN_OR_RETURN(const Access access, ChooseAccess(flags));
  // Only this user can open what the coordinator makes, such as its socket.
  umask(S_IRWXG | S_IRWXO);
  const std::optional<std::string> socket_path = UnixSocketPath(flags.listen);
  std::unique_ptr<SocketLock> socket_lock;
  if (socket_path) {
    HONE_ASSIGN_OR_RETURN(socket_lock, SocketLock::Take(*socket_path));
  }
  CoordinatorOptions options{.database = flags.database,
                             .planner = {.default_schedule = DefaultSchedule,
                                         .create_search = Search::Create,
                                         .generate_space = GenerateSpace,
                                         .default_seconds = DefaultSeconds}};
  options.calibration_period = absl::Seconds(flags.calibration_seconds);
  if (options.database.empty()) {
    HONE_ASSIGN_OR_RETURN(options.database, DefaultDatabase());
  }
  if (flags.existing_database) HONE_RETURN_IF_ERROR(Database::CheckExists(options.database));
  if (flags.is_private) options.host = HostTarget();
  if (flags.private_gpu) {
    HONE_ASSIGN_OR_RETURN(options.host_gpu, ParseTarget(*flags.private_gpu));
  }
  const std::unique_ptr<Metrics> metrics = flags.http ? Metrics::Create() : nullptr;
  options.observer = metrics.get();
  HONE_ASSIGN_OR_RETURN(const auto coordinator, Coordinator::Create(std::move(options)));
  // A command must not see half of an import. A cluster's leader cannot pause its heartbeat for
  // that.
  std::jthread importer;
  if (flags.is_private) {
    FinishImports(*coordinator);
  } else {
    importer = std::jthread(KeepFinishingImports, std::cref(*coordinator));
  }
  std::unique_ptr<Site> site;
  if (flags.http) {
    HONE_ASSIGN_OR_RETURN(site, Site::Start(*flags.http, access, *coordinator, *metrics));
  }
  HONE_ASSIGN_OR_RETURN(const auto server, Server::Start(flags.listen, access, *coordinator));
  if (socket_path && !access.own_user_only()) chmod(socket_path->c_str(), DEFFILEMODE);
  std::printf("listening on %s\n", server->address().c_str());
  if (site != nullptr) std::printf("dashboard at %s\n", site->url().c_str());
  std::fflush(stdout);
  while (!stop.try_acquire_for(absl::ToChronoMilliseconds(Dispatcher::kTick))) {
    coordinator->Tick();
    server->UpdateHealth();
  }
  Log(Severity::kInfo, "stopping");
  importer.request_stop();
  coordinator->Stop();
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  CLI::App app("Holds hone's queue and store, and runs its search.", "hone-coordinator");
  app.set_version_flag("--version", std::string(HoneVersion()));
  Flags flags;
  app.add_option("--listen", flags.listen, "HOST:PORT or unix:PATH")->capture_default_str();
  app.add_option("--http", flags.http, "Serve the dashboard, metrics and probes on HOST:PORT");
  app.add_option("--db", flags.database,
                 "A SQLite file or a postgresql:// URL; by default $XDG_DATA_HOME/hone/hone.db")
      ->envname("HONE_DB");
  app.add_flag("--existing-db", flags.existing_database,
               "Exit with status 3 if there is no such database, and make none");
  CLI::Option* credentials = app.add_option("--credentials", flags.credentials,
                                            "Use TLS and tokens from a folder of make-credentials");
  CLI::Option* insecure = app.add_flag("--insecure", flags.insecure,
                                       "Serve other users and hosts, with no TLS and no tokens")
                              ->excludes(credentials);
  app.add_flag("--insecure-source", flags.insecure_source,
               "Also let them all run C and CUDA kernels of their own on the workers")
      ->needs(insecure);
  app.add_option("--calibration-seconds", flags.calibration_seconds,
                 "How often each runner's health is checked; 0 for never")
      ->check(CLI::Range(0, 86400))
      ->capture_default_str();
  app.add_flag("--private", flags.is_private, "Serve one hone command, and run only its jobs");
  app.add_option("--private-gpu", flags.private_gpu, "The target of that command's GPU")
      ->needs("--private");

  std::string folder;
  std::vector<std::string> hosts;
  CLI::App* make = app.add_subcommand("make-credentials", "Make a certificate and tokens");
  make->add_option("folder", folder, "A new or empty folder")->required();
  make->add_option("--host", hosts, "A name or IP address that coordinators are reached by")
      ->allow_extra_args(false);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  SetUpLogging("hone-coordinator");
  const absl::Status status = make->parsed() ? MakeCredentials(folder, hosts) : Serve(flags);
  if (status.ok()) return 0;
  std::fprintf(stderr, "hone-coordinator: %s\n", std::string(status.message()).c_str());
  if (absl::IsNotFound(status)) return 3;
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

}  // namespace
}  // namespace hone

int main(int argc, char** argv) { return hone::Main(argc, argv); }
