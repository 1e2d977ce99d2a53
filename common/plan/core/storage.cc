#include "common/plan/core/storage.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/index/products.h"
#include "common/plan/core/illegal.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

constexpr double kMebibyte = 1 << 20;
constexpr double kAlwaysAllowedBytes = 64 * kMebibyte;
constexpr double kAllowedTimesArguments = 4;
constexpr int64_t kAliasingVectors = 8;

std::vector<Index> RowMajorStrides(std::span<const Axis> axes) {
  std::vector<Index> strides(axes.size(), 1);
  for (size_t axis = axes.size(); axis-- > 1;) {
    strides[axis - 1] = Product(strides[axis], axes[axis].Length());
  }
  return strides;
}

}  // namespace

void AddNest(Nest nest, const Site& site, Plan& plan) {
  std::vector<NestId>& top = site.prepared ? plan.prepare : plan.run;
  std::vector<NestId>& nests = site.around.empty() ? top : plan.loops[site.around.back()].nests;
  nests.push_back(static_cast<NestId>(plan.nests.size()));
  plan.nests.push_back(std::move(nest));
}

Storage::Storage(const Workload& workload, const Target& target, DeviceRules& rules, Plan& plan)
    : workload_(workload),
      target_(target),
      rules_(rules),
      plan_(plan),
      layouts_(workload.tensors.size()) {
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    const Tensor& tensor = workload.tensors[id];
    if (tensor.role == Role::kIntermediate) continue;
    layouts_[id] = {static_cast<BufferId>(plan.buffers.size()), RowMajorStrides(tensor.Axes())};
    plan.buffers.push_back({tensor.name,
                            tensor.type,
                            tensor.elements(),
                            BufferScope::kArgument,
                            id,
                            {},
                            !tensor.lengths.empty(),
                            tensor.is_cold});
    argument_bytes_ += static_cast<double>(tensor.bytes());
  }
}

BufferId Storage::AddBuffer(std::string name, Type type, int64_t elements, const Site& site) {
  const auto id = static_cast<BufferId>(plan_.buffers.size());
  BufferScope scope =
      site.prepared && site.around.empty() ? BufferScope::kConstant : BufferScope::kScratch;
  for (const Var var : site.around) {
    if (rules_.IsPrivateInside(plan_.loops[var])) scope = BufferScope::kWorker;
    homes_[id] = var;
  }
  plan_.buffers.push_back({std::move(name), type, elements, scope});
  return id;
}

void Storage::AddStages(const Placement& placement) {
  const Site site = placement.SiteAt(placement.depth);
  for (const Member& member : placement.group->members) {
    const Tensor& tensor = workload_.tensors[member.tensor];
    if (!member.stored) continue;
    Layout& layout = layouts_[member.tensor];
    std::optional<int64_t> kept;
    if (placement.kept_steps.contains(member.tensor)) kept = placement.kept_steps.at(member.tensor);
    if (placement.parent) {
      layout = RegionLayout(member, placement, kept, site);
    } else if (tensor.role != Role::kOutput) {
      layout = RootLayout(tensor, kept, placement.SiteAt(0));
    }
    if (placement.step) homes_[layout.buffer] = *placement.step;
    const auto start = placement.carried.find(member.tensor);
    if (start == placement.carried.end()) continue;
    plan_.buffers[layout.buffer].carried = true;
    if (start->second->integer == 0 && std::bit_cast<int64_t>(start->second->real) == 0) {
      zero_before_[layout.buffer] = *placement.step;
    }
  }
}

void Storage::EndRecurrence(Var step, const Site& site) {
  for (auto& [buffer, home] : homes_) {
    if (home == step && !site.around.empty()) home = site.around.back();
  }
  std::erase_if(homes_, [&](const auto& home) { return home.second == step; });
}

Value Storage::WithoutStartTest(const Value& value) const {
  const auto step = value->kind == Kind::kLoad ? zero_before_.find(value->id) : zero_before_.end();
  if (step == zero_before_.end()) return value;
  ValueNode load = *value;
  std::erase(load.conditions, Condition::Below(0, Index::Of(step->second)));
  return MakeValue(std::move(load));
}

// A stage is dense at the call's own sizes, so that a small call touches little memory. Rows whose
// length is a size are padded to whole vectors.
Storage::Layout Storage::RootLayout(const Tensor& tensor, std::optional<int64_t> kept_steps,
                                    const Site& site) {
  std::vector<Axis> axes = tensor.Axes();
  if (kept_steps) axes[tensor.stage->step->axis] = {.extent = *kept_steps};
  if (axes.size() > 1 && axes.back().length) {
    const int64_t lanes = HardwareOf(target_).vector_bytes / SizeOf(tensor.type);
    if (lanes > 1)
      axes.back() = Axis::Of("", FloorDiv(axes.back().Length() + (lanes - 1), lanes) * lanes);
  }
  int64_t elements = 1;
  for (const Axis& axis : axes) elements *= axis.extent;
  return {AddBuffer(tensor.name, tensor.type, elements, site), RowMajorStrides(axes), 0,
          kept_steps};
}

