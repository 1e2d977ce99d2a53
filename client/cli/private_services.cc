#include "client/cli/private_services.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "client/cli/text.h"
#include "common/base/status.h"
#include "common/cuda/local_gpu.h"
#include "common/files/files.h"
#include "common/host/child_process.h"

namespace hone {
namespace {

constexpr const char* kSocketName = "/socket";
constexpr const char* kEmptyDatabaseName = "/empty.db";
constexpr size_t kKeptOutputBytes = 4096;
constexpr int kBadInputExit = 2;
constexpr int kNoDatabaseExit = 3;

// The coordinator gets this long to close its database, which merges the write-ahead log into it.
constexpr absl::Duration kStopGrace = absl::Seconds(5);

bool NamesDevice(const Options& options, Device device) {
  std::vector<std::string> targets = options.targets;
  if (targets.empty()) targets.emplace_back("cpu");
  for (const std::string& placement : options.placements) {
    for (const char* start : {"=cpu", "=cuda"}) {
      if (absl::StrContains(placement, start)) targets.emplace_back(start + 1);
    }
  }
  return std::ranges::any_of(targets, [&](const std::string& target) {
    return target.starts_with("cuda") == (device == Device::kCuda);
  });
}

}  // namespace

absl::StatusOr<std::optional<Target>> LocalGpuFor(const Options& options) {
  if (!NamesDevice(options, Device::kCuda)) return std::nullopt;
  HONE_ASSIGN_OR_RETURN(const LocalGpu gpu, FindLocalGpu(0));
  return gpu.target;
}

// Owns one running program, and a thread that reads its output.
class PrivateServices::Service {
 public:
  Service(std::string name, std::unique_ptr<ChildProcess> process, Descriptor output,
          const PrivateServices& owner)
      : name_(std::move(name)),
        is_coordinator_(owner.services_.empty()),
        process_(std::move(process)),
        output_(std::move(output)),
        reader_([this, &owner] { Follow(owner); }) {}

  ~Service() { Stop(SIGKILL); }

  pid_t pid() const { return process_->pid(); }

  // Waits for a coordinator to print its address. Call it only once.
  absl::Status AwaitListening() { return listening_.get_future().get(); }

  void Stop(int signal) {
    stopping_ = true;
    process_->Signal(signal);
    process_->Stop(kStopGrace);
  }

 private:
  void Follow(const PrivateServices& owner) {
    std::string tail;
    bool listening = false;
    std::array<char, kKeptOutputBytes> block{};
    ssize_t count = 0;
    while ((count = TEMP_FAILURE_RETRY(read(output_.get(), block.data(), block.size()))) > 0) {
      if (owner.verbose_) std::fwrite(block.data(), 1, count, stderr);
      tail.append(block.data(), count);
      if (!listening && absl::StrContains(tail, "listening on unix:")) {
        listening = true;
        listening_.set_value(absl::OkStatus());
        tail.clear();
      }
      if (tail.size() > kKeptOutputBytes) tail.erase(0, tail.size() - kKeptOutputBytes);
    }
    const ExitStatus exit = process_->Stop(kStopGrace);
    if (stopping_) return;
    absl::StripAsciiWhitespace(&tail);
    absl::Status failure =
        absl::InternalError(absl::StrCat(name_, " ", exit.Text(), tail.empty() ? "" : ":\n", tail));
    if ((exit.code == kBadInputExit || exit.code == kNoDatabaseExit) && !tail.empty()) {
      failure = absl::Status(exit.code == kBadInputExit ? absl::StatusCode::kInvalidArgument
                                                        : absl::StatusCode::kNotFound,
                             absl::StripPrefix(tail, name_ + ": "));
    }
    if (is_coordinator_ && !listening) {
      listening_.set_value(failure);
    } else {
      owner.on_failure_(failure);
    }
  }

