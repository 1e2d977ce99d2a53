#include "tests/builder_worker/property/random_case.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/check.h"
#include "common/plan/core/tile_rules.h"
#include "common/plan/gpu/grid.h"
#include "common/plan/make_plan.h"
#include "common/rewrite/rewrites.h"
#include "common/workload/builtins.h"
#include "common/workload/parse.h"
#include "common/workload/sizes.h"
#include "common/workload/sparse.h"
#include "coordinator/space/generate.h"
#include "tests/builder_worker/property/dice.h"
#include "tests/support/random_workload.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

constexpr double kMaxOperations = 6e5;
// Placing stages inside each other's loops multiplies their work.
constexpr double kMaxIterations = 3e7;
// Of a nest's body, well below what MakePlan allows, so that builds stay quick.
constexpr double kMaxCopies = 128;
// Emulation is slower: what all threads do, and the elements in the source.
constexpr double kMaxEmulatedSteps = 1.5e6;
constexpr double kMaxEmulatedCopies = 600;

// Whether the nests run, and compile, quickly enough for a test.
bool IsQuick(const Plan& plan, std::span<const NestId> nests, double runs = 1, double copies = 1) {
  for (const NestId id : nests) {
    double own_runs = runs;
    double own_copies = copies;
    for (const Var var : plan.nests[id].loops) {
      const Loop& loop = plan.loops[var];
      own_runs *= static_cast<double>(loop.extent);
      const int lanes = loop.kind == LoopKind::kVector ? plan.nests[id].lanes : 1;
      const bool written_out = loop.InTile() || loop.kind == LoopKind::kUnrolled;
      own_copies *= written_out ? std::ceil(static_cast<double>(loop.extent) / lanes) : loop.unroll;
      if (!IsQuick(plan, loop.nests, own_runs, own_copies)) return false;
    }
    if (own_runs > kMaxIterations || own_copies > kMaxCopies) return false;
  }
  return true;
}

struct EmulationCost {
  double steps = 0;
  double copies = 0;

  void Add(const Plan& plan, const Nest& nest, double runs, double written_out) {
    for (const Var var : nest.loops) {
      const Loop& loop = plan.loops[var];
      if (loop.kind <= LoopKind::kUnrolled) runs *= static_cast<double>(loop.extent);
      if (loop.kind == LoopKind::kUnrolled) written_out *= static_cast<double>(loop.extent);
      if (loop.peeled) written_out *= 3;
      for (const NestId id : loop.nests) Add(plan, plan.nests[id], runs, written_out);
    }
    steps += runs * static_cast<double>(TileVectors(nest, plan));
    copies += written_out * static_cast<double>(TileVectors(nest, plan));
  }
};

bool IsQuick(const Plan& plan, const Target& target) {
  if (!target.emulated) return IsQuick(plan, plan.prepare) && IsQuick(plan, plan.run);
  EmulationCost cost;
  for (const std::vector<NestId>* function : {&plan.prepare, &plan.run}) {
    for (const NestId id : *function) {
      const LaunchGrid grid = GridOf(plan.nests[id], plan);
      cost.Add(plan, plan.nests[id], grid.blocks * static_cast<double>(grid.threads), 1);
    }
  }
  return cost.steps <= kMaxEmulatedSteps && cost.copies <= kMaxEmulatedCopies;
}

// Grows a schedule from the empty one by random changes, and keeps each that is legal.
class FreeScheduler {
 public:
  FreeScheduler(const Workload& workload, const Target& target, Dice& dice)
      : workload_(workload), target_(target), dice_(dice) {}

  Schedule Make() && {
    // This rewrite adds no stage, so the steps below fit the variant as they do the workload.
    for (const Rewrites& rewrites : Variants(workload_, target_)) {
      if (LevelOf(rewrites) == Math::kTf32) schedule_.rewrites = rewrites;
    }
    // Readers first, so that their loops are there for others to be placed in.
    for (auto id = static_cast<TensorId>(workload_.tensors.size()); id-- > 0;) {
      if (!workload_.tensors[id].stage || TryWithoutLoops(id)) continue;
      TryIrregular(id);
      for (int tries = 0; tries < 8 && !(on_gpu() ? TryGpuLoops(id) : TryLoops(id)); ++tries) {
      }
      Place(id);
      for (int tries = dice_.Between(0, 4); tries > 0; --tries) TryAccess(id);
    }
    return std::move(schedule_);
  }

