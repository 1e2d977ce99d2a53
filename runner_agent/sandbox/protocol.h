#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/host/child_process.h"
#include "common/kernel/abi.h"
#include "runner_agent/device/backend.h"
#include "runner_agent/device/failure.h"

// These messages pass between a sandbox and its child. Both are the same binary, so structures
// travel as their bytes. The parent sends a Setup, the Arguments, and then Requests. The child
// answers each request with a list of Samples, or records a fault in the Control page and exits.
namespace hone::sandbox {

inline constexpr std::string_view kChildFlag = "--sandbox-child";

// The child finds a memory file here, which holds the Control page and then all arguments.
inline constexpr int kMemoryDescriptor = kChannelDescriptor + 1;
inline constexpr int64_t kPageBytes = 4096;

// Tells whose code the child is running. Loading a CPU kernel counts as kPrepare.
enum class Phase : uint8_t { kSandbox, kPrepare, kRun };

using Message = std::array<char, 512>;

struct Control {
  std::atomic<uint64_t> steps;  // This grows whenever the child makes progress.
  std::atomic<Phase> phase;
  std::atomic<bool> faulted;
  absl::StatusCode own_error;  // If this is OK, the kernel is to blame and `failure` says how.
  Failure failure;
  Message message;
  // If the fault came within a user's kernel, this has the addresses in its shared object of the
  // calls that were under way, the innermost first, and then zeros.
  std::array<uint64_t, 8> code_addresses;
  Slot slot;
  Message printed;  // This is the last that a user's kernel wrote to a standard stream.
};
static_assert(sizeof(Control) <= kPageBytes);

struct Setup {
  Device device;
  int32_t gpu;  // This is the GPU's ordinal.
  int32_t tensors;
  int32_t threads;
  CacheMode cache;
  bool for_user;                        // The workload is a user's own kernel.
  std::array<char, 32> openmp_runtime;  // The child loads this library, unless it is empty.
};

// Describes an input, a const or an output. Its pages are a red zone wherever its data is not. An
// inout has two: an input with what it starts as, and then an output.
struct Argument {
  TensorId id;
  Role role;
  bool in_place;
  bool is_cold;
  int64_t bytes;
  int64_t page_bytes;
  // These are offsets in the file. All data sets share an output's pages.
  std::array<int64_t, kDataSets.size()> pages_at;
  std::array<int64_t, kDataSets.size()> data_at;  // These are offsets in those pages.
  std::array<char, 64> name;
};

struct Sizes {
  std::array<int64_t, kMaxSizes> values = {};
  bool poisons_scratch = true;
};

struct Request {
  enum class Kind : uint8_t {
    kLoad,  // Two messages follow: the symbol and the code.
    kCall,
    kTime,  // A message of Bursts follows.
    kRest,
  };

  Kind kind;
  Slot slot = Slot::kCandidate;
  DataSet set = DataSet::kRandom;
  uint8_t poison = 0;
  bool inputs_changed = false;  // The inputs of `set` have been rewritten since its last call.
  int64_t constant_bytes = 0;
  int64_t scratch_bytes = 0;
  bool of_user = false;
  Sizes sizes;
};

template <typename T>
std::string_view Encode(std::span<const T> values) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename T>
std::vector<T> Decode(std::string_view message) {
  std::vector<T> values(message.size() / sizeof(T));
  message.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  return values;
}

}  // namespace hone::sandbox
