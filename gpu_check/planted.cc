#include "gpu_check/planted.h"

#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "builder_worker/cuda/nvrtc.h"
#include "common/base/status.h"
#include "common/kernel/write.h"
#include "common/workload/parse.h"

namespace hone {
namespace {

constexpr char kBadAccess[] = "outside its buffers";

constexpr char kPlantedWorkload[] =
    "const W: f32[100]\ninput X: f32[100]\noutput Y[i:100] = max(X[i] * W[i], 0)";

constexpr char kPlantedSource[] = R"(
#define I ((int)threadIdx.x)
#define RIGHT Gate(x[I] * w[I])
__device__ float Gate(float v) { return v < 0 ? 0.0f : v; }

extern "C" {
__global__ void pack(float* given, float* w) { w[I] = given[I]; }
__global__ void packs_too_much(float* given, float* w) { w[I] = given[I]; w[I + 1 == 100 ? 100 : I] = given[I]; }

__global__ void plain(float* x, float* w, float* s, float* y) { y[I] = RIGHT; }
__global__ void wide(float* x, float* w, float* s, float* y) { s[I] = RIGHT; y[I] = s[I]; }
__global__ void traps(float* x, float* w, float* s, float* y) { __trap(); }
__global__ void writes_before(float* x, float* w, float* s, float* y) { y[I] = RIGHT; y[-1] = 1; }
__global__ void writes_after(float* x, float* w, float* s, float* y) { y[I] = RIGHT; y[100] = 1; }
__global__ void writes_after_scratch(float* x, float* w, float* s, float* y) { y[I] = RIGHT; s[100] = 1; }
__global__ void writes_input(float* x, float* w, float* s, float* y) { y[I] = RIGHT; x[I] = 1; }
__global__ void writes_constants(float* x, float* w, float* s, float* y) { y[I] = RIGHT; w[I] = 1; }
__global__ void reads_after(float* x, float* w, float* s, float* y) { y[I] = RIGHT; s[I] = x[100]; }
__global__ void one_wrong(float* x, float* w, float* s, float* y) { y[I] = RIGHT + (I == 61); }
__global__ void skips_one(float* x, float* w, float* s, float* y) { if (I != 61) y[I] = RIGHT; }
__global__ void uses_scratch(float* x, float* w, float* s, float* y) { y[I] = RIGHT + (I == 61 ? s[I] : 0); }
__global__ void loses_nan(float* x, float* w, float* s, float* y) { y[I] = x[I] * w[I] > 0 ? x[I] * w[I] : 0; }
__global__ void hangs(float* x, float* w, float* s, float* y) { for (;;) ((volatile float*)s)[I] = 1; }
}
)";

BatchEntry PlantedEntry(const std::string& module, const std::string& name) {
  using enum CudaPointer::Place;
  const bool of_prepare = name == "packs_too_much";
  const CudaLaunchSpec prepare = {.name = of_prepare ? name : "pack",
                                  .block = {100, 1, 1},
                                  .pointers = {{kTensor, 0}, {kConstants, 0}}};
  CudaLaunchSpec run = {.name = of_prepare || name == "too_many_threads" ? "plain" : name,
                        .block = {name == "too_many_threads" ? 2000U : 100U, 1, 1},
                        .pointers = {{kTensor, 1}, {kConstants, 0}, {kScratch, 0}, {kTensor, 2}}};
  if (name == "wide") run.shared_bytes = 60 << 10;
  // Only the strictest checks catch "loses_nan", and a trial gets those only if it wins.
  return {name,
          std::make_shared<Kernel>(
              Kernel{name, WriteCudaImage({module}, {&prepare, 1}, {&run, 1}), 400, 400}),
          name == "loses_nan" ? Purpose::kCheck : Purpose::kTrial};
}

}  // namespace

bool PlantedFault::IsReportedBy(const absl::Status& outcome) const {
  const auto is = [&](Failure kind, absl::string_view part) {
    return FailureOf(outcome) == kind && absl::StrContains(outcome.message(), part);
  };
  // A GPU reports a bad access as error 700, an illegal address, or as 719, a failed launch.
  return is(failure, message) || (message == kBadAccess && is(Failure::kCrash, kBadAccess));
}

std::vector<PlantedFault> PlantedFaults() {
  return {{"missing", Failure::kLoad, "cannot load"},
          {"too_many_threads", Failure::kLoad, "cannot launch"},
          {"traps", Failure::kCrash, "crashed"},
          {"packs_too_much", Failure::kOutOfBounds, "after its constants: byte 400"},
          {"writes_before", Failure::kOutOfBounds, "before Y: byte -4"},
          {"writes_after", Failure::kOutOfBounds, kBadAccess},
          {"writes_after_scratch", Failure::kOutOfBounds, "after its scratch: byte 400"},
          {"writes_input", Failure::kOutOfBounds, kBadAccess},
          {"writes_constants", Failure::kOutOfBounds, kBadAccess},
          {"reads_after", Failure::kOutOfBounds, kBadAccess},
          {"one_wrong", Failure::kWrongResult, "Y[61]"},
          {"skips_one", Failure::kWrongResult, "Y[61]"},
          {"uses_scratch", Failure::kWrongResult, "Y[61]"},
          {"loses_nan", Failure::kWrongResult, "infinities and NaNs"},
          {"hangs", Failure::kTimeout, ""}};
}

absl::StatusOr<Batch> PlantedBatch(const Target& target, const std::vector<std::string>& names) {
  std::string module = kPlantedSource;
  if (!target.emulated) {
    HONE_ASSIGN_OR_RETURN(cuda::Compiled compiled, cuda::CompileSource(module, target));
    module = std::move(compiled.cubin);
  }
  Batch batch = {.target = target, .baseline = PlantedEntry(module, "plain")};
  HONE_ASSIGN_OR_RETURN(batch.workload, ParseWorkload(kPlantedWorkload));
  for (const std::string& name : names) batch.candidates.push_back(PlantedEntry(module, name));
  return batch;
}

}  // namespace hone
