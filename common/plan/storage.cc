#include "common/plan/storage.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/plan/illegal.h"
#include "common/plan/tile_rules.h"

namespace hone {
namespace {

using Kind = ValueNode::Kind;

constexpr double kMebibyte = 1 << 20;
constexpr double kAlwaysAllowedBytes = 64 * kMebibyte;
constexpr double kAllowedTimesArguments = 4;

std::vector<int64_t> RowMajorStrides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

}  // namespace

void AddNest(Nest nest, const Site& site, Plan& plan) {
  std::vector<NestId>& top = site.prepared ? plan.prepare : plan.run;
  std::vector<NestId>& nests = site.around.empty() ? top : plan.loops[site.around.back()].nests;
  nests.push_back(static_cast<NestId>(plan.nests.size()));
  plan.nests.push_back(std::move(nest));
}

Storage::Storage(const Workload& workload, const Target& target, Plan& plan)
    : workload_(workload), target_(target), plan_(plan), layouts_(workload.tensors.size()) {
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    const Tensor& tensor = workload.tensors[id];
    if (tensor.role == Role::kIntermediate) continue;
    layouts_[id] = {static_cast<BufferId>(plan.buffers.size()), RowMajorStrides(tensor.shape)};
    plan.buffers.push_back(
        {tensor.name, tensor.type, tensor.elements(), BufferScope::kArgument, id});
    argument_bytes_ += static_cast<double>(tensor.bytes());
  }
}

BufferId Storage::AddBuffer(std::string name, Type type, int64_t elements, const Site& site) {
  const auto id = static_cast<BufferId>(plan_.buffers.size());
  BufferScope scope =
      site.prepared && site.around.empty() ? BufferScope::kConstant : BufferScope::kScratch;
  for (const Var var : site.around) {
    if (plan_.loops[var].IsConcurrent() || target_.device == Device::kCuda) {
      scope = BufferScope::kWorker;
    }
    homes_[id] = var;
  }
  plan_.buffers.push_back({std::move(name), type, elements, scope});
  return id;
}

void Storage::AddStages(const Placement& placement) {
  const Site site{std::span(placement.loops).first(placement.depth), placement.prepared};
  for (const Member& member : placement.group->members) {
    const Tensor& tensor = workload_.tensors[member.tensor];
    if (!member.stored || tensor.role == Role::kOutput) continue;
    layouts_[member.tensor] =
        placement.host ? RegionLayout(member, placement, site)
                       : Layout{AddBuffer(tensor.name, tensor.type, tensor.elements(), site),
                                RowMajorStrides(tensor.shape)};
  }
}

