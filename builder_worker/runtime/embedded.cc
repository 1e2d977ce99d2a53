#include "builder_worker/runtime/embedded.h"

#include <cstddef>

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "hone_runtime_begin: .incbin \"" HONE_RUNTIME_OBJECT
    "\"\n"
    "hone_runtime_end:\n"
    ".popsection");

extern const char kRuntimeBegin[] asm("hone_runtime_begin");
extern const char kRuntimeEnd[] asm("hone_runtime_end");

namespace hone {

std::string_view RuntimeObject() {
  return {kRuntimeBegin, static_cast<size_t>(kRuntimeEnd - kRuntimeBegin)};
}

}  // namespace hone