 private:
  bool on_gpu() const { return target_.device == Device::kCuda; }

  bool Try(TensorId id, const std::vector<Step>& steps) {
    Schedule longer = schedule_;
    longer.stages[id].insert(longer.stages[id].end(), steps.begin(), steps.end());
    const absl::StatusOr<Plan> plan = MakePlan(workload_, longer, target_);
    // Plain loops are slow in emulation, so a GPU's schedule is judged once it is whole.
    if (!plan.ok() || !(on_gpu() || IsQuick(*plan, target_))) return false;
    schedule_ = std::move(longer);
    return true;
  }

  std::vector<TensorId> Sources(TensorId id) const {
    std::vector<TensorId> sources;
    std::vector<const ExprNode*> open = {workload_.tensors[id].stage->body.get()};
    for (size_t i = 0; i < open.size(); ++i) {
      if (open[i]->kind == ExprNode::Kind::kRead) sources.push_back(open[i]->id);
      for (const Expr& operand : open[i]->operands) open.push_back(operand.get());
    }
    return sources;
  }

  bool TryWithoutLoops(TensorId id) {
    if (dice_.OneIn(4) && Try(id, {{.verb = Verb::kInline}})) return true;
    if (dice_.OneIn(2)) return false;
    return std::ranges::any_of(Sources(id), [&](TensorId source) {
      return workload_.tensors[source].stage &&
             Try(id, {{.verb = Verb::kEpilogue, .stage = source}});
    });
  }

  void TryIrregular(TensorId id) {
    const Tensor& tensor = workload_.tensors[id];
    if (ScatterOf(tensor) && !dice_.OneIn(4)) Try(id, {{.verb = Verb::kScatter}});
    for (int axis = 0; tensor.stage->step && axis < tensor.rank(); ++axis) {
      if (!dice_.OneIn(3)) continue;
      Try(id, {{.verb = Verb::kChains, .loops = {{id, axis}}, .numbers = {dice_.Between(1, 5)}}});
    }
  }

