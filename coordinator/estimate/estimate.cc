#include "coordinator/estimate/estimate.h"

#include "coordinator/estimate/cpu/cpu_estimate.h"
#include "coordinator/estimate/gpu/gpu_estimate.h"

namespace hone {

Estimate EstimatePlan(const Plan& plan, const Target& target) {
  return target.device == Device::kCpu ? estimate::EstimateOnCpu(plan, target)
                                       : estimate::EstimateOnGpu(plan, target);
}

}  // namespace hone
