#include <sys/mman.h>

#include "common/base/arithmetic.h"
#include "common/runtime/runtime.h"

namespace {

constexpr int64_t kPage = 4096;
constexpr int64_t kHugePage = 2 << 20;
// From this size on, small pages overflow the first TLB and collide at random in the L2 cache.
constexpr int64_t kLeastHugeBytes = 256 << 10;

int64_t PageFor(int64_t bytes) { return bytes >= kLeastHugeBytes ? kHugePage : kPage; }

}  // namespace

HONE_RUNTIME_DEFINITION int64_t HoneV1MappedBytes(int64_t bytes) {
  return hone::RoundUp(bytes, PageFor(bytes));
}

HONE_RUNTIME_DEFINITION void* HoneV1Allocate(int64_t bytes) {
  const int64_t page = PageFor(bytes);
  const int64_t size = HoneV1MappedBytes(bytes);
  const int64_t reserved = page + size + kPage;
  void* mapping = mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;

  // Only the aligned part is kept, with a guard page on each side.
  const int64_t offset = page - reinterpret_cast<intptr_t>(mapping) % page;
  char* memory = static_cast<char*>(mapping) + offset;
  if (offset > kPage) munmap(mapping, offset - kPage);
  if (offset < page) munmap(memory + size + kPage, page - offset);
  if (mprotect(memory, size, PROT_READ | PROT_WRITE) != 0) {
    HoneV1Free(memory, bytes);
    return nullptr;
  }
  if (page == kHugePage) madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

HONE_RUNTIME_DEFINITION void HoneV1Free(void* memory, int64_t bytes) {
  if (memory == nullptr) return;
  munmap(static_cast<char*>(memory) - kPage, HoneV1MappedBytes(bytes) + 2 * kPage);
}
