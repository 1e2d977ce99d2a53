#include "common/plan/cpu/rules.h"

#include <algorithm>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/kernel/abi.h"
#include "common/plan/core/illegal.h"
#include "common/plan/core/storage.h"
#include "common/plan/core/tile_rules.h"
#include "common/plan/cpu/copy_nest.h"
#include "common/plan/cpu/prefetch.h"
#include "common/plan/cpu/vectors.h"

namespace hone {
namespace {

class CpuRules final : public DeviceRules {
 public:
  CpuRules(const Workload& workload, const Target& target, Plan& plan)
      : workload_(workload), target_(target), plan_(plan) {}

  absl::StatusOr<LoopNest> MakeLoops(IterationSpace space, std::span<const Step> steps) override {
    for (const Step& step : steps) {
      if (step.verb >= Verb::kBlocks) return Illegal(step, "this step is for a CUDA target");
    }
    return BuildLoops(std::move(space), steps, plan_);
  }

  bool IsPrivateInside(const Loop& loop) const override { return loop.IsConcurrent(); }

  absl::Status CheckPartialResults(std::span<const Step> /*steps*/,
                                   const Loop& /*reduced*/) const override {
    return absl::OkStatus();
  }

  absl::StatusOr<Value> ApplyMark(const Mark& mark, Value value, const Placement& placement,
                                  Storage& storage) override {
    if (mark.packs.size() > 1) {
      const auto [first, second] = std::minmax(mark.packs[0]->line, mark.packs[1]->line);
      return Illegal({.line = second}, "this read was already packed on line %d", first);
    }
    if (!mark.packs.empty()) {
      HONE_ASSIGN_OR_RETURN(value, Pack(*mark.packs[0], value, placement, storage));
    }
    for (const Step* step : mark.prefetches) {
      HONE_ASSIGN_OR_RETURN(const int depth, placement.DepthOf(*step, plan_));
      const Value reachable = storage.RedirectConstLoads({value}, placement.SiteAt(0))[0];
      HONE_RETURN_IF_ERROR(AddPrefetches(*step, reachable, placement.loops, depth, plan_));
    }
    return value;
  }

  Nest CopyOnce(const Copy& copy, BufferId buffer) override {
    return MakeCopyNest(copy, buffer, CopyMode::kOnce, target_, plan_);
  }

  std::vector<Step> UsualSteps(const IterationSpace& space, Type type) const override {
    constexpr int64_t kLeastParallelElements = 1 << 15;
    constexpr int64_t kTasksPerThread = 16;
    if (space.rank == 0) return {};
    const int last = space.rank - 1;
    const int64_t lanes = HardwareOf(target_).vector_bytes / SizeOf(type);
    Step parallel{.verb = Verb::kParallel};
    int64_t elements = 1;
    for (int axis = 0; axis <= last; elements *= space.axes[axis++].extent) {
      if (elements >= kTasksPerThread * target_.threads) continue;
      parallel.loops.push_back({space.stage, axis, axis == last ? 0 : LoopRef::kWhole});
    }
    if (elements < kLeastParallelElements) parallel.loops.clear();
    return {{.verb = Verb::kSplit, .loops = {{space.stage, last}}, .numbers = {lanes}},
            {.verb = Verb::kVector, .loops = {{space.stage, last, 1}}},
            parallel};
  }

  int64_t RowPadding(const Placement& /*placement*/, int64_t /*row*/,
                     Type /*type*/) const override {
    return 0;
  }

  Verb OutermostVerb() const override { return Verb::kParallel; }

  // The runtime sorts a dense copy of the row's keys.
  void PrepareSort(Sort& sort, const Site& site, std::vector<Condition> domain,
                   Storage& storage) override {
    Type type = sort.key->type;
    if (IsInteger(type)) type = Holds(Type::kI32, type) ? Type::kI32 : Type::kI64;
    const int64_t length = plan_.loops[sort.position].extent;
    const Copy copy{"keys", MakeCast(type, sort.key), {sort.position}, std::move(domain)};
    const BufferId keys = storage.AddBuffer(copy.name, type, length, site);
    AddNest(MakeCopyNest(copy, keys, CopyMode::kSerial, target_, plan_), site, plan_);
    sort.key = MakeLoad(type, keys, Index::Of(sort.position));
    const int64_t count = std::min(Facts().RangeOf(sort.count).high, length);
    sort.work =
        storage.AddBuffer("sorting", Type::kU8, SortWorkBytes(SizeOf(type), length, count), site);
  }

