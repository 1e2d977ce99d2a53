#include "runner_agent/whole_model.h"

#include <cmath>

#include "common/base/status.h"
#include "runner_agent/check/test_data.h"
#include "runner_agent/device/failure.h"
#include "runner_agent/timing/sequential_test.h"

namespace hone {
namespace {

// Draws weights that keep activations near 1 from layer to layer, so that none becomes subnormal
// and slow.
Recipe UsualRecipe(const Tensor& tensor) {
  const bool mixes = tensor.role == Role::kConst && tensor.rank() > 1;
  const int64_t terms = mixes ? tensor.elements() / tensor.shape[0] : 1;
  const double bound = std::sqrt(3 / static_cast<double>(terms));
  return {.reals = {-bound, bound}, .integers = {0, 1}};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Sandbox>> OpenWholeModel(const Backend& backend,
                                                        const Batch& batch) {
  const KernelPtr& kernel = batch.candidates.front().kernel;
  const int64_t needed = ArgumentBytes(batch.workload) + kernel->own_bytes();
  if (const int64_t available = backend.AvailableBytes(); needed > available) {
    return absl::InvalidArgumentError(TooLargeText("timing this model", needed, available));
  }
  const SizePoint point = MainPoint(batch.workload);
  const Workload workload = AtPoint(batch.workload, point);
  Target target = batch.target;
  // CacheMode::kModel imitates the caches of a whole model's run, and this run needs no imitation.
  if (target.cache == CacheMode::kModel) target.cache = CacheMode::kWarm;
  HONE_ASSIGN_OR_RETURN(std::unique_ptr<Sandbox> sandbox, backend.Open(workload, target));
  sandbox->SetSizes(point, /*poisons_scratch=*/false);
  RandomBits random(batch.seed);
  const Shapings shapings = ShapingsFor(workload);
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    const Tensor& tensor = workload.tensors[id];
    if (tensor.stage) continue;
    Recipe recipe = UsualRecipe(tensor);
    recipe.shapings = shapings;
    DrawTensor(tensor, recipe, random, sandbox->Input(DataSet::kRandom, id));
  }
  sandbox->Assign(Slot::kCandidate, kernel);
  return sandbox;
}

absl::StatusOr<Timing> TimeWholeModel(Sandbox& sandbox, const Batch& batch,
                                      RetimingBudget& budget) {
  constexpr double kSeconds = 1;
  constexpr double kSlowestOperationsPerSecond = 1e7;
  const TrialOptions& options = batch.options;
  const absl::Duration limit =
      options.call_limit > absl::ZeroDuration()
          ? options.call_limit
          : absl::Seconds(60 + (CountAllOperations(batch.workload) / kSlowestOperationsPerSecond));
  HONE_ASSIGN_OR_RETURN(const Sample call,
                        sandbox.Call(Slot::kCandidate, DataSet::kRandom, /*poison=*/0, limit));
  HONE_ASSIGN_OR_RETURN(Timing timing, TimeAlone(sandbox,
                                                 {.repeats = options.repeats,
                                                  .min_seconds = options.min_seconds,
                                                  .call_limit = limit,
                                                  .cancelled = options.cancelled,
                                                  .budget = &budget},
                                                 call.seconds, kSeconds));
  HONE_RETURN_IF_ERROR(CheckCallTime(Median(timing.samples), limit));
  if (!batch.workload.sizes.empty()) timing.at_points = {Median(timing.samples)};
  return timing;
}

}  // namespace hone
