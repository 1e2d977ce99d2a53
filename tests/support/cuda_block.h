#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "tests/support/cuda_accesses.h"
#include "tests/support/cuda_machine.h"

namespace hone::emulation {

// A kernel, with what calls it and tells it of the machine.
using Entry = void (*)(Machine* machine, void* const* pointers);

struct Start {
  Entry entry;
  Size grid;
  Size block;
  int64_t shared_bytes;
  std::span<void* const> pointers;
  std::span<const int64_t> sizes;  // Empty, or one for each pointer.
};

// Runs each block in turn, the last first, and stops at the first fault.
absl::Status RunBlocks(const Start& start);

// Runs `sample` blocks from all over a grid of one dimension, and counts their accesses.
absl::StatusOr<AccessCounts> CountBlocks(const Start& start, int64_t sample);

}  // namespace hone::emulation
