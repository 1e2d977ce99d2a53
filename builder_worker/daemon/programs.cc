#include "builder_worker/daemon/programs.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "builder_worker/link/joined_image.h"
#include "builder_worker/link/joined_kernel.h"
#include "builder_worker/link/library.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/rpc/json.h"
#include "common/rpc/messages.h"
#include "common/workload/parse.h"

namespace hone {
namespace {

// Gives the program a model's own names and its index checks. The coordinator has validated both.
absl::Status DescribeModel(const v1::Model& model, const std::vector<TensorId>& arguments,
                           Program& program) {
  std::map<std::string, TensorId> ids;
  for (const Tensor& tensor : program.tensors) ids.emplace(tensor.name, ids.size());
  for (const v1::Model::IndexCheck& check : model.index_checks()) {
    Program::IndexCheck& own = program.index_checks.emplace_back(Program::IndexCheck{
        ids.at(check.stage()), check.lowest(), check.extent(), check.node(), check.need()});
    if (check.sized_extent().empty()) continue;
    HONE_ASSIGN_OR_RETURN(own.lowest, ParseLength(check.sized_lowest(), program.sizes));
    HONE_ASSIGN_OR_RETURN(own.extent, ParseLength(check.sized_extent(), program.sizes));
  }
  for (const v1::Model::SizeCheck& check : model.size_checks()) {
    Program::SizeCheck& own = program.size_checks.emplace_back();
    HONE_ASSIGN_OR_RETURN(own.left, ParseLength(check.left(), program.sizes));
    HONE_ASSIGN_OR_RETURN(own.right, ParseLength(check.right(), program.sizes));
    own.node = check.node();
  }
  for (int i = 0; i < std::min<int64_t>(model.size_names_size(), std::ssize(program.sizes)); ++i) {
    program.sizes[i].name = model.size_names(i);
  }
  for (int i = 0; i < model.argument_names_size(); ++i) {
    program.tensors[arguments.at(i)].name = model.argument_names(i);
  }
  return absl::OkStatus();
}

// Turns a message into a Program. The tensors of `whole` keep their ids, and those that pass
// between calls follow them.
absl::StatusOr<Program> ReadProgram(const v1::Program& message, const v1::Model& model,
                                    const Workload& whole) {
  Program program{.tensors = whole.tensors, .sizes = whole.sizes, .appends = whole.appends};
  std::vector<TensorId> ids;  // This maps the numbers that calls use to ids.
  for (TensorId id = 0; id < std::ssize(whole.tensors); ++id) {
    if (whole.tensors[id].role != Role::kIntermediate) ids.push_back(id);
  }
  HONE_RETURN_IF_ERROR(DescribeModel(model, ids, program));
  std::set<TensorId> kept;
  for (const Program::IndexCheck& check : program.index_checks) kept.insert(check.tensor);
  for (const Size& size : whole.sizes) {
    if (size.decided_by) kept.insert(*size.decided_by);
  }
  for (const Append& append : whole.appends) {
    kept.insert({append.rows, append.whole});
    program.state_rows = whole.tensors[append.state].shape[0];
  }
  ids.insert(ids.end(), kept.begin(), kept.end());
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
    call.sizes.assign(given.sizes().begin(), given.sizes().end());
    const auto in_whole = [&](int own) {
      const Size& size = whole.sizes.at(call.sizes.at(own));
      return Index::OfSize(call.sizes[own], size.low, size.high);
    };
    int next = 0;
    for (const Tensor& tensor : workloads.at(given.task()).tensors) {
      std::optional<TensorId>& id = call.tensors.emplace_back();
      if (tensor.role == Role::kIntermediate) continue;
      const int number = given.tensors().at(next++);
      if (number == std::ssize(ids)) {
        ids.push_back(static_cast<TensorId>(program.tensors.size()));
        program.tensors.emplace_back(tensor).role = Role::kIntermediate;
        for (Index& length : program.tensors.back().lengths)
          length = length.SubstituteSizes(in_whole);
      }
      id = ids.at(number);
      const Tensor& bound = program.tensors[*id];
      HONE_CHECK(bound.type == tensor.type &&
                 (bound.elements() == tensor.elements() || !tensor.lengths.empty()));
    }
    program.calls.push_back(std::move(call));
  }
  return program;
}

// Returns a v1::LibraryDescription as JSON. It starts with white space that JSON allows, and that
// no name in a library has, so a reader can find it in the file without running any of its code.
std::string DescriptionOf(const Program& program, const std::string& name, const v1::Model& model) {
  Workload named{.sizes = program.sizes};
  for (const Tensor& tensor : program.tensors) {
    if (tensor.role == Role::kIntermediate) continue;
    const bool is_bool = std::ranges::count(model.bool_arguments(), std::ssize(named.tensors)) > 0;
    named.tensors.push_back(tensor);
    if (is_bool && tensor.type == Type::kU8) named.tensors.back().type = Type::kBool;
  }
  v1::LibraryDescription description;
  description.set_name(name);
  *description.mutable_signature() = SignatureOf(named, program.TakesDevicePointers());
  description.set_has_weights_file(program.weights_key.has_value());
  description.set_uses_gpu(program.Uses(Device::kCuda));
  return "\t\r\n \t\r\n " + JsonOf(description);
}

HeaderNotes NotesOf(const v1::Lease& lease, const std::string& key) {
  const auto& tasks = lease.library().program().tasks();
  const bool is_model = lease.workload().has_model();
  HeaderNotes notes = {.details = absl::StrCat("workload key: ", key)};
  if (const auto count = std::ranges::count(tasks, false, &v1::Program::Task::checked); count > 0) {
    notes.warning = absl::StrCat(
        "unchecked: no runner has compared ",
        is_model ? absl::StrCat(count, " of its ", tasks.size(), " kernels") : "this kernel",
        " with the interpreter.");
  }
  std::set<std::string> compilers;
  for (const v1::Program::Task& task : tasks) compilers.insert(task.kernel().compiler());
  for (const std::string& compiler : compilers)
    absl::StrAppend(&notes.details, "\ncompiler: ", compiler);
  absl::StrAppend(
      &notes.details,
      is_model ? "\nschedules: see the output of `hone build --json`, or `hone show schedule`"
               : "\nschedule:\n" + tasks.at(0).schedule());
  return notes;
}

}  // namespace

absl::StatusOr<v1::Library> PackageProgram(const v1::Lease& lease, const Workload& whole) {
  const std::string& name = lease.library().name();
  const std::string key = WorkloadKey(whole);
  HONE_ASSIGN_OR_RETURN(Program program,
                        ReadProgram(lease.library().program(), lease.workload().model(), whole));
  if (lease.workload().has_model() && !lease.workload().model().plain()) program.weights_key = key;
  program.description = DescriptionOf(program, name, lease.workload().model());
  HONE_ASSIGN_OR_RETURN(Library library,
                        BuildLibrary(std::move(program), name, NotesOf(lease, key)));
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
  HONE_ASSIGN_OR_RETURN(Program program,
                        ReadProgram(lease.join(), lease.workload().model(), whole));
  // A runner may choose any point of the sizes, even one that would overfill the states.
  if (!whole.appends.empty()) program.state_rows = whole.tensors[whole.appends[0].whole].shape[0];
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
