#pragma once

#include <mutex>

#include "tests/support/test_driver/machine.h"
#include "tests/support/test_driver/state.h"

// The functions of the test driver share this state, and these checks that precede their work.
namespace hone::cu {

using test_driver::Capabilities;
using test_driver::Command;
using test_driver::Setting;
using Kind = Command::Kind;

inline constexpr Result kOk = Result::kSuccess;
inline constexpr Result kInvalid = Result::kInvalidValue;

inline std::mutex mutex;
inline bool initialized = false;
inline auto& contexts = *new Handles<ContextState>;
inline thread_local std::vector<Context> context_stack;
inline thread_local int capture_mode = 0;

Result Initialized(const auto& call) {
  const std::scoped_lock lock(mutex);
  return initialized ? call() : kNotInitialized;
}

// Handles differ from ordinals, so that one is not taken for the other.
inline constexpr int kFirstHandle = 40;

Result OnDevice(int device, const auto& call) {
  return Initialized([&] {
    const int ordinal = device - kFirstHandle;
    return ordinal >= 0 && ordinal < Capabilities().size() ? call(ordinal) : kInvalidDevice;
  });
}

Result InContext(const auto& call) {
  return Initialized([&] {
    if (context_stack.empty() || !contexts.Has(context_stack.back())) return kInvalidContext;
    ContextState& context = *context_stack.back();
    return context.sticky != kOk ? context.sticky : call(context);
  });
}

Result NotCapturing(const auto& call) {
  return InContext([&](ContextState& context) {
    const Result result = capture_mode == kRelaxedCapture ? kOk : context.OutsideCapture();
    return result != kOk ? result : call(context);
  });
}

template <typename T>
Result Give(T* place, std::type_identity_t<T> value) {
  if (place == nullptr) return kInvalid;
  *place = value;
  return kOk;
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
// Any difference from the definitions is then an error.
#define HONE_DECLARE(name, suffix, ...) \
  [[gnu::visibility("default")]] Result cu##name##suffix(__VA_ARGS__);
HONE_CUDA_FUNCTIONS(HONE_DECLARE)
}
// NOLINTEND(readability-identifier-naming)

}  // namespace hone::cu