  absl::Status FinishNest(Nest& nest, std::span<const Step> steps, std::span<const Var> around,
                          Storage& /*storage*/) override {
    HONE_ASSIGN_OR_RETURN(const Step* instruction, SelectInstruction(nest, steps, target_));
    const auto holds_results = [&](Var var) {
      return plan_.loops[var].kind == LoopKind::kVector && !plan_.loops[var].reduces;
    };
    if (instruction && (ReducedRegisterLoops(nest, plan_) != 1 ||
                        std::ranges::none_of(nest.loops, holds_results))) {
      return Illegal(*instruction,
                     "%s needs one reduced loop in the register tile, and a vector loop that is "
                     "not reduced",
                     instruction->name);
    }
    if (instruction) HONE_RETURN_IF_ERROR(CheckTerms(*instruction, nest));
    nest.lanes = LanesOf(nest, plan_, target_);
    // Reduced loops have accumulators of their own, unless an instruction consumes them.
    const int64_t accumulators = TileVectors(nest, plan_, /*results_only=*/instruction != nullptr);
    return CheckTileSize(nest, accumulators, HardwareOf(target_).vector_registers, steps, around,
                         plan_, target_);
  }

 private:
  absl::Status CheckTerms(const Step& step, const Nest& nest) const {
    const Instruction& instruction = *nest.reduction->instruction;
    if (instruction.most_terms == 0) return absl::OkStatus();
    double terms = 1;
    for (const Var var : nest.loops) {
      const Loop& loop = plan_.loops[var];
      // A last step that is cut short may put all its terms into the same half.
      const int64_t unit = loop.InTile() ? instruction.depth : 1;
      if (loop.reduces) terms *= static_cast<double>(RoundUp(loop.extent, unit));
    }
    if (terms <= instruction.most_terms && !nest.reduction->partial) return absl::OkStatus();
    return Illegal(step, "%s sums at most %d terms, with all their loops just around the tile",
                   step.name, instruction.most_terms);
  }

  // Adds the nest that makes a packed copy, and returns the load of that copy.
  absl::StatusOr<Value> Pack(const Step& step, const Value& value, const Placement& placement,
                             Storage& storage) {
    HONE_ASSIGN_OR_RETURN(const int depth, placement.DepthOf(step, plan_));
    const Site site{placement.SiteAt(depth).around, placement.prepared || step.once};
    HONE_RETURN_IF_ERROR(storage.CheckReady(step, value, site));
    Copy copy =
        placement.CopyAt(depth, workload_.tensors[step.read.tensor].name + ".packed", value);
    if (step.once) copy = ForAllSizes(std::move(copy), plan_);
    if (step.across) {
      Step at = step;
      at.loops = {*step.across};
      HONE_ASSIGN_OR_RETURN(const int inside, placement.DepthOf(at, plan_));
      std::ranges::stable_partition(copy.loops,
                                    [&](Var var) { return var == placement.loops[inside - 1]; });
    }
    HONE_ASSIGN_OR_RETURN(
        const BufferId buffer,
        storage.AddWorkspace(step, copy.name, value->type, DenseSize(plan_, copy.loops), site));
    copy.value = storage.RedirectConstLoads({copy.value}, site)[0];

    const auto parallel = [&](Var var) { return plan_.loops[var].kind == LoopKind::kParallel; };
    const bool shared = std::ranges::any_of(placement.loops, parallel) &&
                        std::ranges::none_of(site.around, parallel);
    const CopyMode mode = site.prepared ? CopyMode::kOnce
                          : shared      ? CopyMode::kParallel
                                        : CopyMode::kSerial;
    AddNest(MakeCopyNest(copy, buffer, mode, target_, plan_), site, plan_);
    return MakeLoad(value->type, buffer, DenseOffset(plan_, copy.loops));
  }

  const Workload& workload_;
  const Target& target_;
  Plan& plan_;
};

}  // namespace

std::unique_ptr<DeviceRules> MakeCpuRules(const Workload& workload, const Target& target,
                                          Plan& plan) {
  return std::make_unique<CpuRules>(workload, target, plan);
}

}  // namespace hone