  // Returns the axes that still have loops.
  std::vector<int> Fuse(TensorId id, std::vector<Step>& steps) {
    const Tensor& tensor = workload_.tensors[id];
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(tensor.stage->axes); ++axis) {
      if (!axes.empty() && axis != tensor.rank() && dice_.OneIn(6)) {
        Step& fuse = steps.emplace_back(Step{Verb::kFuse, 0, {{id, axes.back()}, {id, axis}}});
        if (dice_.OneIn(4)) std::ranges::reverse(fuse.loops);
        axes.back() = fuse.loops.back().axis;
      } else {
        axes.push_back(axis);
      }
    }
    return axes;
  }

  int64_t Factor() {
    return dice_.OneIn(2) ? dice_.Between(1, 9)
                          : dice_.Pick(std::array{2, 4, 8, 8, 16, 16, 24, 33});
  }

  // Splits some axes. Those in `tile` give their innermost loop to it, and `outer` gets the rest.
  void Split(TensorId id, const std::vector<int>& axes, std::vector<LoopRef>& tile,
             std::vector<LoopRef>& outer, std::vector<Step>& steps) {
    for (const int axis : axes) {
      const auto tiled = std::ranges::find(tile, axis, &LoopRef::axis);
      const int cuts = dice_.Pick(tiled != tile.end() ? std::array{0, 1, 1, 1, 2, 3}
                                                      : std::array{0, 0, 0, 1, 1, 2});
      Step split{.verb = Verb::kSplit, .loops = {{id, axis}}};
      for (int part = 0; part < cuts; ++part) {
        split.numbers.push_back(Factor());
        outer.push_back({id, axis, part});
      }
      if (!dice_.OneIn(8)) std::ranges::sort(split.numbers, std::greater());
      if (cuts > 0) steps.push_back(std::move(split));
      const LoopRef innermost{id, axis, cuts > 0 ? cuts : LoopRef::kWhole};
      (tiled != tile.end() ? *tiled : outer.emplace_back()) = innermost;
    }
  }

  bool TryLoops(TensorId id) {
    std::vector<Step> steps;
    const std::vector<int> axes = Fuse(id, steps);
    if (axes.empty()) return true;
    std::vector<LoopRef> tile;
    tile.reserve(axes.size());
    for (const int axis : axes) tile.push_back({id, axis});
    dice_.Shuffle(tile);
    tile.resize(std::min<size_t>(tile.size(), dice_.Pick(std::array{0, 1, 1, 2, 2, 3})));
    std::vector<LoopRef> outer;
    Split(id, axes, tile, outer, steps);
    dice_.Shuffle(outer);
    if (dice_.OneIn(2)) {
      std::ranges::stable_partition(
          outer, [&](const LoopRef& loop) { return loop.axis < workload_.tensors[id].rank(); });
    }
    Step order{.verb = Verb::kOrder, .loops = outer};
    order.loops.insert(order.loops.end(), tile.begin(), tile.end());
    if (!dice_.OneIn(8)) steps.push_back(std::move(order));
    if (!tile.empty()) steps.push_back({.verb = Verb::kRegisters, .loops = tile});
    if (!tile.empty() && !dice_.OneIn(6)) {
      steps.push_back(
          {.verb = Verb::kVector, .loops = {dice_.OneIn(2) ? tile.back() : dice_.Pick(tile)}});
    }
    if (!Try(id, steps)) return false;
    for (const Instruction& instruction : Instructions()) {
      if (Try(id, {{.verb = Verb::kInstruction, .name = std::string(instruction.name)}})) break;
    }
    if (!outer.empty()) Annotate(id, outer);
    loops_[id] = std::move(outer);
    return true;
  }

  // A third of the stages get no blocks, so that they can be placed in others.
  bool TryGpuLoops(TensorId id) {
    std::vector<Step> steps;
    const std::vector<int> axes = Fuse(id, steps);
    if (axes.empty()) return true;
    const int rank = workload_.tensors[id].rank();
    const Instruction instruction = dice_.Pick(InstructionsFor(id));
    const bool by_instruction = instruction.depth > 0 && axes.size() >= 3 && axes.back() >= rank;
    std::vector<LoopRef> tile;
    for (const int axis : axes) {
      if (!by_instruction || axis < rank || axis == axes.back()) tile.push_back({id, axis});
    }
    if (by_instruction)
      tile.erase(tile.begin(), tile.end() - std::min<int64_t>(std::ssize(tile), 3));
    dice_.Shuffle(tile);
    if (!by_instruction) tile.resize(std::min<size_t>(tile.size(), dice_.Between(0, 2)));
    std::vector<LoopRef> outer;
    Split(id, axes, tile, outer, steps);
    for (Step& split : steps) {
      if (!by_instruction || split.verb != Verb::kSplit ||
          std::ranges::count(tile, split.loops[0].axis, &LoopRef::axis) == 0) {
        continue;
      }
      const int64_t unit = split.loops[0].axis < rank ? 16 : instruction.depth;
      for (int64_t& factor : split.numbers) factor = unit * (1 + factor % 3);
    }
    dice_.Shuffle(outer);
    std::ranges::stable_partition(outer, [&](const LoopRef& loop) { return loop.axis < rank; });
    Step order{.verb = Verb::kOrder, .loops = outer};
    order.loops.insert(order.loops.end(), tile.begin(), tile.end());
    steps.push_back(std::move(order));
    if (!tile.empty()) steps.push_back({.verb = Verb::kRegisters, .loops = tile});
    if (by_instruction)
      steps.push_back({.verb = Verb::kInstruction, .name = std::string(instruction.name)});
    if (!Try(id, steps)) return false;

    const bool by_warps = by_instruction || dice_.OneIn(3);
    std::erase_if(outer, [&](const LoopRef& loop) {
      const Verb verb =
          by_instruction || (by_warps && dice_.OneIn(2)) ? Verb::kWarps : Verb::kThreads;
      return dice_.OneIn(2) && Try(id, {{.verb = verb, .loops = {loop}}});
    });
    if (!dice_.OneIn(3)) {
      for (const LoopRef& loop : outer) {
        if (!dice_.OneIn(4)) Try(id, {{.verb = Verb::kBlocks, .loops = {loop}}});
      }
    }
    if (!outer.empty() && dice_.OneIn(3)) Annotate(id, outer);
    loops_[id] = std::move(outer);
    return true;
  }

  // Those that take what the stage reads, and one of no depth that stands for none.
  std::vector<Instruction> InstructionsFor(TensorId id) const {
    std::vector<Instruction> instructions(1);
    const std::vector<TensorId> sources = Sources(id);
    for (const Instruction& instruction : Instructions()) {
      const auto read = [&](Type type) {
        if (type == Type::kTF32) return !schedule_.rewrites.empty();
        return std::ranges::any_of(sources,
                                   [&](TensorId s) { return workload_.tensors[s].type == type; });
      };
      if (instruction.RunsOn(target_) && std::ranges::all_of(instruction.operands, read)) {
        instructions.insert(instructions.end(), 3, instruction);
      }
    }
    return instructions;
  }

  void Annotate(TensorId id, const std::vector<LoopRef>& outer) {
    const int last = static_cast<int>(outer.size()) - 1;
    if (dice_.OneIn(2)) {
      const int first = dice_.OneIn(4) ? dice_.Between(0, last) : 0;
      const int end = std::min(last, first + dice_.Between(0, 2)) + 1;
      Step parallel{.verb = Verb::kParallel, .loops = {outer.begin() + first, outer.begin() + end}};
      if (dice_.OneIn(2)) parallel.numbers = {dice_.Between(1, 3)};
      Try(id, {parallel});
    }
    while (dice_.OneIn(3)) {
      Step unroll{.verb = Verb::kUnroll, .loops = {dice_.Pick(outer)}};
      if (dice_.OneIn(2)) unroll.numbers = {dice_.Between(1, 5)};
      Try(id, {unroll});
    }
    while (dice_.OneIn(3)) Try(id, {{.verb = Verb::kPeel, .loops = {dice_.Pick(outer)}}});
  }

  void Place(TensorId id) {
    std::vector<LoopRef> hosts;
    for (const auto& [host, loops] : loops_) {
      if (host != id) hosts.insert(hosts.end(), loops.begin(), loops.end());
    }
    for (int tries = dice_.Between(0, 6); tries > 0 && !hosts.empty(); --tries) {
      const LoopRef host = dice_.Pick(hosts);
      if (!Try(id, {{.verb = Verb::kAt, .loops = {host}}})) continue;
      hosts_[id] = host.stage;
      return;
    }
    if (dice_.OneIn(4)) Try(id, {{.verb = Verb::kRoot}});
  }

  void TryAccess(TensorId id) {
    const std::vector<TensorId> sources = Sources(id);
    if (sources.empty()) return;
    const std::vector<LoopRef>& loops =
        loops_[hosts_.contains(id) && dice_.OneIn(3) ? hosts_[id] : id];
    Step step{.verb = Verb::kPack, .read = {dice_.Pick(sources), dice_.OneIn(6) ? 1 : 0}};
    if (!loops.empty() && !dice_.OneIn(3)) step.loops = {dice_.Pick(loops)};
    if (!step.loops.empty() && dice_.OneIn(4)) {
      step.verb = Verb::kPrefetch;
      step.numbers = {dice_.Between(1, 8)};
    } else {
      step.once = step.loops.empty() && !dice_.OneIn(3);
      const Type own = workload_.tensors[step.read.tensor].type;
      if (dice_.OneIn(4)) {
        step.type = dice_.Pick(IsFloat(own) ? std::array{Type::kF32, Type::kF64}
                                            : std::array{Type::kI16, Type::kI32});
      }
    }
    if (!Try(id, {step}) || !on_gpu() || dice_.OneIn(3) || step.loops.empty()) return;
    Try(id, {{.verb = Verb::kPrefetch,
              .loops = step.loops,
              .numbers = {dice_.Between(1, 3)},
              .read = step.read}});
  }

  const Workload& workload_;
  const Target& target_;
  Dice& dice_;
  Schedule schedule_;
  std::map<TensorId, std::vector<LoopRef>> loops_;  // Those outside each stage's tile.
  std::map<TensorId, TensorId> hosts_;
};

