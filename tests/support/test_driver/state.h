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

// These objects lie behind the test driver's handles. The driver takes every liberty that NVIDIA's
// documentation allows: queued work, copies to and from the host included, is done only when
// somebody waits for it, and new memory holds rubbish.
namespace hone::cu {

// hone itself never tells these errors apart.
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
  std::string planted;  // This is its word in HONE_TEST_FAULTS.
  unsigned most_shared_bytes = 48 << 10;
};

struct ModuleState {
  int64_t number;
  std::string source;
  std::string planted;
  std::map<std::string, Function> functions;
};

struct GraphNodeState {
  Work work;
  std::vector<GraphNode> dependencies;
};

struct GraphExecState {
  std::vector<Work> work;
};

// A capture gives a graph its work in order, and other graphs have nodes.
struct GraphState : GraphExecState {
  std::vector<std::shared_ptr<GraphNodeState>> nodes;

  // Returns all the work, with each node as early as its dependencies allow and the newest first.
  GraphExecState InOrder() const;
};

struct StreamState {
  bool blocking = true;  // It runs in order with the default stream.
  std::vector<Work> pending;
  std::optional<GraphState> capture;
  bool capture_spoiled = false;
};

struct EventState {
  Stream stream = nullptr;  // It was last recorded in this stream.
  bool recorded = false;
  std::optional<double> reached;  // This is in seconds.
};

// Owns the objects of one kind whose handles are valid in a context.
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
  // A block is memory that is mapped.
  struct Block {
    size_t bytes;
    int protection;     // These are PROT_ flags.
    char* reservation;  // It owns this if cuMemAlloc made it.
  };

  explicit ContextState(int device);

  // Sends a command to the test_gpu process. Once that has died, the context has its sticky error.
  int64_t Ask(const test_driver::Command& command, std::string_view data = {},
              std::string* answer = nullptr);

  // Returns whether all of a range is in one block that allows `protection`.
  bool Allows(const char* address, size_t bytes, int protection) const;
  bool HasRoom(size_t bytes) const;
  size_t UsedBytes() const;

  // Returns the stream that a handle names, the default one for null, or null if it is another
  // context's.
  Stream Find(Stream stream);
  Result Queue(Stream stream, Work work);
  Result Finish(Stream stream);
  Result FinishAll();

  // Fails, and spoils the capture, if a stream is being captured.
  Result OutsideCapture();

  size_t LiveObjects() const;

  int device;
  std::unique_ptr<ChildProcess> gpu;
  Result sticky = Result::kSuccess;
  double fixed_clock = 0;  // This is in seconds; see HONE_TEST_FIXED_TIMES.

  std::map<const char*, Block> blocks;
  std::map<char*, size_t> reservations;
  std::map<uint64_t, size_t> unmapped;  // This maps each handle of physical memory to its bytes.
  StreamState default_stream;
  Handles<StreamState> streams;
  Handles<EventState> events;
  Handles<ModuleState> modules;
  Handles<FunctionState> functions;
  Handles<GraphState> graphs;
  Handles<GraphExecState> executables;
};

// Returns the word that HONE_TEST_FAULTS has for a module.
std::string PlantedFault(int device, const std::string& source);

}  // namespace hone::cu
