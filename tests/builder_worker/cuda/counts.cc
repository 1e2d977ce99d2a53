#include "tests/builder_worker/cuda/counts.h"

#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "builder_worker/cuda/build.h"
#include "builder_worker/tile/lower.h"
#include "common/base/status.h"
#include "common/plan/make_plan.h"
#include "tests/support/cuda_emulation.h"

namespace hone {
namespace {

// Each pointer of a launch leads to this many bytes of zeros, which take no memory until written.
constexpr int64_t kRoom = int64_t{1} << 36;

absl::Status AddLaunch(const EmulatedModule& module, const CudaLaunchSpec& launch,
                       const Workload& workload, int blocks, emulation::AccessCounts& all) {
  const size_t bytes = (launch.pointers.size() + 1) * kRoom;
  void* zeros = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (zeros == MAP_FAILED) return absl::ResourceExhaustedError("cannot map a launch's buffers");
  const absl::Cleanup unmap = [&] { munmap(zeros, bytes); };
  std::vector<void*> pointers;
  for (const CudaPointer& pointer : launch.pointers) {
    pointers.push_back(pointer.place == CudaPointer::Place::kSize
                           // NOLINTNEXTLINE(performance-no-int-to-ptr)
                           ? reinterpret_cast<void*>(workload.sizes[pointer.position].high)
                           : static_cast<char*>(zeros) + pointers.size() * kRoom);
  }
  const int64_t sample = std::min<int64_t>(blocks, launch.grid[0]);
  HONE_ASSIGN_OR_RETURN(const emulation::AccessCounts own,
                        module.Count(launch.name, launch.grid[0], launch.block[0],
                                     launch.shared_bytes, pointers, sample));
  const auto add = [&](int64_t& sum, int64_t count) { sum += count * launch.grid[0] / sample; };
  add(all.shared_passes, own.shared_passes);
  add(all.bank_conflicts, own.bank_conflicts);
  add(all.loads.touched, own.loads.touched);
  add(all.loads.ideal, own.loads.ideal);
  add(all.stores.touched, own.stores.touched);
  add(all.stores.ideal, own.stores.ideal);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CodeCounts> CountCode(const Workload& workload, const Schedule& schedule,
                                     const Target& target) {
  HONE_ASSIGN_OR_RETURN(const Plan plan, MakePlan(workload, schedule, target));
  HONE_ASSIGN_OR_RETURN(const cuda::Built built,
                        cuda::Build(tile::Lower(plan, target), target, "counted"));
  CodeCounts counts;
  for (const CudaLaunchSpec& launch : built.module.run) {
    const cuda::Resources& resources = built.compiled.functions.at(launch.name);
    ++counts.launches;
    counts.registers = std::max(counts.registers, resources.registers);
    counts.spilled_bytes += resources.spilled_bytes;
    const std::optional<MachineCode::MainLoop> loop =
        MachineCode(built.compiled.cubin.data(), launch.name, GpuOf(target).capability)
            .FindMainLoop();
    if (loop && (!counts.main_loop || loop->after_barrier > counts.main_loop->after_barrier)) {
      counts.main_loop = loop;
    }
  }
  return counts;
}

absl::StatusOr<emulation::AccessCounts> CountAccesses(const Workload& workload,
                                                      const Schedule& schedule,
                                                      const Target& target, int blocks) {
  HONE_ASSIGN_OR_RETURN(const Plan plan, MakePlan(workload, schedule, target));
  HONE_ASSIGN_OR_RETURN(const cuda::Module module,
                        cuda::Emit(tile::Lower(plan, target), target, "counted"));
  HONE_ASSIGN_OR_RETURN(const std::unique_ptr<EmulatedModule> emulated,
                        EmulatedModule::Compile(module.source));
  emulation::AccessCounts all;
  for (const CudaLaunchSpec& launch : module.run) {
    HONE_RETURN_IF_ERROR(AddLaunch(*emulated, launch, workload, blocks, all));
  }
  return all;
}

}  // namespace hone
