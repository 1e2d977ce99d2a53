#include "tests/builder_worker/property/emulated.h"

#include <algorithm>
#include <memory>

#include "absl/strings/str_replace.h"
#include "builder_worker/tile/lower.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/kernel/cuda_image.h"
#include "common/plan/make_plan.h"
#include "tests/support/cuda_emulation.h"

namespace hone {
namespace {

// Of the buffer that a launch's pointer leads to, or the largest of those that take turns there.
int64_t BytesAt(const CudaPointer& pointer, const tile::TileProgram& program) {
  int64_t bytes = 0;
  for (size_t id = 0; id < program.buffers.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    const int64_t position =
        buffer.scope == BufferScope::kArgument ? buffer.tensor : program.allocations[id].offset;
    // Places and scopes come in the same order.
    if (static_cast<int>(buffer.scope) == static_cast<int>(pointer.place) &&
        position == pointer.position) {
      bytes = std::max(bytes, buffer.bytes());
    }
  }
  return bytes;
}

struct EmulatedKernel {
  std::shared_ptr<const EmulatedModule> module;
  std::string code;
  tile::TileProgram program;

  absl::Status Call(const KernelCall& call, bool prepare) const {
    const CudaImage& image = *CudaImage::From(code);
    for (const CudaLaunch& launch : prepare ? image.launches().first(image.prepare_count)
                                            : image.launches().last(image.run_count)) {
      std::vector<void*> pointers;
      std::vector<int64_t> sizes;
      for (const CudaPointer& pointer :
           image.pointers().subspan(launch.first_pointer, launch.pointer_count)) {
        pointers.push_back(ArgumentOf(pointer, call));
        sizes.push_back(pointer.place == CudaPointer::Place::kSize ? 0 : BytesAt(pointer, program));
      }
      HONE_RETURN_IF_ERROR(module->Launch(launch.name, image.GridAt(launch, call.sizes).data(),
                                          launch.block, launch.shared_bytes, pointers, sizes));
    }
    return absl::OkStatus();
  }
};

}  // namespace

absl::StatusOr<std::vector<LoadedKernel>> Emulate(
    std::span<const Case> tests, const std::map<std::string, std::string>& faults) {
  std::vector<LoadedKernel> kernels;
  std::vector<std::string> sources;
  for (const Case& test : tests) {
    HONE_ASSIGN_OR_RETURN(kernels.emplace_back().object, CompileByText(test));
    const CudaImage* image = CudaImage::From(kernels.back().object.code);
    HONE_CHECK(image != nullptr && test.target.emulated);
    const std::string_view modules = image->modules();
    sources.push_back(
        absl::StrReplaceAll(std::string(modules.substr(0, modules.find('\0'))), faults));
  }
  HONE_ASSIGN_OR_RETURN(const std::shared_ptr<const EmulatedModule> module,
                        EmulatedModule::Compile(sources));
  for (size_t i = 0; i < tests.size(); ++i) {
    HONE_ASSIGN_OR_RETURN(const Plan plan,
                          MakePlan(tests[i].workload, tests[i].schedule, tests[i].target));
    const auto kernel = std::make_shared<const EmulatedKernel>(
        EmulatedKernel{module, kernels[i].object.code, tile::Lower(plan, tests[i].target)});
    kernels[i].prepare = [kernel](const KernelCall& call) { return kernel->Call(call, true); };
    kernels[i].run = [kernel](const KernelCall& call) { return kernel->Call(call, false); };
  }
  return kernels;
}

}  // namespace hone