// `shaper` is the target that the space is generated for.
std::optional<Schedule> PointOfSpace(const Case& test, const Target& shaper, Dice& dice) {
  const std::vector<Template> space = GenerateSpace(test.workload, shaper);
  for (int tries = 0; tries < 50; ++tries) {
    // A GPU's first template is the one with tensor cores, or with fused rows.
    const Template family = test.target.emulated && dice.OneIn(2) ? space[0] : dice.Pick(space);
    std::vector<int64_t> values;
    // Later tries stay nearer to the initial values, which are more often legal.
    for (const Knob& knob : family.knobs()) {
      values.push_back(dice.OneIn(1 + tries / 8) ? dice.Pick(knob.values) : knob.initial);
    }
    absl::StatusOr<Schedule> schedule = family.Instantiate(values);
    if (!schedule.ok()) continue;
    const absl::StatusOr<Plan> plan = MakePlan(test.workload, *schedule, test.target);
    if (plan.ok() && (!test.target.emulated || IsQuick(*plan, test.target)))
      return *std::move(schedule);
  }
  return std::nullopt;
}

// New values for the parameters that the source gives as plain numbers.
std::map<std::string, std::string> RandomParams(const std::string& source, Dice& dice) {
  std::map<std::string, std::string> params;
  const absl::StatusOr<Workload> original = ParseWorkload(source);
  for (const Param& param : original->params) {
    const std::string definition = absl::StrCat(" ", param.name, " = ", param.value);
    int value = 0;
    if (!absl::SimpleAtoi(param.value, &value) ||
        (source.find(definition + ",") == std::string::npos &&
         source.find(definition + "\n") == std::string::npos)) {
      continue;
    }
    const int most = value < 8 ? std::min(value + 1, 4) : dice.Pick(std::array{6, 20, 20, 75});
    params[param.name] = absl::StrCat(value < 8 && dice.OneIn(2) ? value : dice.Between(1, most));
  }
  return params;
}

