// This process is one context of the test driver. A kernel's bad access ends it, as it ends a
// context.

#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <vector>

#include "absl/strings/match.h"
#include "common/base/check.h"
#include "common/cuda/driver.h"
#include "common/host/child_process.h"
#include "tests/support/cuda_emulation.h"
#include "tests/support/test_driver/commands.h"

namespace hone::test_driver {
namespace {

class TestGpu {
 public:
  // Leaves the answer's data in `data`.
  int64_t Do(const Command& command, std::string& data) {
    const auto [kind, address, bytes, value] = command;
    const std::string given = std::exchange(data, {});
    switch (kind) {
      case Command::Kind::kReserve:
        return reinterpret_cast<int64_t>(
            mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
      case Command::Kind::kRelease:
        return munmap(address, bytes);
      case Command::Kind::kProtect:
        return mprotect(address, bytes, static_cast<int>(value));
      case Command::Kind::kWrite:
        given.copy(address, given.size());
        return 0;
      case Command::Kind::kRead:
        data.assign(address, bytes);
        return 0;
      case Command::Kind::kFill:
        std::memset(address, static_cast<int>(value), bytes);
        return 0;
      case Command::Kind::kCompile:
        return Compile(given);
      case Command::Kind::kLaunch:
        return static_cast<int64_t>(Launch(given));
    }
    HONE_UNREACHABLE();
  }

 private:
  static void Say(const absl::Status& status) {
    std::fprintf(stderr, "test_gpu: %s\n", std::string(status.message()).c_str());
  }

  int64_t Compile(const std::string& source) {
    auto module = EmulatedModule::Compile(source);
    if (!module.ok()) {
      Say(module.status());
      return -1;
    }
    modules_.push_back(*std::move(module));
    return std::ssize(modules_) - 1;
  }

  cu::Result Launch(const std::string& data) const {
    const auto& shape = *reinterpret_cast<const LaunchShape*>(data.data());
    const auto* pointers = reinterpret_cast<void* const*>(&shape + 1);
    const absl::Status status = modules_[shape.module]->Launch(
        reinterpret_cast<const char*>(pointers + shape.pointers), shape.grid, shape.block,
        shape.shared_bytes, {pointers, pointers + shape.pointers});
    if (status.ok()) return cu::Result::kSuccess;
    Say(status);
    return absl::StrContains(status.message(), "misaligned") ? cu::Result::kMisalignedAddress
                                                             : cu::Result::kLaunchFailed;
  }

  std::vector<std::unique_ptr<EmulatedModule>> modules_;
};

void Serve() {
  const rlimit no_core_dump = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_dump);
  HONE_CHECK(std::signal(SIGSEGV, SIG_DFL) != SIG_ERR);  // A sanitizer would catch it.
  Channel driver = ChannelToParent();
  TestGpu gpu;
  while (true) {
    const absl::StatusOr<std::string> command = driver.Receive();
    absl::StatusOr<std::string> data = driver.Receive();
    if (!command.ok() || !data.ok()) return;
    const int64_t number = gpu.Do(*reinterpret_cast<const Command*>(command->data()), *data);
    if (!driver.Send(std::to_string(number)).ok() || !driver.Send(*data).ok()) return;
  }
}

}  // namespace
}  // namespace hone::test_driver

int main() { hone::test_driver::Serve(); }
