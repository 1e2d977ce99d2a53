#include "runner_agent/cuda/session.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runner_agent/sandbox/fault.h"

namespace hone::sandbox {
namespace {

template <typename T>
T ValueOrFail(absl::StatusOr<T> value) {
  if (value.ok()) return *std::move(value);
  FailSandbox(absl::StatusCode::kUnavailable, std::string(value.status().message()).c_str());
}

struct KernelFault {
  Failure failure;
  const char* description;
};

std::optional<KernelFault> FaultOf(cu::Result result) {
  switch (result) {
    case cu::Result::kIllegalAddress:
      return {{Failure::kOutOfBounds, "went outside its buffers, or wrote to a read-only one"}};
    case cu::Result::kMisalignedAddress:
      return {{Failure::kCrash, "made a misaligned access"}};
    case cu::Result::kLaunchTimeout:
      return {{Failure::kTimeout, "ran for longer than a GPU with a display allows"}};
    case cu::Result::kLaunchFailed:  // Some GPUs and drivers report a bad access in this way.
      return {{Failure::kCrash, "crashed, perhaps by going outside its buffers"}};
    case cu::Result::kAssert:
    case cu::Result::kHardwareStackError:
    case cu::Result::kIllegalInstruction:
    case cu::Result::kInvalidAddressSpace:
    case cu::Result::kInvalidPc:
      return {{Failure::kCrash, "crashed"}};
    default:
      return std::nullopt;
  }
}

}  // namespace

CudaSession::CudaSession(int ordinal)
    : driver_(ValueOrFail(CudaDriver())), gpu_(ValueOrFail(FindLocalGpu(ordinal))) {
  cu::Context context = nullptr;
  Check(driver_->DevicePrimaryCtxRetain(&context, gpu_.device), "make a CUDA context");
  Check(driver_->CtxPushCurrent(context), "use the CUDA context");
  Check(driver_->StreamCreate(&stream_, cu::kNonBlockingStream), "make a stream");
  for (cu::Event* event : {&start_, &end_}) Check(driver_->EventCreate(event, 0), "make an event");
}

void CudaSession::Check(cu::Result result, const char* doing) const {
  ErrorMessage error;
  if (driver_->Check(result, doing, error)) return;
  const std::optional<KernelFault> fault = FaultOf(result);
  if (!fault) FailSandbox(absl::StatusCode::kUnavailable, error.text);
  const char* name = "";
  driver_->GetErrorName(result, &name);
  Fail(fault->failure, absl::StrCat("the kernel ", fault->description, " (", name, ")").c_str());
}

void CudaSession::CheckKernelCall(cu::Result result, const char* doing) const {
  ErrorMessage error;
  if (FaultOf(result) || driver_->Check(result, doing, error)) return Check(result, doing);
  Fail(result == cu::Result::kOutOfMemory ? Failure::kOutOfMemory : Failure::kLoad, error.text);
}

void CudaSession::Wait() const { Check(driver_->StreamSynchronize(stream_), "wait for the GPU"); }

double CudaSession::Time(absl::FunctionRef<void()> queue) const {
  // Callers divide by the result, so a time below the events' resolution is rounded up to this.
  constexpr double kLeastSeconds = 1e-7;
  Enter(Phase::kRun);
  Check(driver_->EventRecord(start_, stream_), "record an event");
  queue();
  Check(driver_->EventRecord(end_, stream_), "record an event");
  Check(driver_->EventSynchronize(end_), "wait for the GPU");
  Enter(Phase::kSandbox);
  float milliseconds = 0;
  Check(driver_->EventElapsedTime(&milliseconds, start_, end_), "read an event");
  return std::max(1e-3 * milliseconds, kLeastSeconds);
}

}  // namespace hone::sandbox