void ChooseWorkload(Case& test, Dice& dice) {
  const bool builtin = dice.OneIn(2);
  test.source = builtin ? dice.Pick(BuiltinWorkloads()).source : RandomWorkloadSource(test.seed);
  for (int tries = 0; tries < 10000; ++tries) {
    std::map<std::string, std::string> params;
    if (builtin) params = RandomParams(test.source, dice);
    absl::StatusOr<Workload> workload = ParseWorkload(test.source, params);
    if (builtin && (!workload.ok() || CountAllOperations(*workload) > kMaxOperations)) {
      if (tries % 100 == 99) test.source = dice.Pick(BuiltinWorkloads()).source;
      continue;
    }
    HONE_CHECK(workload.ok());
    test.workload = *std::move(workload);
    test.params = absl::StrJoin(params, " ", absl::PairFormatter("="));
    return;
  }
  HONE_UNREACHABLE();
}

// A product or a convolution, with operands either way round, whose extents may suit vectors or
// not. It is of f32 if the case's target may round its factors.
void ChooseProduct(Case& test, Dice& dice) {
  constexpr std::array<std::array<const char*, 3>, 8> kTypes = {{{"f16", "f16", "f32"},
                                                                 {"f16", "f16", "f32"},
                                                                 {"bf16", "bf16", "f32"},
                                                                 {"u8", "i8", "i32"},
                                                                 {"i8", "u8", "i32"},
                                                                 {"i8", "i8", "i32"},
                                                                 {"u8", "u8", "i32"},
                                                                 {"f32", "f32", "f32"}}};
  const auto extent = [&](int most) {
    return dice.OneIn(3) ? dice.Between(1, 16 * most) : 16 * dice.Between(1, most);
  };
  const auto [left, right, sum] =
      test.target.math >= Math::kTf32 ? kTypes.back() : dice.Pick(kTypes);
  std::string source =
      absl::StrCat("param M = ", extent(3), ", N = ", extent(3), ", K = ", extent(10), "\n");
  const bool across = dice.OneIn(2);
  if (dice.OneIn(3)) {
    absl::StrAppend(&source, "param H = M // 8 + 1, C = (K + 47) // 48 * ", dice.OneIn(2) ? 8 : 3,
                    R"(
input X: $A[H, 5, C]
$ROLE W: $B)",
                    across ? "[3, 2, C, N]" : "[N, 3, 2, C]", R"(
Pad[y:H + 2, x:6, c:C] = X[y - 1, x, c] if 1 <= y <= H and x < 5 else 0
P[y:H, x:5, j:N] = sum[r:3, s:2, c:C]($S(Pad[y + r, x + s, c]) * $S()",
                    across ? "W[r, s, c, j]" : "W[j, r, s, c]", R"())
output Z[y:H, x:5, j:N] = max(P[y, x, j], 0)
)");
  } else {
    const bool down = dice.OneIn(3);
    absl::StrAppend(&source, "input X: $A", down ? "[K, M]" : "[M, K]", "\n$ROLE W: $B",
                    across ? "[K, N]" : "[N, K]", "\nP[i:M, j:N] = sum[k:K]($S(",
                    down ? "X[k, i]" : "X[i, k]", ") * $S(", across ? "W[k, j]" : "W[j, k]",
                    "))\noutput Z[i:M, j:N] = $A(P[i, j])\n");
  }
  test.source = absl::StrReplaceAll(
      source,
      {{"$A", left}, {"$B", right}, {"$S", sum}, {"$ROLE", dice.OneIn(2) ? "const" : "input"}});
  absl::StatusOr<Workload> workload = ParseWorkload(test.source);
  HONE_CHECK(workload.ok());
  test.workload = *std::move(workload);
}

