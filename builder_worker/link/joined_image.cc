#include "builder_worker/link/joined_image.h"

#include <algorithm>
#include <utility>

#include "common/kernel/write.h"

namespace hone {

absl::StatusOr<KernelObject> JoinCudaKernels(const Program& program) {
  using Place = CudaPointer::Place;
  std::vector<const CudaImage*> images;
  std::vector<std::string_view> modules;
  for (const Program::Kernel& kernel : program.kernels) {
    const CudaImage* image = images.emplace_back(CudaImage::From(kernel.object.code));
    if (image == nullptr || std::ranges::any_of(image->launches(), &CudaLaunch::module)) {
      return absl::InvalidArgumentError("only CUDA kernels of one module each can be joined");
    }
    modules.push_back(image->modules());
  }
  const MemoryPlan memory = PlanMemory(program, Device::kCuda);
  std::vector<CudaLaunchSpec> prepare;
  std::vector<CudaLaunchSpec> run;
  for (size_t step = 0; step < program.calls.size(); ++step) {
    const Program::Call& call = program.calls[step];
    const auto moved = [&](const CudaPointer& pointer) -> CudaPointer {
      if (pointer.place == Place::kSize) return {Place::kSize, call.sizes.at(pointer.position)};
      if (pointer.place != Place::kTensor) {
        const auto& offsets =
            pointer.place == Place::kConstants ? memory.constant_offsets : memory.scratch_offsets;
        return {pointer.place, offsets[step] + pointer.position};
      }
      const TensorId id = call.tensors.at(pointer.position).value();
      const std::optional<int64_t> offset = memory.tensor_offsets[id];
      return {offset ? Place::kScratch : Place::kTensor, offset.value_or(id)};
    };
    const CudaImage& image = *images[call.kernel];
    for (int64_t i = 0; i < std::ssize(image.launches()); ++i) {
      const CudaLaunch& launch = image.launches()[i];
      CudaLaunchSpec spec = {.name = launch.name,
                             .grid = std::to_array(launch.grid),
                             .block = std::to_array(launch.block),
                             .shared_bytes = launch.shared_bytes,
                             .module = static_cast<size_t>(call.kernel)};
      for (const CudaPointer& pointer :
           image.pointers().subspan(launch.first_pointer, launch.pointer_count)) {
        spec.pointers.push_back(moved(pointer));
      }
      for (FormulaStep term : image.GridFormula(launch)) {
        if (term.kind == FormulaStep::Kind::kSize) term.number = call.sizes.at(term.number);
        spec.grid_formula.push_back(term);
      }
      (i < image.prepare_count ? prepare : run).push_back(std::move(spec));
    }
  }
  return KernelObject{.symbol = "joined",
                      .code = WriteCudaImage(modules, prepare, run),
                      .constant_bytes = memory.constant_bytes,
                      .scratch_bytes = memory.arena_bytes};
}

}  // namespace hone
