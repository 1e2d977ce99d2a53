#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/cuda/driver.h"
#include "common/host/child_process.h"
#include "tests/support/test_driver/commands.h"

// The objects behind the test driver's handles. It takes every liberty that NVIDIA's documentation
// allows: queued work, copies to and from the host included, is done only when somebody waits for
// it, and new memory holds rubbish.
namespace hone::cu {

// Errors that hone itself never tells apart.
inline constexpr Result kNotInitialized{3};
inline constexpr Result kInvalidDevice{101};
inline constexpr Result kInvalidImage{200};
inline constexpr Result kInvalidContext{201};
inline constexpr Result kNoBinaryForGpu{209};
inline constexpr Result kInvalidHandle{400};
inline constexpr Result kIllegalState{401};
inline constexpr Result kNotFound{500};
inline constexpr Result kNotReady{600};
inline constexpr Result kCaptureUnsupported{900};
inline constexpr Result kCaptureInvalidated{901};

using Work = std::function<Result()>;

struct FunctionState {
  std::string name;
  int64_t module;
  int64_t parameters;
  std::string planted;  // As in HONE_TEST_FAULTS.
  unsigned most_shared_bytes = 48 << 10;
};

struct ModuleState {
  int64_t number;
  std::string source;
  std::string planted;
  std::map<std::string, Function> functions;
};

struct GraphState {
  std::vector<Work> work;
};

struct GraphExecState : GraphState {};

struct StreamState {
  bool blocking = true;  // It runs in order with the default stream.
  std::vector<Work> pending;
  std::optional<GraphState> capture;
  bool capture_spoiled = false;
};

struct EventState {
  Stream stream = nullptr;  // Where it was last recorded.
  bool recorded = false;
  std::optional<double> reached;  // In seconds.
};

// The handles of one kind that are valid in a context.
template <typename T>
class Handles {
 public:
  T* Add(T value) {
    auto object = std::make_shared<T>(std::move(value));
    return objects_.emplace(object.get(), object).first->first;
  }
  bool Has(T* handle) const { return objects_.contains(handle); }
  std::weak_ptr<T> Watch(T* handle) const { return objects_.at(handle); }
  Result Remove(T* handle) {
    return objects_.erase(handle) > 0 ? Result::kSuccess : kInvalidHandle;
  }
  const std::map<T*, std::shared_ptr<T>>& all() const { return objects_; }

 private:
  std::map<T*, std::shared_ptr<T>> objects_;
};

struct ContextState {
  // Memory that can be used.
  struct Block {
    size_t bytes;
    int protection;     // PROT_ flags.
    char* reservation;  // That it owns, if cuMemAlloc made it.
  };

  explicit ContextState(int device);

  // Of the test_gpu process. Once that has died, the context has its sticky error.
  int64_t Ask(const test_driver::Command& command, std::string_view data = {},
              std::string* answer = nullptr);

  // Whether all of a range is in one block that allows `protection`.
  bool Allows(const char* address, size_t bytes, int protection) const;
  bool HasRoom(size_t bytes) const;
  size_t UsedBytes() const;

  // What a handle names, the default stream for null; null if it is not this context's.
  Stream Find(Stream stream);
  Result Queue(Stream stream, Work work);
  Result Finish(Stream stream);
  Result FinishAll();

  // For a call that is not allowed during a capture, which it spoils.
  Result OutsideCapture();

  size_t LiveObjects() const;

  int device;
  std::unique_ptr<ChildProcess> gpu;
  Result sticky = Result::kSuccess;
  double fixed_clock = 0;  // In seconds; see HONE_TEST_FIXED_TIMES.

  std::map<const char*, Block> blocks;
  std::map<char*, size_t> reservations;
  std::map<uint64_t, size_t> unmapped;  // Physical memory that has a handle, with its bytes.
  StreamState default_stream;
  Handles<StreamState> streams;
  Handles<EventState> events;
  Handles<ModuleState> modules;
  Handles<FunctionState> functions;
  Handles<GraphState> graphs;
  Handles<GraphExecState> executables;
};

// The word that HONE_TEST_FAULTS has for a module.
std::string PlantedFault(int device, const std::string& source);

}  // namespace hone::cu
