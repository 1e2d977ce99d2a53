// `hone serve`, through which the Python package has private services.

#include <unistd.h>

#include <cstdio>
#include <memory>
#include <mutex>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "client/cli/commands.h"
#include "client/cli/private_services.h"
#include "client/cli/text.h"
#include "common/base/status.h"
#include "common/rpc/signals.h"

namespace hone {
namespace {

// Keeps the first of several reasons to stop, which come from different threads.
class StopReason {
 public:
  void Set(const absl::Status& reason) {
    std::call_once(once_, [&] {
      reason_ = reason;
      done_.Notify();
    });
  }
  absl::Status Await() const {
    done_.WaitForNotification();
    return reason_;
  }

 private:
  std::once_flag once_;
  absl::Notification done_;
  absl::Status reason_;
};

}  // namespace

absl::Status ServeCommand(const Options& options) {
  const auto stop = std::make_shared<StopReason>();
  const StopSignals signals([&] { stop->Set(absl::OkStatus()); });
  std::thread([stop] {
    char byte = 0;
    while (TEMP_FAILURE_RETRY(read(STDIN_FILENO, &byte, 1)) > 0) {
    }
    stop->Set(absl::OkStatus());
  }).detach();

  HONE_ASSIGN_OR_RETURN(
      const auto services,
      PrivateServices::Start(options, [&](const absl::Status& why) { stop->Set(why); }));
  if (options.workers) {
    HONE_RETURN_IF_ERROR(services->Add(WorkerProgram::kBuilder));
    HONE_RETURN_IF_ERROR(services->Add(WorkerProgram::kRunner));
  }
  Print(absl::StrCat(services->Address(), " ", services->WorkerCount()));
  std::fflush(stdout);
  return stop->Await();
}

}  // namespace hone