// A region is a box of the leader's axes, so an epilogue's buffer is laid out along those too.
Storage::Layout Storage::RegionLayout(const Member& member, const Placement& placement,
                                      const Site& site) {
  const Tensor& tensor = workload_.tensors[member.tensor];
  std::vector<int64_t> shape;
  for (const Interval& interval : placement.region) shape.push_back(interval.extent);
  const int64_t lanes = HardwareOf(target_).vector_bytes / SizeOf(tensor.type);
  if (!shape.empty() && shape.back() > lanes) shape.back() = RoundUp(shape.back(), lanes);
  const std::vector<int64_t> strides = RowMajorStrides(shape);
  const int64_t elements = shape.empty() ? 1 : shape[0] * strides[0];
  Layout layout{AddBuffer(tensor.name, tensor.type, elements, site),
                std::vector<int64_t>(tensor.rank())};
  if (target_.device == Device::kCuda) causes_[layout.buffer] = placement.group->at;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    layout.base = layout.base - placement.region[axis].origin * strides[axis];
    for (const Index::Term& term : member.axes[axis].terms()) {
      layout.strides[term.atom.var] += term.coefficient * strides[axis];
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
  return AddBuffer(std::move(name), type, static_cast<int64_t>(elements), site);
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
  if (missing && step.once) {
    return Illegal(step, "'%s' is not constant, so it cannot be packed once", missing->name);
  }
  if (missing) return Illegal(step, "'%s' is computed further in than this pack", missing->name);
  return absl::OkStatus();
}

absl::StatusOr<Value> Storage::Pack(const Step& step, Copy copy, const Site& site,
                                    CopySpeed speed) {
  HONE_RETURN_IF_ERROR(CheckReady(step, copy.value, site));
  const Type type = copy.value->type;
  HONE_ASSIGN_OR_RETURN(const BufferId buffer,
                        AddWorkspace(step, copy.name, type, DenseSize(plan_, copy.loops), site));
  copy.value = Reachable({copy.value}, site)[0];
  AddCopy(copy, buffer, site, speed);
  return MakeLoad(type, buffer, DenseOffset(plan_, copy.loops));
}

absl::StatusOr<Value> Storage::Pack(const Step& step, Copy copy, const Site& site,
                                    const CopyReader& reader) {
  // A copy that runs ahead cannot wait for what its own loop computes.
  const size_t ready = site.around.size() - (reader.ahead > 0 ? 1 : 0);
  HONE_RETURN_IF_ERROR(CheckReady(step, copy.value, {site.around.first(ready), site.prepared}));
  const Type type = copy.value->type;
  std::vector<Condition> zeroed = copy.domain;
  if (copy.value->kind == Kind::kLoad && zeroed_.contains(copy.value->id)) {
    // A copy of a copy finds the zeros in place.
    zeroed = zeroed_[copy.value->id];
    copy.domain.clear();
  }
  copy.value = Reachable({copy.value}, site)[0];
  const GpuCopy laid_out(copy, reader, GpuOf(target_), plan_);
  const int parts = reader.ahead + 1;
  HONE_ASSIGN_OR_RETURN(const BufferId buffer,
                        AddWorkspace(step, copy.name, type, laid_out.elements() * parts, site));
  Address start{buffer};
  if (!site.around.empty()) {
    const Var loop = site.around.back();
    plan_.buffers[buffer].staging = {reader.ahead, loop, laid_out.swizzled_row_bytes()};
    start.offset = FloorMod(Index::Of(loop), parts) * static_cast<int64_t>(laid_out.elements());
    causes_[buffer] = &step;
  }
  zeroed_[buffer] = std::move(zeroed);
  AddNest(laid_out.MakeNest(start), site, plan_);
  return MakeLoad(type, buffer, start.offset + laid_out.Offset());
}

bool Storage::IsZeroUnless(const Value& value, const Condition& condition) const {
  const auto found = value->kind == Kind::kLoad ? zeroed_.find(value->id) : zeroed_.end();
  return found != zeroed_.end() && std::ranges::count(found->second, condition) > 0;
}

BufferId Storage::AddShared(const Step& step, std::string name, Type type, int64_t elements) {
  const auto id = static_cast<BufferId>(plan_.buffers.size());
  plan_.buffers.push_back({std::move(name), type, elements, BufferScope::kWorker});
  causes_[id] = &step;
  return id;
}

absl::Status Storage::CheckSharedMemory(const LaunchGrid& grid) const {
  const int64_t limit = int64_t{GpuOf(target_).block_shared_kib} << 10;
  if (grid.shared_bytes <= limit) return absl::OkStatus();
  BufferId largest = grid.shared_offsets.begin()->first;
  std::vector<std::string> sizes;
  for (const auto& [id, offset] : grid.shared_offsets) {
    const Buffer& buffer = plan_.buffers[id];
    sizes.push_back(absl::StrCat(buffer.name, " ", buffer.bytes()));
    if (buffer.bytes() > plan_.buffers[largest].bytes()) largest = id;
  }
  return Illegal(*causes_.at(largest),
                 "a block would need %d bytes of shared memory (%s), and %s allows %d",
                 grid.shared_bytes, absl::StrJoin(sizes, ", "), target_.model, limit);
}

void Storage::AddCopy(const Copy& copy, BufferId buffer, const Site& site, CopySpeed speed) {
  if (target_.device == Device::kCuda) {
    return AddNest(GpuCopy(copy, {}, GpuOf(target_), plan_).MakeNest({buffer}), site, plan_);
  }
  Nest nest = MakeCopyNest(copy, buffer, speed, target_, plan_);
  nest.lanes = LanesOf(nest, plan_, target_);
  AddNest(std::move(nest), site, plan_);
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
  AddCopy({source.name + ".kept", value, {element}}, entry->second, site, CopySpeed::kOnce);
  return entry->second;
}

std::vector<Value> Storage::Reachable(std::vector<Value> values, const Site& site) {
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
  for (size_t axis = 0; axis < read.operands.size(); ++axis) {
    const Value& index = read.operands[axis];
    if (index->kind == Kind::kIndex) {
      load.index = load.index + index->index * layout.strides[axis];
      continue;
    }
    Value offset = MakeOperation(Op::kMul, {index, MakeIndex(layout.strides[axis])});
    if (!load.operands.empty()) offset = MakeOperation(Op::kAdd, {load.operands[0], offset});
    load.operands = {offset};
  }
  return Simplified(std::move(load), facts);
}

}  // namespace hone
