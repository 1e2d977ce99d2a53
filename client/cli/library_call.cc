#include "client/cli/library_call.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cli/npy.h"
#include "common/base/status.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/source.h"
#include "common/workload/state.h"

namespace hone {
namespace {

using Tensors = std::vector<const Tensor*>;

Tensors WithRoles(const Workload& workload, const std::vector<Role>& roles) {
  Tensors tensors;
  for (const Tensor& tensor : workload.tensors) {
    if (std::ranges::count(roles, tensor.role) > 0 && !tensor.is_state) tensors.push_back(&tensor);
  }
  return tensors;
}

// Returns text like "X: f32[4, 8], W: f32[8]".
std::string Describe(const Tensors& tensors) {
  return absl::StrJoin(tensors, ", ", [](std::string* text, const Tensor* tensor) {
    absl::StrAppendFormat(text, "%s: %s[%s]", tensor->name, TypeName(tensor->type),
                          absl::StrJoin(tensor->shape, ", "));
  });
}

absl::Status CheckNames(const char* kind, const Assignments& files, const Tensors& tensors) {
  std::vector<std::string> names;
  for (const Tensor* tensor : tensors) names.push_back(tensor->name);
  for (const auto& [name, file] : files) {
    if (std::ranges::count(names, name) > 0) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("the workload has no %s '%s'%s\nIt has %s", kind, name,
                        SuggestName(name, names), tensors.empty() ? "none" : Describe(tensors)));
  }
  return absl::OkStatus();
}

absl::Status CheckFiles(Tensors given, const Tensors& computed, const Assignments& inputs,
                        const Assignments& outputs) {
  HONE_RETURN_IF_ERROR(CheckNames("input", inputs, given));
  HONE_RETURN_IF_ERROR(CheckNames("output", outputs, computed));
  std::erase_if(given, [&](const Tensor* tensor) { return inputs.contains(tensor->name); });
  if (!given.empty()) {
    return absl::InvalidArgumentError("--input NAME=FILE is missing for " + Describe(given));
  }
  if (outputs.empty()) {
    return absl::InvalidArgumentError("--output NAME=FILE is missing for " + Describe(computed));
  }
  return absl::OkStatus();
}

// The library stays loaded, since its threads outlive its kernels. Its file stays open too: the
// loader would take another library with the same descriptor, and so the same path, for this one.
absl::StatusOr<void*> Load(std::string_view shared_object) {
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  if (write(file, shared_object.data(), shared_object.size()) != std::ssize(shared_object)) {
    return absl::ErrnoToStatus(errno, "cannot hold the built library in memory");
  }
  void* library = dlopen(absl::StrCat("/proc/self/fd/", file).c_str(), RTLD_NOW);
  if (library == nullptr) return absl::InternalError(absl::StrCat("cannot load: ", dlerror()));
  return library;
}

template <typename Function>
absl::StatusOr<Function*> Find(void* library, const std::string& name) {
  void* address = dlsym(library, name.c_str());
  if (address == nullptr) return absl::InternalError("the built library lacks " + name);
  return reinterpret_cast<Function*>(address);
}

// The first run finds all memory untouched, so it does not count.
absl::StatusOr<std::vector<LayerTime>> TimeLayers(void* library, const std::string& name,
                                                  absl::FunctionRef<absl::Status(double*)> run) {
  constexpr size_t kMostRuns = 25;
  HONE_ASSIGN_OR_RETURN(auto* count, Find<int()>(library, name + "_layer_count"));
  HONE_ASSIGN_OR_RETURN(auto* name_of, Find<const char*(int)>(library, name + "_layer_name"));
  std::vector<std::vector<double>> runs;
  const absl::Time end = absl::Now() + absl::Seconds(1);
  while (runs.size() < 2 || (runs.size() <= kMostRuns && absl::Now() < end)) {
    HONE_RETURN_IF_ERROR(run(runs.emplace_back(count()).data()));
  }
  std::vector<LayerTime> times;
  for (int layer = 0; layer < count(); ++layer) {
    std::vector<double> seconds;
    for (const std::vector<double>& of_run : std::span(runs).subspan(1)) {
      seconds.push_back(of_run[layer]);
    }
    std::ranges::sort(seconds);
    times.push_back({name_of(layer), seconds[seconds.size() / 2]});
  }
  return times;
}

}  // namespace

