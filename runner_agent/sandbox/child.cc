#include "runner_agent/sandbox/child.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>
#include <memory>
#include <string>
#include <utility>

#include "common/base/check.h"
#include "runner_agent/sandbox/fault.h"
#include "runner_agent/sandbox/protocol.h"

namespace hone::sandbox {
namespace {

std::string Receive(Channel& channel) {
  absl::StatusOr<std::string> message = channel.Receive();
  if (!message.ok()) _exit(0);
  return *std::move(message);
}

std::vector<Sample> Handle(Channel& channel, ChildDevice& device) {
  const Request request = Decode<Request>(Receive(channel)).front();
  device.SetSizes(request.sizes);
  switch (request.kind) {
    case Request::Kind::kLoad:
      device.Load(request.slot, {.symbol = Receive(channel),
                                 .code = Receive(channel),
                                 .constant_bytes = request.constant_bytes,
                                 .scratch_bytes = request.scratch_bytes,
                                 .of_user = request.of_user});
      return {};
    case Request::Kind::kCall:
      if (request.inputs_changed) device.InputsChanged(request.set);
      return {device.Call(request.slot, request.set, request.poison)};
    case Request::Kind::kTime:
      return device.Time(Decode<Burst>(Receive(channel)));
    case Request::Kind::kRest:
      device.Rest();
      return {};
  }
  HONE_UNREACHABLE();
}

}  // namespace

void ServeParent(DeviceFactory open_device) {
  // A signal to the whole process group is meant for the runner, which lets the trial finish.
  for (const int stop : {SIGINT, SIGTERM}) HONE_CHECK(std::signal(stop, SIG_IGN) != SIG_ERR);
  const rlimit no_core_dump = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_dump);
  ReportTo(*reinterpret_cast<Control*>(MapBetweenGuards(0, kPageBytes, PROT_READ | PROT_WRITE)));

  Channel channel = ChannelToParent();
  const Setup setup = Decode<Setup>(Receive(channel)).front();
  const std::vector<Argument> arguments = Decode<Argument>(Receive(channel));
  const std::unique_ptr<ChildDevice> device = open_device(setup, arguments);
  std::vector<Sample> samples;  // The first answer says that this child is ready.
  while (channel.Send(Encode<Sample>(samples)).ok()) samples = Handle(channel, *device);
  _exit(0);
}

char* MapBetweenGuards(int64_t offset, int64_t bytes, int protection) {
  void* guards = mmap(nullptr, bytes + (2 * kGuardBytes), PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  HONE_CHECK(guards != MAP_FAILED);
  void* pages = mmap(static_cast<char*>(guards) + kGuardBytes, bytes, protection,
                     MAP_SHARED | MAP_FIXED | MAP_POPULATE, kMemoryDescriptor, offset);
  HONE_CHECK(pages != MAP_FAILED);
  return static_cast<char*>(pages);
}

}  // namespace hone::sandbox