// A region is a box of the leader's axes, so an epilogue's buffer is laid out along those too.
Storage::Layout Storage::RegionLayout(const Member& member, const Placement& placement,
                                      std::optional<int64_t> kept_steps, const Site& site) {
  const Tensor& tensor = workload_.tensors[member.tensor];
  std::vector<Interval> region = placement.region;
  if (placement.step) {
    const int axis = workload_.tensors[placement.group->leader()].stage->step->axis;
    region[axis] = {0, kept_steps.value_or(placement.group->axes[axis].extent)};
  }
  std::vector<Axis> shape;
  for (const Interval& interval : region) shape.push_back({.extent = interval.extent});
  const int64_t lanes = HardwareOf(target_).vector_bytes / SizeOf(tensor.type);
  if (!shape.empty() && shape.back().extent > lanes) {
    int64_t& row = shape.back().extent;
    row = RoundUp(row, lanes);
    // A range often ends at a power of two. Short rows at such a stride would share few cache sets.
    const bool sized = placement.group->axes[shape.size() - 1].length.has_value();
    if (sized && row % (kAliasingVectors * lanes) == 0) row += lanes;
    row += rules_.RowPadding(placement, row, tensor.type);
  }
  std::vector<int64_t> strides;
  for (const Index& stride : RowMajorStrides(shape)) strides.push_back(stride.constant());
  const int64_t elements = shape.empty() ? 1 : shape[0].extent * strides[0];
  Layout layout{AddBuffer(tensor.name, tensor.type, elements, site),
                std::vector<Index>(tensor.rank()), 0, kept_steps};
  causes_[layout.buffer] = *(placement.step ? placement.group->host : placement.group->at);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    layout.base = layout.base - region[axis].origin * strides[axis];
    for (const Index::Term& term : member.axes[axis].terms()) {
      Index& stride = layout.strides[term.atom.var];
      stride = stride + (term.coefficient * strides[axis]);
    }
  }
  return layout;
}

absl::StatusOr<BufferId> Storage::AddWorkspace(const Step& step, std::string name, Type type,
                                               double elements, const Site& site) {
  const double bytes = elements * SizeOf(type);
  const double limit = std::max(kAlwaysAllowedBytes, kAllowedTimesArguments * argument_bytes_);
  if (bytes > limit) {
    return Illegal(step, "'%s' would take %.0f MiB, and the limit for this workload is %.0f", name,
                   bytes / kMebibyte, limit / kMebibyte);
  }
  const BufferId id = AddBuffer(std::move(name), type, static_cast<int64_t>(elements), site);
  causes_[id] = step;
  return id;
}

bool Storage::IsConstArgument(BufferId buffer) const {
  const Buffer& found = plan_.buffers[buffer];
  return found.scope == BufferScope::kArgument &&
         workload_.tensors[found.tensor].role == Role::kConst;
}

bool Storage::IsReady(BufferId buffer, const Site& site) const {
  if (const auto home = homes_.find(buffer); home != homes_.end()) {
    return std::ranges::count(site.around, home->second) > 0;
  }
  return !site.prepared || IsConstArgument(buffer) ||
         plan_.buffers[buffer].scope == BufferScope::kConstant;
}

absl::Status Storage::CheckReady(const Step& step, const Value& value, const Site& site) const {
  const Buffer* missing = nullptr;
  Visit({&value, 1}, [&](const ValueNode& node) {
    if (node.kind == Kind::kLoad && !IsReady(node.id, site)) missing = &plan_.buffers[node.id];
  });
  if (step.once && HasSizes(value)) {
    return Illegal(step, "this read depends on a size, so it cannot be packed once");
  }
  if (missing && step.once) {
    return Illegal(step, "'%s' is not constant, so it cannot be packed once", missing->name);
  }
  if (missing) return Illegal(step, "'%s' is computed further in than this pack", missing->name);
  return absl::OkStatus();
}

BufferId Storage::AddPrivate(const Step& step, std::string name, Type type, int64_t elements) {
  const auto id = static_cast<BufferId>(plan_.buffers.size());
  plan_.buffers.push_back({std::move(name), type, elements, BufferScope::kWorker});
  causes_[id] = step;
  return id;
}

BufferId Storage::KeptCopy(BufferId argument) {
  const auto [entry, added] = kept_.try_emplace(argument);
  if (!added) return entry->second;
  const Buffer source = plan_.buffers[argument];
  const Site site{.prepared = true};
  entry->second = AddBuffer(source.name + ".kept", source.type, source.elements, site);
  const auto element = static_cast<Var>(plan_.loops.size());
  plan_.loops.push_back({.name = "n", .extent = source.elements});
  const Value value = MakeLoad(source.type, argument, Index::Of(element));
  AddNest(rules_.CopyOnce({source.name + ".kept", value, {element}}, entry->second), site, plan_);
  return entry->second;
}

std::vector<Value> Storage::RedirectConstLoads(std::vector<Value> values, const Site& site) {
  if (site.prepared) return values;
  return Rewrite(values, [&](ValueNode node) {
    if (node.kind == Kind::kLoad && IsConstArgument(node.id)) node.id = KeptCopy(node.id);
    return MakeValue(std::move(node));
  });
}

Value Storage::Load(ValueNode read, const Facts& facts) const {
  const Layout& layout = layouts_[read.id];
  ValueNode load{.kind = Kind::kLoad,
                 .type = read.type,
                 .id = layout.buffer,
                 .index = layout.base,
                 .conditions = std::move(read.conditions)};
  if (layout.kept_steps) {
    Value& step = read.operands[workload_.tensors[read.id].stage->step->axis];
    step = MakeIndex(FloorMod(step->index, *layout.kept_steps));
  }
  for (size_t axis = 0; axis < read.operands.size(); ++axis) {
    const Value& index = read.operands[axis];
    if (index->kind == Kind::kIndex) {
      load.index = load.index + Product(index->index, layout.strides[axis]);
      continue;
    }
    Value offset = MakeOperation(Op::kMul, {index, MakeIndex(layout.strides[axis])});
    if (!load.operands.empty()) offset = MakeOperation(Op::kAdd, {load.operands[0], offset});
    load.operands = {offset};
  }
  return Simplified(std::move(load), facts);
}

}  // namespace hone