  std::string name_;
  bool is_coordinator_;
  std::unique_ptr<ChildProcess> process_;
  Descriptor output_;
  std::promise<absl::Status> listening_;
  std::atomic<bool> stopping_ = false;
  std::jthread reader_;
};

PrivateServices::PrivateServices(const Options& options, FailureHandler on_failure)
    : verbose_(options.verbose),
      wants_cpu_(NamesDevice(options, Device::kCpu)),
      gpu_(LocalGpuFor(options)),
      on_failure_(std::move(on_failure)) {}

absl::StatusOr<std::unique_ptr<PrivateServices>> PrivateServices::Start(const Options& options,
                                                                        FailureHandler on_failure) {
  std::unique_ptr<PrivateServices> services(new PrivateServices(options, std::move(on_failure)));
  HONE_RETURN_IF_ERROR(services->MakeFolder());
  if (!options.verbose) setenv("SPDLOG_LEVEL", "warning", /*replace=*/1);
  // A cluster's credentials would make this command and its workers expect TLS.
  for (const char* name : {"HONE_TLS_CA", "HONE_TOKEN", "HONE_TOKEN_FILE"}) unsetenv(name);
  const bool may_create = options.db.empty() || options.missing_db == MissingDatabase::kCreate;
  absl::Status started = services->StartCoordinator(options.db, may_create);
  if (absl::IsNotFound(started)) {
    if (options.missing_db == MissingDatabase::kRefuse) {
      return absl::InvalidArgumentError(started.message());
    }
    Warn(absl::StrCat(started.message(), ", so there are no records"));
    started = services->StartCoordinator(services->folder_path_ + kEmptyDatabaseName, true);
  }
  HONE_RETURN_IF_ERROR(started);
  return services;
}

absl::Status PrivateServices::StartCoordinator(const std::string& database, bool may_create) {
  // This is not a flag, since other users can read those and a URL may hold a password.
  if (!database.empty()) setenv("HONE_DB", database.c_str(), /*replace=*/1);
  std::vector<std::string> arguments = {"hone-coordinator", "--private", "--listen", Address()};
  if (!may_create) arguments.emplace_back("--existing-db");
  if (const std::optional<Target> gpu = gpu_.value_or(std::nullopt)) {
    arguments.insert(arguments.end(), {"--private-gpu", TargetText(*gpu)});
  }
  services_.clear();
  HONE_RETURN_IF_ERROR(Launch(std::move(arguments)));
  return services_.front()->AwaitListening();
}

PrivateServices::~PrivateServices() {
  while (services_.size() > 1) services_.pop_back();
  if (!services_.empty()) services_.front()->Stop(SIGTERM);
  services_.clear();
}

// Through /proc, the path fits a socket address however long $TMPDIR is.
std::string PrivateServices::Address() const {
  return absl::StrCat("unix:/proc/", getpid(), "/fd/", folder_.get(), kSocketName);
}

absl::Status PrivateServices::Add(WorkerProgram worker) {
  if (worker == WorkerProgram::kBuilder)
    return Launch({"hone-builder", "--server", Address(), "--trust-source"});
  if (worker == WorkerProgram::kRunner) HONE_RETURN_IF_ERROR(gpu_.status());
  const auto launch = [&](const char* device) {
    return Launch({"hone-runner", "--server", Address(), "--device", device});
  };
  if (wants_cpu_) HONE_RETURN_IF_ERROR(launch("cpu"));
  return gpu_.value_or(std::nullopt) ? launch("cuda:0") : absl::OkStatus();
}

absl::Status PrivateServices::MakeFolder() {
  HONE_ASSIGN_OR_RETURN(folder_path_, MakeTemporaryFolder());
  folder_ = Descriptor(open(folder_path_.c_str(), O_PATH | O_CLOEXEC));
  const std::string socket = folder_path_ + kSocketName;
  const std::string database = folder_path_ + kEmptyDatabaseName;
  HONE_ASSIGN_OR_RETURN(sweeper_,
                        Sweeper::Start({socket, socket + ".lock", database, database + "-wal",
                                        database + "-shm", database + "-journal", folder_path_}));
  return absl::OkStatus();
}

absl::Status PrivateServices::Launch(std::vector<std::string> arguments) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  Descriptor output(ends[0]);
  const Descriptor far_end(ends[1]);

  const std::string name = arguments.front();
  std::error_code no_proc;  // Starting the program then fails, with its own message.
  auto process = ChildProcess::Start({
      .program = std::filesystem::read_symlink("/proc/self/exe", no_proc).replace_filename(name),
      .arguments = std::move(arguments),
      .process_group = services_.empty() ? 0 : services_.front()->pid(),
      .output = far_end.get(),
  });
  if (!process.ok()) {
    return absl::InternalError(absl::StrFormat("%s; install %s beside hone, or use --server",
                                               process.status().message(), name));
  }
  services_.push_back(
      std::make_unique<Service>(name, *std::move(process), std::move(output), *this));
  return absl::OkStatus();
}

}  // namespace hone
