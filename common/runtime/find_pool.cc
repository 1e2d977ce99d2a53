#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "common/runtime/pool.h"
#include "common/runtime/runtime.h"

// Symbols cannot join libraries that were loaded with RTLD_LOCAL, or a program that exports none.
// So each copy of the runtime has an ELF note that leads to its pointer to the pool, and a copy
// that has none yet reads the notes of all the loaded modules.
//
// A note can hold only distances from itself, and tools such as patchelf move notes. So it has the
// distances to the pointer and to the module's ELF header, whose difference holds wherever it lies.

#define HONE_QUOTED(text) #text
#define HONE_POOL_NOTE(version) \
  ".pushsection .note.hone, \"a\", @note\n"     \
  ".balign 4\n"                                 \
  ".long 5, 8, " HONE_QUOTED(version) "\n"      \
  ".asciz \"hone\"\n"                           \
  ".balign 4\n"                                 \
  ".long hone_known_pool - .\n"                 \
  ".hidden __ehdr_start\n"                      \
  ".long __ehdr_start - . + 4\n"                \
  ".popsection"

asm(HONE_POOL_NOTE(HONE_POOL_VERSION));

namespace hone {
namespace {

[[gnu::used]] std::atomic<Pool*> known_pool asm("hone_known_pool");

constexpr char kNoteName[] = "hone";

Pool* PoolInNotes(const char* elf_header, const char* notes, size_t size, size_t alignment) {
  const auto padded = [&](size_t bytes) { return (bytes + alignment - 1) & ~(alignment - 1); };
  for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= size;) {
    const auto& header = *reinterpret_cast<const Elf64_Nhdr*>(notes + at);
    const char* name = notes + at + sizeof(header);
    const size_t content = padded(at + sizeof(header) + header.n_namesz);
    at = padded(content + header.n_descsz);
    if (at > size || header.n_type != HONE_POOL_VERSION || header.n_namesz != sizeof(kNoteName) ||
        std::memcmp(name, kNoteName, sizeof(kNoteName)) != 0) {
      continue;
    }
    // The notes of older releases have only the first distance.
    const auto* distances = reinterpret_cast<const int32_t*>(notes + content);
    const char* origin = header.n_descsz > 4 ? elf_header - distances[1] : notes + content;
    const char* pointer = origin + distances[0];
    if (Pool* pool = reinterpret_cast<const std::atomic<Pool*>*>(pointer)->load()) return pool;
  }
  return nullptr;
}

int AdoptPoolOf(dl_phdr_info* module, size_t /*size*/, void* /*unused*/) {
  const std::span segments(module->dlpi_phdr, module->dlpi_phnum);
  const auto start_of = [&](const Elf64_Phdr& segment) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    return reinterpret_cast<const char*>(module->dlpi_addr + segment.p_vaddr);
  };
  const auto first = std::ranges::find(segments, Elf64_Word{PT_LOAD}, &Elf64_Phdr::p_type);
  if (first == segments.end()) return 0;
  const char* elf_header = start_of(*first) - first->p_offset;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const size_t alignment = segment.p_align == 8 ? 8 : 4;
    if (Pool* pool = PoolInNotes(elf_header, start_of(segment), segment.p_memsz, alignment)) {
      known_pool = pool;
      return 1;
    }
  }
  return 0;
}

// Runs as a callback of dl_iterate_phdr for the sake of the loader's lock, which is the one lock
// that all copies have in common. The pool is never freed, since any copy may outlive this one.
int AdoptOrMakePool(dl_phdr_info* /*module*/, size_t /*size*/, void* /*unused*/) {
  if (dl_iterate_phdr(AdoptPoolOf, nullptr) != 0) return 1;
  void* memory =
      mmap(nullptr, sizeof(Pool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return 1;
  if (madvise(memory, sizeof(Pool), MADV_WIPEONFORK) == 0) {
    known_pool = static_cast<Pool*>(memory);
  } else {
    munmap(memory, sizeof(Pool));
  }
  return 1;
}

}  // namespace

HONE_RUNTIME_DEFINITION Pool* HoneV1FindPool() {
  if (known_pool.load() == nullptr) dl_iterate_phdr(AdoptOrMakePool, nullptr);
  return known_pool.load();
}

}  // namespace hone