void AddBuckets(Case& test, Dice& dice) {
  const int size = dice.Between(0, static_cast<int>(test.workload.sizes.size()) - 1);
  const Size& whole = test.workload.sizes[size];
  for (int64_t low = whole.low; dice.OneIn(2) && test.schedule.rewrites.empty();) {
    const int64_t most = low + dice.Between(0, 9);
    if (most >= std::min(whole.high, whole.low + kBucketsReach)) return;
    Schedule longer = test.schedule;
    longer.buckets.push_back({size, most});
    if (!MakePlan(test.workload, longer, test.target).ok()) return;
    const Workload part = Narrowed(test.workload, size, {low, most});
    longer.buckets.back().stages = FreeScheduler(part, test.target, dice).Make().stages;
    test.schedule = std::move(longer);
    low = most + 1;
  }
}

void SetWorkload(Case& test, const std::string& source) {
  test.source = source;
  test.workload = Must(ParseWorkload(source));
}

Target TargetNamed(const char* text, int threads) {
  Target target = *ParseTarget(text);
  target.threads = threads;
  return target;
}

// Unless `generated` says whether the schedule is from the space, the dice do.
void ScheduleForCpu(Case& test, std::optional<bool> generated, Dice& dice) {
  const Target host = HostTarget();
  const int threads = dice.Between(1, 3);
  test.target = TargetNamed(dice.OneIn(2) ? "cpu:x86-64" : "cpu:x86-64-v3", threads);
  if (dice.OneIn(2) || !CanRun(host, test.target)) test.target = host;
  test.target.threads = threads;

  std::optional<Schedule> schedule;
  if (generated ? *generated : dice.OneIn(2)) {
    const Target shaper = dice.OneIn(4) ? TargetNamed("cpu:x86-64-v4", threads) : test.target;
    schedule = PointOfSpace(test, shaper, dice);
  }
  test.schedule =
      schedule ? *std::move(schedule) : FreeScheduler(test.workload, test.target, dice).Make();
}

