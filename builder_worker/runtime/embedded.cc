#include "builder_worker/runtime/embedded.h"

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "hone_runtime_begin: .incbin \"" HONE_RUNTIME_OBJECT
    "\"\n"
    "hone_runtime_end:\n"
    ".balign 16\n"
    "hone_gpu_runtime_begin: .incbin \"" HONE_GPU_RUNTIME_OBJECT
    "\"\n"
    "hone_gpu_runtime_end:\n"
    ".popsection");

extern const char kRuntimeBegin[] asm("hone_runtime_begin");
extern const char kRuntimeEnd[] asm("hone_runtime_end");
extern const char kGpuRuntimeBegin[] asm("hone_gpu_runtime_begin");
extern const char kGpuRuntimeEnd[] asm("hone_gpu_runtime_end");

namespace hone {

std::string_view RuntimeObject() { return {kRuntimeBegin, kRuntimeEnd}; }
std::string_view GpuRuntimeObject() { return {kGpuRuntimeBegin, kGpuRuntimeEnd}; }

}  // namespace hone