absl::StatusOr<LibraryCall> LibraryCall::Prepare(const Workload& ranged, const Assignments& inputs,
                                                 const Assignments& outputs,
                                                 std::span<const std::string_view> constants,
                                                 SizePoint point) {
  Workload workload = ranged;
  for (Tensor& tensor : workload.tensors) {
    tensor = WithRoom(std::move(tensor), ranged.sizes);
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      tensor.shape[axis] = ValueAt(tensor.Length(axis), point);
    }
    tensor.lengths.clear();
  }
  Tensors given = constants.empty() ? WithRoles(workload, {Role::kInput, Role::kConst})
                                    : WithRoles(workload, {Role::kInput});
  const Tensors computed = WithRoles(workload, {Role::kOutput});
  std::ranges::copy_if(computed, std::back_inserter(given), &Tensor::in_place);
  HONE_RETURN_IF_ERROR(CheckFiles(given, computed, inputs, outputs));
  LibraryCall call;
  call.point_ = std::move(point);
  call.takes_sizes_ = !CallersSizes(ranged.sizes).empty();
  call.has_state_ = HasState(ranged.sizes);
  for (const std::string_view bytes : constants) call.constants_.push_back(bytes.data());
  for (const Tensor* tensor : given) {
    if (tensor->in_place) continue;
    HONE_ASSIGN_OR_RETURN(TensorData data, ReadNpy(inputs.at(tensor->name), *tensor));
    if (tensor->role == Role::kConst) {
      call.constants_.push_back(data.elements());
    } else {
      call.arguments_.push_back(data.elements());
    }
    call.memory_.push_back(std::move(data.memory));
  }
  for (const Tensor* tensor : computed) {
    const bool decided =
        HasDecidedShape(ranged.tensors[tensor - workload.tensors.data()], ranged.sizes);
    HONE_ASSIGN_OR_RETURN(call.arguments_.emplace_back(),
                          call.AddOutput(*tensor, outputs, decided));
    call.outputs_.push_back(*tensor);
    if (!tensor->in_place) continue;
    HONE_ASSIGN_OR_RETURN(TensorData data, ReadNpy(inputs.at(tensor->name), *tensor));
    call.starts_[call.arguments_.size() - 1] = {data.elements(),
                                                static_cast<size_t>(tensor->bytes())};
    call.memory_.push_back(std::move(data.memory));
  }
  return call;
}

absl::StatusOr<SizePoint> LibraryCall::FindSizes(std::string_view shared_object,
                                                 const std::string& name, const Workload& workload,
                                                 const Assignments& inputs,
                                                 const Assignments& given) {
  const std::span<const Size> sizes = CallersSizes(workload.sizes);
  SizePoint point(sizes.size(), -1);
  if (HasState(workload.sizes)) point.push_back(0);
  for (const auto& [size, text] : given) {
    const auto found = std::ranges::find(sizes, size, &Size::name);
    int64_t value = 0;
    if (found == sizes.end() || !absl::SimpleAtoi(text, &value) || value < 0) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--at %s=%s: give a whole number to one of the sizes %s", size, text, RangesText(sizes)));
    }
    point[found - sizes.begin()] = value;
  }
  HONE_RETURN_IF_ERROR(
      CheckNames("input", inputs, WithRoles(workload, {Role::kInput, Role::kConst})));
  std::deque<std::vector<int64_t>> shapes;
  std::vector<const int64_t*> pointers;
  for (const Tensor* tensor : WithRoles(workload, {Role::kInput})) {
    const std::string shape = ShapeText(*tensor, workload.sizes);
    const auto path = inputs.find(tensor->name);
    if (path == inputs.end()) {
      return absl::InvalidArgumentError(absl::StrFormat("--input NAME=FILE is missing for %s: %s%s",
                                                        tensor->name, TypeName(tensor->type),
                                                        shape));
    }
    HONE_ASSIGN_OR_RETURN(shapes.emplace_back(), ReadNpyShape(path->second));
    if (shapes.back().size() != tensor->shape.size()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("'%s' has the shape [%s], and %s needs %s", path->second,
                          absl::StrJoin(shapes.back(), ", "), tensor->name, shape));
    }
    pointers.push_back(shapes.back().data());
  }
  HONE_ASSIGN_OR_RETURN(void* library, Load(shared_object));
  HONE_ASSIGN_OR_RETURN(auto* find,
                        Find<int(const int64_t* const*, int64_t*)>(library, name + "_find_sizes"));
  HONE_ASSIGN_OR_RETURN(auto* error, Find<const char*()>(library, name + "_error"));
  if (find(pointers.data(), point.data()) != 0) return absl::InvalidArgumentError(error());
  return point;
}

absl::StatusOr<void*> LibraryCall::AddOutput(const Tensor& tensor, const Assignments& files,
                                             bool decided) {
  const auto path = files.find(tensor.name);
  if (decided) {
    decided_[outputs_.size()] = path == files.end() ? "" : path->second;
  } else if (path != files.end()) {
    return AddFile(tensor, path->second);
  }
  HONE_ASSIGN_OR_RETURN(Mapping room, Mapping::Anonymous(std::max<int64_t>(tensor.bytes(), 1)));
  return memory_.emplace_back(std::move(room)).data();
}

