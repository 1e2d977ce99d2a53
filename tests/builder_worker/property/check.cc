#include "tests/builder_worker/property/check.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "absl/strings/str_cat.h"
#include "builder_worker/link/link.h"
#include "common/base/arithmetic.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/kernel/cuda_image.h"
#include "common/reference/interpreter.h"
#include "common/runtime/runtime.h"
#include "common/schedule/template.h"
#include "tests/builder_worker/property/dice.h"
#include "tests/builder_worker/property/emulated.h"

namespace hone {
namespace {

constexpr int kRandomPoints = 8;

// Memory that touches an inaccessible page at its start or at its end.
class Guarded {
 public:
  Guarded(int64_t bytes, bool at_end, uint8_t fill)
      : bytes_(std::max<int64_t>(bytes, 1)), start_(static_cast<char*>(HoneV1Allocate(bytes_))) {
    HONE_CHECK(start_ != nullptr);
    data_ = start_ + (at_end ? HoneV1MappedBytes(bytes_) - bytes : 0);
    std::memset(start_, fill, HoneV1MappedBytes(bytes_));
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { HoneV1Free(start_, bytes_); }

  void* data() const { return data_; }
  void Allow(int access) const {
    HONE_CHECK(mprotect(start_, HoneV1MappedBytes(bytes_), access) == 0);
  }

 private:
  int64_t bytes_;
  char* start_;
  char* data_;
};

absl::Status CompareOutputs(const Case& test, const std::vector<void*>& tensors,
                            const SizePoint& point) {
  // Only a rewrite that `ieee` does not allow has bounds of its own.
  const Rewrites& rewrites = test.schedule.rewrites;
  HONE_ASSIGN_OR_RETURN(
      const Workload variant,
      ApplyRewrites(test.workload, LevelOf(rewrites) == Math::kIeee ? Rewrites() : rewrites));
  const Workload workload = AtPoint(variant, point);
  Interpreter interpreter(workload, {tensors.begin(), tensors.end()}, SubnormalsOf(test.target));
  const std::vector<TensorId> arguments = test.workload.WithRole(Role::kOutput);
  auto argument = arguments.begin();
  for (const TensorId id : workload.WithRole(Role::kOutput)) {
    const void* data = tensors[*argument++];
    const Tensor& output = workload.tensors[id];
    for (int64_t element = 0; element < output.elements(); ++element) {
      const Scalar actual = LoadScalar(data, output.type, element);
      const Reference expected = interpreter.At(id, element);
      if (expected.Admits(actual)) continue;
      return absl::InternalError(absl::StrCat(
          "element ", element, " of ", output.name, " is ", actual.ToString(), ", not ",
          expected.ToString(), point.empty() ? "" : ", at ", PointText(point, variant.sizes)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<KernelObject> CompileByText(const Case& test) {
  const std::string text = ScheduleText(test.schedule, test.workload);
  HONE_ASSIGN_OR_RETURN(const Template parsed, Template::Parse(text, test.workload, test.target));
  HONE_ASSIGN_OR_RETURN(const Schedule schedule, parsed.Instantiate({}));
  if (ScheduleText(schedule, test.workload) != text) {
    return absl::InternalError("the schedule reads back as another");
  }
  return CompileKernel(test.workload, schedule, test.target);
}

absl::StatusOr<LoadedKernel> Build(const Case& test) {
  if (test.target.emulated) {
    HONE_ASSIGN_OR_RETURN(const std::vector<LoadedKernel> kernels, Emulate({&test, 1}));
    return kernels[0];
  }
  HONE_ASSIGN_OR_RETURN(const KernelObject object, CompileByText(test));
  return LoadKernel(object);
}

absl::StatusOr<LoadedKernel> LoadKernel(const KernelObject& object) {
  const std::string_view code = object.code;
  HONE_ASSIGN_OR_RETURN(const std::string shared, LinkSharedObject({&code, 1}));
  const int file = memfd_create("kernel", 0);
  HONE_CHECK(write(file, shared.data(), shared.size()) == std::ssize(shared));
  void* library = dlopen(absl::StrCat("/proc/self/fd/", file).c_str(), RTLD_NOW);
  if (library == nullptr) return absl::InternalError(dlerror());
  const auto function = [&](const char* suffix) {
    void* found = dlsym(library, (object.symbol + suffix).c_str());
    return [found](const KernelCall& call) {
      reinterpret_cast<KernelFunction>(found)(&call);
      return absl::OkStatus();
    };
  };
  return LoadedKernel{object, function("_prepare"), function("_run")};
}

absl::Status RunOnce(const Case& test, const LoadedKernel& kernel, const Recipe& recipe,
                     bool at_end, const SizePoint& point) {
  const Workload workload = AtPoint(test.workload, point);
  const uint8_t poison = at_end ? 0xff : 0x5a;  // NaN, or else a large number.
  RandomBits random(test.seed);
  std::map<TensorId, Guarded> memory;
  std::vector<void*> tensors(workload.tensors.size());
  for (TensorId id = 0; id < std::ssize(tensors); ++id) {
    const Tensor& tensor = workload.tensors[id];
    if (tensor.role == Role::kIntermediate) continue;
    const int64_t bytes = RoundUp(tensor.bytes(), test.target.emulated ? kCudaTensorAlignment : 1);
    tensors[id] = memory.try_emplace(id, bytes, at_end, poison).first->second.data();
    if (tensor.role != Role::kOutput) DrawTensor(tensor, recipe, random, tensors[id]);
  }
  const auto allow = [&](Role role, int access) {
    for (const TensorId id : workload.WithRole(role)) memory.at(id).Allow(access);
  };
  const Guarded constants(RoundUp(kernel.object.constant_bytes, kKernelAlignment), at_end, poison);
  const auto call = [&](const LoadedKernel::Function& function) {
    const Guarded scratch(RoundUp(kernel.object.scratch_bytes, kKernelAlignment), at_end, poison);
    return function({tensors.data(), constants.data(), scratch.data(), HoneV1ParallelFor,
                     point.data(), HoneV1Sort});
  };
  allow(Role::kConst, PROT_READ);
  allow(Role::kInput, PROT_NONE);
  HONE_RETURN_IF_ERROR(call(kernel.prepare));
  constants.Allow(PROT_READ);
  allow(Role::kConst, PROT_NONE);
  allow(Role::kInput, PROT_READ);
  HONE_RETURN_IF_ERROR(call(kernel.run));
  allow(Role::kConst, PROT_READ);
  return CompareOutputs(test, tensors, point);
}

std::vector<double> Interpret(const Workload& workload, Recipe recipe, uint64_t seed) {
  RandomBits random(seed);
  std::vector<std::vector<char>> inputs;
  std::vector<const void*> data;
  for (const Tensor& tensor : workload.tensors) {
    if (tensor.stage) break;
    DrawTensor(tensor, recipe, random, inputs.emplace_back(tensor.bytes()).data());
    // Only the first tensor gets NaNs, since a filter's may or may not meet a border's zeros.
    recipe.extremes = 0;
    data.push_back(inputs.back().data());
  }
  Interpreter interpreter(workload, data);
  std::vector<double> values;
  for (const TensorId id : workload.WithRole(Role::kOutput)) {
    for (int64_t element = 0; element < workload.tensors[id].elements(); ++element) {
      values.push_back(interpreter.At(id, element).value.AsDouble());
    }
  }
  return values;
}

absl::Status Check(const Case& test, const LoadedKernel& kernel) {
  const Recipe whole{.integers = {-3, 3}, .whole = true, .zeros = 0.1};
  Recipe real{.reals = {-1.5, 1.5}, .integers = {-300, 300}};
  if (test.seed % 4 == 0) real.extremes = 0.002;
  const bool at_end = test.seed % 3 == 0;
  Dice dice(test.seed);
  for (int i = 0; i < kRandomPoints && !test.workload.sizes.empty(); ++i) {
    SizePoint point = LeastPoint(test.workload);
    for (size_t size = 0; size < point.size() && i > 0; ++size) {
      const Size& range = test.workload.sizes[size];
      point[size] = dice.Between(static_cast<int>(range.low), static_cast<int>(range.high));
    }
    HONE_RETURN_IF_ERROR(RunOnce(test, kernel, i % 3 == 2 ? real : whole, i % 4 != 3, point));
  }
  const SizePoint greatest = GreatestPoint(test.workload);
  HONE_RETURN_IF_ERROR(RunOnce(test, kernel, whole, at_end, greatest));
  for (const std::vector<Recipe>& recipes : MagnitudeRecipesFor(test.workload, real)) {
    for (const Recipe& recipe : recipes) {
      HONE_RETURN_IF_ERROR(RunOnce(test, kernel, recipe, at_end, greatest));
    }
  }
  return RunOnce(test, kernel, real, !at_end, greatest);
}

}  // namespace hone
