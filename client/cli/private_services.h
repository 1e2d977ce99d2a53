#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/options.h"
#include "common/files/sweeper.h"
#include "common/host/descriptor.h"
#include "common/target/target.h"

namespace hone {

enum class WorkerProgram : uint8_t {
  kBuilder,
  kRunner,       // One for each kind of device that the command's targets name.
  kRunnerIfAny,  // Likewise, but it is no error that this machine has no GPU.
};

// Returns this machine's first GPU, if the command's targets name a GPU. If no GPU can be used, the
// InvalidArgument says what to install or change.
absl::StatusOr<std::optional<Target>> LocalGpuFor(const Options& options);

// Runs a coordinator and workers for one command. The programs come from this program's folder,
// have a process group of their own, and meet on a Unix socket that only this user can reach. They
// end, and the socket's folder goes, when this object is destroyed and when this process dies.
class PrivateServices {
 public:
  // This is called on another thread if a program ends by itself. The status has its last output.
  using FailureHandler = std::function<void(const absl::Status& failure)>;

  // Returns once the coordinator listens, or with its own reason for not starting.
  static absl::StatusOr<std::unique_ptr<PrivateServices>> Start(const Options& options,
                                                                FailureHandler on_failure);
  ~PrivateServices();

  std::string Address() const;

  // Does not wait for the worker to join.
  absl::Status Add(WorkerProgram worker);
  int WorkerCount() const { return static_cast<int>(services_.size()) - 1; }

 private:
  class Service;
  PrivateServices(const Options& options, FailureHandler on_failure);
  absl::Status MakeFolder();
  // NotFound if the database does not exist and may not be made. An empty name is the default one.
  absl::Status StartCoordinator(const std::string& database, bool may_create);
  absl::Status Launch(std::vector<std::string> arguments);

  bool verbose_;
  bool wants_cpu_;
  absl::StatusOr<std::optional<Target>> gpu_;
  FailureHandler on_failure_;
  std::unique_ptr<Sweeper> sweeper_;
  std::string folder_path_;
  Descriptor folder_;
  std::vector<std::unique_ptr<Service>> services_;  // The coordinator first.
};

}  // namespace hone