absl::StatusOr<char*> LibraryCall::AddFile(const Tensor& tensor, const std::string& path) {
  const std::string header = NpyHeader(tensor);
  HONE_ASSIGN_OR_RETURN(PendingFile file,
                        PendingFile::Create(path, header.size() + tensor.bytes()));
  return std::ranges::copy(header, files_.emplace_back(std::move(file)).data()).out;
}

absl::Status LibraryCall::Run(std::string_view shared_object, const std::string& name,
                              std::vector<LayerTime>* times) {
  HONE_ASSIGN_OR_RETURN(results_, Call(shared_object, name, arguments_, times));
  const std::span<void* const> outputs = std::span(arguments_).last(outputs_.size());
  for (const auto& [i, path] : decided_) {
    if (path.empty()) continue;
    HONE_ASSIGN_OR_RETURN(char* elements, AddFile(results_[i], path));
    std::copy_n(static_cast<const char*>(outputs[i]), results_[i].bytes(), elements);
  }
  return PendingFile::CommitAll(files_);
}

absl::StatusOr<std::vector<Difference>> LibraryCall::CompareWith(std::string_view shared_object,
                                                                 const std::string& name) const {
  const size_t inputs = arguments_.size() - outputs_.size();
  std::vector<void*> arguments = arguments_;
  std::vector<Mapping> expected(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    HONE_ASSIGN_OR_RETURN(expected[i],
                          Mapping::Anonymous(std::max<int64_t>(outputs_[i].bytes(), 1)));
    arguments[inputs + i] = expected[i].data();
  }
  HONE_ASSIGN_OR_RETURN(const std::vector<Tensor> theirs,
                        Call(shared_object, name, arguments, /*times=*/nullptr));
  std::vector<Difference> differences;
  differences.reserve(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (theirs[i].shape != results_[i].shape) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "cannot compare the elements of '%s': its shape is [%s], and under ieee it is [%s]",
          theirs[i].name, absl::StrJoin(results_[i].shape, ", "),
          absl::StrJoin(theirs[i].shape, ", ")));
    }
    differences.push_back(DifferenceOf(results_[i], arguments_[inputs + i], expected[i].data()));
  }
  return differences;
}

absl::StatusOr<std::vector<Tensor>> LibraryCall::Call(std::string_view shared_object,
                                                      const std::string& name,
                                                      std::span<void* const> arguments,
                                                      std::vector<LayerTime>* times) const {
  HONE_ASSIGN_OR_RETURN(void* library, Load(shared_object));
  HONE_ASSIGN_OR_RETURN(auto* create,
                        Find<void*(const void* const*)>(library, name + "_create_from"));
  HONE_ASSIGN_OR_RETURN(auto* run,
                        Find<int(void*, void* const*, double*)>(library, name + "_time_layers"));
  using SizedRun = int(void*, const int64_t*, void* const*, double*);
  HONE_ASSIGN_OR_RETURN(auto* sized_run, Find<SizedRun>(library, name + "_time_layers"));
  HONE_ASSIGN_OR_RETURN(auto* destroy, Find<void(void*)>(library, name + "_destroy"));
  HONE_ASSIGN_OR_RETURN(auto* error, Find<const char*()>(library, name + "_error"));

  const std::unique_ptr<void, void (*)(void*)> kernel(create(constants_.data()), destroy);
  int (*reset)(void*) = nullptr;
  if (has_state_) {
    HONE_ASSIGN_OR_RETURN(reset, Find<int(void*)>(library, name + "_reset"));
  }
  const auto run_once = [&](double* seconds) {
    for (const auto& [position, start] : starts_)
      start.copy(static_cast<char*>(arguments[position]), start.size());
    if (kernel != nullptr && (reset == nullptr || reset(kernel.get()) == 0) &&
        (!takes_sizes_ ? run(kernel.get(), arguments.data(), seconds)
                       : sized_run(kernel.get(), point_.data(), arguments.data(), seconds)) == 0) {
      return absl::OkStatus();
    }
    return absl::FailedPreconditionError(absl::StrCat("cannot run the kernel: ", error()));
  };
  if (times == nullptr) {
    HONE_RETURN_IF_ERROR(run_once(nullptr));
  } else {
    HONE_ASSIGN_OR_RETURN(*times, TimeLayers(library, name, run_once));
  }
  std::vector<Tensor> results = outputs_;
  for (const auto& [i, path] : decided_) {
    HONE_ASSIGN_OR_RETURN(auto* last_shape,
                          Find<int(void*, int, int64_t*)>(library, name + "_last_shape"));
    last_shape(kernel.get(), static_cast<int>(arguments.size() - results.size() + i),
               results[i].shape.data());
  }
  return results;
}

}  // namespace hone
