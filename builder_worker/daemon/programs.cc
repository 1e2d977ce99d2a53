#include "builder_worker/daemon/programs.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "builder_worker/link/joined_image.h"
#include "builder_worker/link/joined_kernel.h"
#include "builder_worker/link/library.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"

namespace hone {
namespace {

// The tensors of `whole` keep their ids, and those between calls follow them.
absl::StatusOr<Program> ReadProgram(const v1::Program& message, const Workload& whole) {
  Program program{.tensors = whole.tensors};
  std::vector<TensorId> ids;  // By the numbers that calls use.
  for (TensorId id = 0; id < std::ssize(whole.tensors); ++id) {
    if (whole.tensors[id].role != Role::kIntermediate) ids.push_back(id);
  }
  std::vector<Workload> workloads;
  for (const v1::Program::Task& task : message.tasks()) {
    HONE_ASSIGN_OR_RETURN(workloads.emplace_back(), ResolveWorkload(task.workload()));
    HONE_ASSIGN_OR_RETURN(const Target target, ParseTarget(task.target()));
    const v1::Kernel& kernel = task.kernel();
    program.kernels.push_back({{.symbol = kernel.symbol(),
                                .code = kernel.object(),
                                .constant_bytes = kernel.constant_bytes(),
                                .scratch_bytes = kernel.scratch_bytes()},
                               target});
  }
  for (const v1::Program::Call& given : message.calls()) {
    Program::Call call{.kernel = given.task(), .layer = absl::StrJoin(given.layers(), " + ")};
    int next = 0;
    for (const Tensor& tensor : workloads.at(given.task()).tensors) {
      std::optional<TensorId>& id = call.tensors.emplace_back();
      if (tensor.role == Role::kIntermediate) continue;
      const int number = given.tensors().at(next++);
      if (number == std::ssize(ids)) {
        ids.push_back(static_cast<TensorId>(program.tensors.size()));
        program.tensors.emplace_back(tensor).role = Role::kIntermediate;
      }
      id = ids.at(number);
      const Tensor& bound = program.tensors[*id];
      HONE_CHECK(bound.type == tensor.type && bound.elements() == tensor.elements());
    }
    program.calls.push_back(std::move(call));
  }
  return program;
}

std::string HeaderNotes(const v1::Lease& lease, const std::string& key) {
  std::string notes = absl::StrCat("workload key: ", key);
  for (const v1::Program::Task& task : lease.library().program().tasks()) {
    if (lease.workload().has_model())
      absl::StrAppend(&notes, "\n\nlayer: ", task.workload().name());
    absl::StrAppend(&notes, "\ncompiler: ", task.kernel().compiler(), "\nschedule:\n",
                    task.schedule());
  }
  return notes;
}

}  // namespace

absl::StatusOr<v1::Library> PackageProgram(const v1::Lease& lease, const Workload& whole) {
  const std::string& name = lease.library().name();
  const std::string key = WorkloadKey(whole);
  HONE_ASSIGN_OR_RETURN(Program program, ReadProgram(lease.library().program(), whole));
  if (lease.workload().has_model()) program.weights_key = key;
  HONE_ASSIGN_OR_RETURN(Library library,
                        BuildLibrary(std::move(program), name, HeaderNotes(lease, key)));
  v1::Library files;
  const auto add = [&](std::string file_name, std::string& data) {
    v1::File& file = *files.add_files();
    file.set_name(std::move(file_name));
    file.set_data(std::move(data));
  };
  add("lib" + name + ".so", library.shared_object);
  add("lib" + name + ".a", library.archive);
  add(name + ".h", library.header);
  return files;
}

absl::StatusOr<v1::Kernel> JoinProgram(const v1::Lease& lease, const Workload& whole) {
  HONE_ASSIGN_OR_RETURN(const Program program, ReadProgram(lease.join(), whole));
  const bool for_cpu = program.Uses(Device::kCpu);
  HONE_ASSIGN_OR_RETURN(KernelObject joined,
                        for_cpu ? JoinCpuKernels(program) : JoinCudaKernels(program));
  v1::Kernel kernel;
  kernel.set_symbol(std::move(joined.symbol));
  *(for_cpu ? kernel.mutable_shared_object() : kernel.mutable_object()) = std::move(joined.code);
  kernel.set_constant_bytes(joined.constant_bytes);
  kernel.set_scratch_bytes(joined.scratch_bytes);
  return kernel;
}

}  // namespace hone
