// These functions of the test driver allocate, map, copy and fill memory.

#include <sys/mman.h>

#include <algorithm>

#include "common/base/arithmetic.h"
#include "tests/support/test_driver/calls.h"

namespace hone::cu {
namespace {

constexpr int kWritable = PROT_READ | PROT_WRITE;
constexpr int64_t kHostPage = 4096;
constexpr int64_t kGranularity = 16 << 10;  // Real GPUs have 2 MiB, which would slow the tests.
constexpr int kRubbish = 0xcd;

char* Reserve(ContextState& context, size_t bytes) {
  return reinterpret_cast<char*>(context.Ask({.kind = Kind::kReserve, .bytes = bytes}));
}

void MakeWritable(ContextState& context, char* address, size_t bytes) {
  context.Ask({Kind::kProtect, address, bytes, kWritable});
  context.Ask({Kind::kFill, address, bytes, kRubbish});
}

bool IsOwn(const ContextState& context, const Location& location) {
  return location.type == 1 && location.device == kFirstHandle + context.device;
}

bool IsPlain(const ContextState& context, const AllocationProperties& properties) {
  return properties.type == 1 && properties.handle_types == 0 &&
         IsOwn(context, properties.location) && properties.windows_only == nullptr &&
         properties.flags == 0;
}

}  // namespace

extern "C" {

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  return InContext([&](ContextState& context) {
    Give(total, test_driver::MemoryBytes());
    return Give(free, test_driver::MemoryBytes() - context.UsedBytes());
  });
}

// The memory is aligned to 256 bytes, and ends as near as that allows to an inaccessible page.
Result cuMemAlloc_v2(char** pointer, size_t bytes) {
  return NotCapturing([&](ContextState& context) {
    if (bytes == 0) return kInvalid;
    if (!context.HasRoom(bytes)) return Result::kOutOfMemory;
    const size_t pages = RoundUp(bytes, kHostPage);
    char* reservation = Reserve(context, pages + (2 * kHostPage));
    MakeWritable(context, reservation + kHostPage, pages);
    char* start = reservation + kHostPage + pages - RoundUp(bytes, 256);
    context.blocks[start] = {bytes, kWritable, reservation};
    return Give(pointer, start);
  });
}

Result cuMemFree_v2(char* pointer) {
  return NotCapturing([&](ContextState& context) {
    const auto block = context.blocks.extract(pointer);
    if (block.empty() || block.mapped().reservation == nullptr) return kInvalid;
    const size_t bytes = RoundUp(block.mapped().bytes, kHostPage) + (2 * kHostPage);
    context.Ask({Kind::kProtect, block.mapped().reservation, bytes, PROT_NONE});
    return kOk;
  });
}

Result cuMemGetAllocationGranularity(size_t* bytes, const AllocationProperties* properties,
                                     int option) {
  return InContext([&](ContextState& context) {
    return IsPlain(context, *properties) && option == 0 ? Give(bytes, kGranularity) : kInvalid;
  });
}

Result cuMemAddressReserve(char** pointer, size_t bytes, size_t alignment, char* hint,
                           uint64_t flags) {
  return NotCapturing([&](ContextState& context) {
    if (bytes % kHostPage != 0 || alignment != kGranularity || hint != nullptr || flags != 0) {
      return kInvalid;
    }
    char* start = Reserve(context, bytes + alignment);
    start += -reinterpret_cast<uintptr_t>(start) % alignment;
    context.reservations[start] = bytes;
    return Give(pointer, start);
  });
}

Result cuMemAddressFree(char* pointer, size_t bytes) {
  return NotCapturing([&](ContextState& context) {
    const auto reservation = context.reservations.extract(pointer);
    const bool in_use =
        context.blocks.lower_bound(pointer) != context.blocks.lower_bound(pointer + bytes);
    if (reservation.empty() || reservation.mapped() != bytes || in_use) return kInvalid;
    context.Ask({Kind::kRelease, pointer, bytes});
    return kOk;
  });
}

Result cuMemCreate(uint64_t* handle, size_t bytes, const AllocationProperties* properties,
                   uint64_t flags) {
  static uint64_t handles = 0;
  return NotCapturing([&](ContextState& context) {
    if (bytes == 0 || bytes % kGranularity != 0 || !IsPlain(context, *properties) || flags != 0) {
      return kInvalid;
    }
    if (!context.HasRoom(bytes)) return Result::kOutOfMemory;
    context.unmapped[++handles] = bytes;
    return Give(handle, handles);
  });
}

Result cuMemRelease(uint64_t handle) {
  return InContext(
      [&](ContextState& context) { return context.unmapped.erase(handle) > 0 ? kOk : kInvalid; });
}

Result cuMemMap(char* pointer, size_t bytes, size_t offset, uint64_t handle, uint64_t flags) {
  return NotCapturing([&](ContextState& context) {
    const bool reserved = std::ranges::any_of(context.reservations, [&](const auto& range) {
      return range.first <= pointer && pointer + bytes <= range.first + range.second;
    });
    if (!reserved || reinterpret_cast<uintptr_t>(pointer) % kGranularity != 0 || offset != 0 ||
        flags != 0 || !context.unmapped.contains(handle) || context.unmapped[handle] != bytes ||
        !context.blocks.try_emplace(pointer, bytes, PROT_NONE).second) {
      return kInvalid;
    }
    MakeWritable(context, pointer, bytes);
    context.Ask({Kind::kProtect, pointer, bytes, PROT_NONE});
    return kOk;
  });
}

Result cuMemSetAccess(char* pointer, size_t bytes, const AccessDescription* access, size_t count) {
  return NotCapturing([&](ContextState& context) {
    const auto block = context.blocks.find(pointer);
    if (block == context.blocks.end() || block->second.reservation != nullptr ||
        block->second.bytes != bytes || count != 1 || !IsOwn(context, access->location)) {
      return kInvalid;
    }
    block->second.protection = access->access == Access::kRead ? PROT_READ : kWritable;
    context.Ask({Kind::kProtect, pointer, bytes, block->second.protection});
    return kOk;
  });
}

Result cuMemUnmap(char* pointer, size_t bytes) {
  return NotCapturing([&](ContextState& context) {
    const auto block = context.blocks.extract(pointer);
    if (block.empty() || block.mapped().bytes != bytes) return kInvalid;
    context.Ask({Kind::kProtect, pointer, bytes, PROT_NONE});
    return kOk;
  });
}

Result cuMemcpyHtoDAsync_v2(char* to, const void* from, size_t bytes, Stream stream) {
  return InContext([&](ContextState& context) {
    if (!context.Allows(to, bytes, kWritable)) return kInvalid;
    return context.Queue(stream, [=, &context] {
      context.Ask({Kind::kWrite, to}, {static_cast<const char*>(from), bytes});
      return kOk;
    });
  });
}

Result cuMemcpyDtoHAsync_v2(void* to, const char* from, size_t bytes, Stream stream) {
  return InContext([&](ContextState& context) {
    if (!context.Allows(from, bytes, PROT_READ)) return kInvalid;
    return context.Queue(stream, [=, &context] {
      std::string data;
      context.Ask({Kind::kRead, const_cast<char*>(from), bytes}, {}, &data);
      data.copy(static_cast<char*>(to), bytes);
      return kOk;
    });
  });
}

Result cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, Stream stream) {
  return InContext([&](ContextState& context) {
    if (!context.Allows(to, bytes, kWritable) || !context.Allows(from, bytes, PROT_READ)) {
      return kInvalid;
    }
    return context.Queue(stream, [=, &context] {
      std::string data;
      context.Ask({Kind::kRead, const_cast<char*>(from), bytes}, {}, &data);
      context.Ask({Kind::kWrite, to}, data);
      return kOk;
    });
  });
}

Result cuMemsetD8Async(char* to, unsigned char value, size_t bytes, Stream stream) {
  return InContext([&](ContextState& context) {
    if (!context.Allows(to, bytes, kWritable)) return kInvalid;
    return context.Queue(stream, [=, &context] {
      context.Ask({Kind::kFill, to, bytes, value});
      context.fixed_clock += test_driver::kFillSeconds;
      return kOk;
    });
  });
}

}  // extern "C"

}  // namespace hone::cu
