#include "common/workload/recurrence.h"

#include <algorithm>
#include <utility>

#include "common/workload/dependence.h"

namespace hone {
namespace {

constexpr int kUnknownAxis = -1;

// One member's read of another. The two are counted from the first member.
struct MemberRead {
  int reader;
  int source;
  const ExprNode* read;

  // Returns the axis of the reader that is the whole of an index.
  int AxisAt(int position) const {
    if (position >= std::ssize(read->operands)) return kUnknownAxis;
    const ExprNode& index = *read->operands[position];
    return index.kind == ExprNode::Kind::kAxis ? index.id : kUnknownAxis;
  }
};

// Follows one axis of the first member through the reads, and returns where it is in each member.
ChainAxis FollowAxis(int axis, int members, std::span<const MemberRead> reads) {
  ChainAxis chain(members, kUnknownAxis);
  chain[0] = axis;
  for (ChainAxis before; std::exchange(before, chain) != chain;) {
    for (const MemberRead& read : reads) {
      int& reader = chain[read.reader];
      int& source = chain[read.source];
      if (reader == kUnknownAxis && source != kUnknownAxis) reader = read.AxisAt(source);
      for (int position = 0; position < std::ssize(read.read->operands); ++position) {
        if (source == kUnknownAxis && reader != kUnknownAxis && read.AxisAt(position) == reader) {
          source = position;
        }
      }
    }
  }
  return chain;
}

}  // namespace

std::optional<Recurrence> RecurrenceOf(const Workload& workload, TensorId id) {
  const auto number = [&](TensorId of) -> std::optional<int> {
    if (of < 0 || of >= std::ssize(workload.tensors)) return std::nullopt;
    const std::optional<Stage>& stage = workload.tensors[of].stage;
    return stage && stage->step ? std::optional(stage->step->recurrence) : std::nullopt;
  };
  const std::optional<int> own = number(id);
  if (!own) return std::nullopt;
  Recurrence recurrence{id, id + 1};
  while (number(recurrence.first - 1) == own) --recurrence.first;
  while (number(recurrence.end) == own) ++recurrence.end;
  return recurrence;
}

std::vector<Recurrence> RecurrencesOf(const Workload& workload) {
  std::vector<Recurrence> all;
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    if (!all.empty() && all.back().Contains(id)) continue;
    if (const std::optional<Recurrence> found = RecurrenceOf(workload, id)) all.push_back(*found);
  }
  return all;
}

std::vector<bool> FedBackTensors(const Workload& workload) {
  std::vector<bool> fed_back(workload.tensors.size());
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    const std::optional<Stage>& stage = workload.tensors[id].stage;
    if (!stage || !stage->step) continue;
    ForEachRead(*stage, [&](const Expr& read) {
      if (read->id >= id) fed_back[read->id] = true;
    });
  }
  return fed_back;
}

std::vector<ChainAxis> ChainAxesOf(const Workload& workload, const Recurrence& recurrence) {
  const int count = recurrence.end - recurrence.first;
  const std::span<const Tensor> members =
      std::span(workload.tensors).subspan(recurrence.first, count);
  std::vector<MemberRead> reads;
  for (int reader = 0; reader < count; ++reader) {
    ForEachRead(*members[reader].stage, [&](const Expr& read) {
      if (!recurrence.Contains(read->id)) return;
      reads.push_back({reader, read->id - recurrence.first, read.get()});
    });
  }
  std::vector<ChainAxis> chains;
  for (int axis = 0; axis < members[0].rank(); ++axis) {
    ChainAxis chain = FollowAxis(axis, count, reads);
    bool independent = members[0].shape[axis] > 1;
    for (int i = 0; i < count && independent; ++i) {
      const auto is_taken = [&](const ChainAxis& other) { return other[i] == chain[i]; };
      independent = chain[i] != kUnknownAxis && chain[i] < members[i].rank() &&
                    chain[i] != members[i].stage->step->axis &&
                    members[i].Length(chain[i]) == members[0].Length(axis) &&
                    std::ranges::none_of(chains, is_taken);
    }
    const auto stays_in_chain = [&](const MemberRead& read) {
      return read.AxisAt(chain[read.source]) == chain[read.reader];
    };
    if (independent && std::ranges::all_of(reads, stays_in_chain)) {
      chains.push_back(std::move(chain));
    }
  }
  return chains;
}

}  // namespace hone