Target RandomGpu(Dice& dice) {
  return *ParseTarget(
      absl::StrCat("cuda:", dice.Pick(std::array{"sm_75", "sm_80", "sm_90"}),
                   ":emulated=1:multiprocessors=", dice.Pick(std::array{1, 2, 100})));
}

// Returns whether it found a schedule that is quick to emulate.
bool ScheduleForGpu(Case& test, bool generated, Dice& dice) {
  for (int tries = 0; tries < 4; ++tries) {
    test.schedule = generated ? PointOfSpace(test, test.target, dice).value_or(Schedule())
                              : FreeScheduler(test.workload, test.target, dice).Make();
    if (IsQuick(*MakePlan(test.workload, test.schedule, test.target), test.target)) return true;
  }
  return false;
}

}  // namespace

uint64_t Setting(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : fallback;
}

std::string Case::Description() const {
  return absl::StrCat("--- seed ", seed, ", target ", TargetText(target), ", parameters ", params,
                      "\n", source, "--- schedule\n", ScheduleText(schedule, workload));
}

Case RandomCase(uint64_t seed, const std::string& source) {
  Dice dice(seed);
  Case test{.seed = seed};
  if (source.empty()) {
    dice.OneIn(6) ? ChooseProduct(test, dice) : ChooseWorkload(test, dice);
  } else {
    SetWorkload(test, source);
  }
  ScheduleForCpu(test, std::nullopt, dice);
  if (!test.workload.sizes.empty() && test.workload.WithRole(Role::kConst).empty())
    AddBuckets(test, dice);
  return test;
}

Case RandomGpuCase(uint64_t seed, const std::string& source) {
  Dice dice(seed);
  Case test{.seed = seed};
  test.target = RandomGpu(dice);
  const bool product = dice.OneIn(2);
  const bool generated = dice.OneIn(2);
  for (;;) {
    test.params.clear();
    if (source.empty()) {
      product ? ChooseProduct(test, dice) : ChooseWorkload(test, dice);
    } else {
      SetWorkload(test, source);
    }
    if (ScheduleForGpu(test, generated, dice)) return test;
  }
}

Case RandomTensorCoreCase(uint64_t seed) {
  Dice dice(seed);
  Case test{.seed = seed};
  test.target = *ParseTarget(absl::StrCat("cuda:", dice.Pick(std::array{"sm_80", "sm_90"}),
                                          ":emulated=1:multiprocessors=", dice.Between(1, 4)));
  test.target.math = dice.Pick(std::array{Math::kIeee, Math::kIeee, Math::kTf32, Math::kBf16});
  const bool generated = !dice.OneIn(3);
  for (;;) {
    ChooseProduct(test, dice);
    test.schedule = generated ? PointOfSpace(test, test.target, dice).value_or(Schedule())
                              : FreeScheduler(test.workload, test.target, dice).Make();
    const Plan plan = Must(MakePlan(test.workload, test.schedule, test.target));
    const auto by_instruction = [](const Nest& nest) {
      return nest.reduction && nest.reduction->instruction;
    };
    if (std::ranges::any_of(plan.nests, by_instruction) && IsQuick(plan, test.target)) return test;
  }
}

std::optional<Case> RandomCaseOf(const Workload& workload, Device device, bool generated,
                                 uint64_t seed) {
  Dice dice(seed);
  Case test{.seed = seed, .workload = workload};
  if (device == Device::kCpu) {
    ScheduleForCpu(test, generated, dice);
    return test;
  }
  test.target = RandomGpu(dice);
  return ScheduleForGpu(test, generated, dice) ? std::optional(std::move(test)) : std::nullopt;
}

}  // namespace hone
