#include "common/cuda/driver.h"

#include <dlfcn.h>

namespace hone::cu {
namespace {

constexpr int kOldestVersion = 12000;

template <typename Pointer>
bool Find(void* library, const char* symbol, Pointer& function, ErrorMessage& error) {
  function = reinterpret_cast<Pointer>(dlsym(library, symbol));
  return function != nullptr ||
         error.Set("libcuda.so.1 lacks %s; install NVIDIA's driver, release 525 or later", symbol);
}

bool Initialise(const Driver& driver, ErrorMessage& error) {
  switch (const Result result = driver.Init(0)) {
    case Result::kNoDevice:
      return error.Set(
          "NVIDIA's driver finds no GPU; see that nvidia-smi lists one, that CUDA_VISIBLE_DEVICES "
          "does not hide it, and that a container or a batch job was given one");
    case Result::kSystemDriverMismatch:
      return error.Set(
          "libcuda.so.1 and NVIDIA's kernel module are of different releases; if the driver was "
          "just updated, restart the machine");
    default:
      return driver.Check(result, "start NVIDIA's driver", error);
  }
}

}  // namespace

bool Driver::Open(ErrorMessage& error) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) {
    return error.Set(
        "there is no NVIDIA driver here (%s); install release 525 or later, or give the container "
        "the host's",
        dlerror());
  }
  emulated = dlsym(library, "HoneTestDriver") != nullptr;

  if (!Find(library, "cuDriverGetVersion", DriverGetVersion, error)) return false;
  version = 0;
  if (DriverGetVersion(&version) == Result::kStubLibrary) {
    return error.Set(
        "libcuda.so.1 is the CUDA toolkit's stub, not a driver; take its 'stubs' folder out of "
        "LD_LIBRARY_PATH, or install NVIDIA's driver");
  }
  if (version < kOldestVersion) {
    return error.Set(
        "NVIDIA's driver is too old: it supports CUDA %d.%d, and 12.0 is needed; install release "
        "525 or later",
        version / 1000, version % 1000 / 10);
  }
#define HONE_FIND(name, suffix, ...) Find(library, "cu" #name #suffix, name, error)&&
  return HONE_CUDA_FUNCTIONS(HONE_FIND) Initialise(*this, error);
#undef HONE_FIND
}

bool Driver::Check(Result result, const char* doing, ErrorMessage& error) const {
  if (result == Result::kSuccess) return true;
  const char* name = nullptr;
  const char* text = nullptr;
  if (GetErrorName(result, &name) != Result::kSuccess ||
      GetErrorString(result, &text) != Result::kSuccess) {
    return error.Set("cannot %s: CUDA error %d", doing, static_cast<int>(result));
  }
  return error.Set("cannot %s: %s (%s)", doing, text, name);
}

Result Driver::GetCapability(int* capability, int device) const {
  int major = 0;
  int minor = 0;
  Result result = DeviceGetAttribute(&major, Attribute::kCapabilityMajor, device);
  if (result == Result::kSuccess) {
    result = DeviceGetAttribute(&minor, Attribute::kCapabilityMinor, device);
  }
  *capability = (10 * major) + minor;
  return result;
}

}  // namespace hone::cu
