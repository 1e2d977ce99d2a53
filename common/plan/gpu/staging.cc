#include "common/plan/gpu/staging.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/plan/gpu/grid.h"

namespace hone {
namespace {

constexpr int64_t kThreadsOfOwnLaunch = 256;
// A launch that only copies gives each thread at least this many bytes, if they are neighbours in
// the copy. With fewer, too little is in flight to keep the memory busy.
constexpr int kLeastBytesOfOwnLaunch = 8;
// A thread's copy is fully unrolled up to this many vectors, and is a loop beyond that.
constexpr int64_t kMostVectorsInRegisters = 32;
constexpr int64_t kVectorsInFlight = 4;
// An element of a copy in shared memory is read several times, and written once.
constexpr int kWeightOfReads = 8;

// Returns a value that equals `value` where the domain holds, and 0 elsewhere.
Value ZeroFilled(const Value& value, const std::vector<Condition>& domain) {
  if (domain.empty()) return value;
  const Value guarded = Rewrite({&value, 1}, [&](ValueNode node) {
    if (node.kind == ValueNode::Kind::kLoad) {
      node.conditions.insert(node.conditions.end(), domain.begin(), domain.end());
    }
    return MakeValue(std::move(node));
  })[0];
  return MakeOperation(Op::kSelect, {MakeTest(domain), guarded, MakeConstant(value->type, 0)});
}

// Returns the value's load that uses the most loop variables, or null if it has no load.
const ValueNode* MainLoad(const Value& value) {
  const ValueNode* load = nullptr;
  size_t most = 0;
  Visit({&value, 1}, [&](const ValueNode& node) {
    if (node.kind != ValueNode::Kind::kLoad || node.index.Vars().size() < most) return;
    load = &node;
    most = node.index.Vars().size();
  });
  return load;
}

// Returns a copy's loops in the order in which they are laid out.
std::vector<Var> LaidOut(std::vector<Var> loops, const CopyReader& reader, const Plan& plan) {
  // This maps each axis to the position of its innermost loop in the reader.
  std::map<Var, size_t> innermost;
  for (size_t i = 0; i < reader.loops.size(); ++i) innermost[plan.loops[reader.loops[i]].axis] = i;
  const std::span<const Var> outer = reader.loops.first(reader.outer);
  std::ranges::stable_sort(loops, {}, [&](Var var) {
    return std::ranges::count(outer, var) > 0 ? std::pair<size_t, Var>()
                                              : std::pair(innermost[plan.loops[var].axis] + 1, var);
  });
  return loops;
}

}  // namespace

GpuCopy::GpuCopy(const Copy& copy, const CopyReader& reader, const Gpu& gpu, Plan& plan)
    : name_(copy.name),
      value_(ZeroFilled(copy.value, copy.domain)),
      plan_(plan),
      threads_(reader.threads),
      source_(MainLoad(value_)),
      box_(LaidOut(copy.loops, reader, plan), source_ ? &source_->index : nullptr, plan) {
  ChooseWidth(reader.ahead > 0 && gpu.CopiesAsynchronously());
  // A box that is too large for any block's shared memory is about to be refused.
  if (threads_ > 0 && box_.runs().size() > 1 && elements() <= gpu.block_shared_kib << 10) {
    AvoidBankConflicts(reader);
  }
}

bool GpuCopy::Transposes() const { return &Sweep::Innermost(box_) != &box_.runs().back(); }

void GpuCopy::ChooseWidth(bool asynchronous) {
  if (source_ == nullptr || box_.runs().empty()) return;
  const int size = SizeOf(source_->type);
  const bool plain = asynchronous && source_ == value_.get() &&
                     plan_.buffers[source_->id].scope != BufferScope::kWorker;
  // Single words can be copied asynchronously to any place, where a vector would need registers.
  if (plain && Transposes() && size >= kLeastAsynchronousBytes) {
    direct_ = true;
    return;
  }
  const Box::Run& run = Sweep::Innermost(box_);
  width_ = box_.VectorAlong(run, source_->index, source_->conditions, kWidestAccessBytes / size);
  if (Transposes()) return;
  direct_ = plain && width_ * size >= kLeastAsynchronousBytes;
  if (threads_ > 0) return;
  width_ = std::max(width_, static_cast<int>(std::gcd(run.extent, kLeastBytesOfOwnLaunch / size)));
}

// Returns how a warp of the reader reads the copy.
WarpRequest GpuCopy::RequestOf(const CopyReader& reader) const {
  const Box::Run& row = box_.runs().back();
  const int size = SizeOf(value_->type);
  const auto in_registers = [&](Var var) { return plan_.loops[var].InRegisters(); };
  const int widest = static_cast<int>(std::gcd(row.extent, kWidestAccessBytes / size));
  if (!reader.by_instruction) {
    int64_t adjacent = 1;
    for (const Var var : std::views::reverse(row.loops)) {
      if (!in_registers(var) && plan_.loops[var].extent > 1) break;
      adjacent *= plan_.loops[var].extent;
    }
    const Team team = TeamOf(reader.loops, /*by_instruction=*/false, plan_);
    return box_.Request(static_cast<int>(std::gcd(adjacent, widest)),
                        [&](Var var, int lane) { return team.ValueIn(lane, var); });
  }
  // ldmatrix reads a vector from each of eight rows. It can transpose only 16-bit elements, so
  // where others have the depth outside, each lane loads its own word of a fragment.
  if (plan_.loops[row.loops.back()].reduces || size == 2) {
    return box_.Request(widest, [&](Var var, int lane) {
      return in_registers(var) && var != row.loops.back() ? lane % 8 : 0;
    });
  }
  return box_.Request(1, [&](Var var, int lane) {
    if (!in_registers(var)) return 0;
    return plan_.loops[var].reduces ? lane % 4 * std::max(kBankBytes / size, 1) : lane / 4;
  });
}

void GpuCopy::AvoidBankConflicts(const CopyReader& reader) {
  const int64_t length = box_.runs().back().extent;
  const int size = SizeOf(value_->type);
  WarpRequest read = RequestOf(reader);
  read.weight = kWeightOfReads;
  // Rows of an odd number of vectors start in different banks as they are. A matrix instruction
  // needs few addresses, so it does best with a swizzle.
  const int usual_padding = length * size % kSectorBytes == 0 ? kWidestAccessBytes : 0;
  const RowChoices choices{usual_padding * (reader.by_instruction && size == kBankBytes ? 2 : 1),
                           reader.by_instruction};
  const auto layout_with = [&](int64_t piece) {
    std::vector<WarpRequest> requests = Sweep(box_, width_, piece, plan_).Requests();
    requests.push_back(read);
    return ChooseRowLayout(length, size, requests, choices);
  };
  box_.set_layout(layout_with(0));
  if (box_.layout().conflicts == 0 || source_ == nullptr || !Transposes()) return;
  // A warp that transposes writes to fewer rows at once if it takes one sector of the source from
  // each of several columns.
  const int64_t sector = kSectorBytes / SizeOf(source_->type);
  if (Sweep::Innermost(box_).extent % sector != 0) return;
  if (const RowLayout other = layout_with(sector); other.conflicts < box_.layout().conflicts) {
    box_.set_layout(other);
    piece_ = sector;
  }
}

Nest GpuCopy::MakeNest(const Address& start) const {
  const Sweep sweep(box_, width_, piece_, plan_);
  Step turns{.verb = threads_ > 0 ? Verb::kRegisters : Verb::kBlocks};
  if (threads_ > 0 && CeilDiv(sweep.Vectors(), threads_) > kMostVectorsInRegisters) {
    turns = {.verb = Verb::kUnroll, .numbers = {kVectorsInFlight}};
  }
  const LoopNest loops =
      sweep.AddLoops(name_, threads_ > 0 ? threads_ : kThreadsOfOwnLaunch, turns, plan_);
  const Sweep::Positions positions = sweep.PositionsAt(loops);
  return {.name = name_,
          .loops = loops.loops,
          .domain = loops.tails,
          .stores = {{{start.buffer, start.offset + sweep.At(Offset(), positions)},
                      sweep.At({&value_, 1}, positions)[0]}}};
}

}  // namespace hone
