#include "coordinator/space/core/tile_fusion.h"

#include <algorithm>
#include <map>

namespace hone::space {
namespace {

constexpr int64_t kBlocksPerThread = 8;
constexpr int64_t kManyRowsPerThread = 64;
constexpr size_t kMaxProducers = 16;

struct Reading {
  int reader;
  const ValueNode* read;
  const Member* member;
};

// Returns which axis of `source` follows each of the consumer's axes, given those of `reader` and
// one of its reads of `source`.
Following Through(const Reading& reading, const Following& reader_axes, const GroupTraits& reader,
                  const GroupTraits& source) {
  Following following;
  for (int axis = 0; axis < source.rank(); ++axis) {
    const Index index = reading.member->axes[axis].Substitute(
        [&](Var operand) { return reading.read->operands[operand]->index; });
    for (const auto& [consumer_axis, own] : reader_axes) {
      const int64_t stride = index.Stride(own).value_or(0);
      const auto in_window = [&](Var var) { return var == own || var >= reader.rank(); };
      const bool window =
          !source.group.term && stride > 0 && std::ranges::all_of(index.Vars(), in_window);
      if (window || index == Index::Of(own)) following[consumer_axis] = axis;
    }
  }
  return following;
}

std::vector<std::vector<Reading>> ReadingsOf(std::span<const GroupTraits> groups) {
  std::map<TensorId, std::pair<int, const Member*>> homes;
  std::vector<std::vector<Reading>> readings(groups.size());
  for (int id = 0; id < std::ssize(groups); ++id) {
    Visit(groups[id].group.Values(), [&](const ValueNode& node) {
      const auto home = node.kind == ValueNode::Kind::kRead ? homes.find(node.id) : homes.end();
      if (home != homes.end())
        readings[home->second.first].push_back({id, &node, home->second.second});
    });
    for (const Member& member : groups[id].group.members) homes[member.tensor] = {id, &member};
  }
  return readings;
}

// Returns whether two groups are in the same recurrence, or both in none.
bool ShareSteps(const Group& a, const Group& b) {
  return a.recurrence ? a.recurrence->Contains(b.leader()) : !b.recurrence;
}

bool MustBeAtRoot(const GroupTraits& group) {
  return std::ranges::any_of(group.group.members, [&](const Member& member) {
    return group.workload.tensors[member.tensor].role == Role::kOutput || member.MergesAxes();
  });
}

// Returns whether these axes of the consumer give each thread many blocks of rows.
bool HasManyBlocks(const Following& axes, const GroupTraits& consumer, int threads) {
  double rows = 1;
  for (const auto& [axis, same] : axes) {
    if (axis != consumer.rank() - 1) rows *= static_cast<double>(consumer.Extent(axis));
  }
  return rows >= static_cast<double>(kManyRowsPerThread * threads);
}

void CutBlocks(TileFusion& fusion, const Following& shared, const GroupTraits& consumer, Cut cut,
               int threads) {
  int64_t rows = 1;
  for (const auto& [axis, same] : shared) {
    // The last axis is best left whole for vectors.
    if (cut != Cut::kLastAxis && rows > 1 && axis == consumer.rank() - 1) break;
    fusion.outer_axes.push_back(axis);
    rows *= consumer.Extent(axis);
    if (cut == Cut::kCoarse && rows >= kBlocksPerThread * threads) break;
  }
  fusion.block_axis = fusion.outer_axes.back();
  fusion.outer_axes.pop_back();
}

// Grows the tile fusion of one consumer for FindStepFusions.
class StepFuser {
 public:
  StepFuser(std::span<const GroupTraits> groups, std::span<const std::vector<Reading>> readings,
            const std::vector<bool>& free, int consumer)
      : groups_(groups), readings_(readings), free_(free), fusion_{consumer} {
    for (int axis = 0; axis < groups[consumer].rank(); ++axis) {
      if (groups[consumer].Extent(axis) > 1) shared_[axis] = axis;
    }
    fusion_.following[consumer] = shared_;
  }

  std::optional<TileFusion> Grow() && {
    for (int last = fusion_.consumer - 1; last >= 0;) {
      const std::optional<Recurrence>& recurrence = groups_[last].group.recurrence;
      int first = last;
      while (recurrence && first > 0 && recurrence->Contains(groups_[first - 1].group.leader()))
        --first;
      const GroupTraits& group = groups_[last];
      if (recurrence ? OnlyLastStepIsRead(group.workload, *recurrence)
                     : !group.group.term && ReadsLastStep(group.workload, group.group.leader())) {
        TryToTake(first, last);
      }
      last = first - 1;
    }
    if (!fusion_.has_recurrences) return std::nullopt;
    // The rows are the chains that share the most of what the steps read.
    fusion_.block_axis = std::ranges::max_element(shared_, {}, [&](const auto& entry) {
                           return std::pair(SharedBytes(entry.first), entry.first);
                         })->first;
    for (const auto& [axis, same] : shared_) {
      if (axis != fusion_.block_axis) fusion_.outer_axes.push_back(axis);
    }
    return std::move(fusion_);
  }

 private:
  // Returns the axis of group `id` that is one chain with `axis` of group `other`, or -1.
  int SameChain(int axis, int other, int id) const {
    const std::optional<Recurrence>& recurrence = groups_[id].group.recurrence;
    if (!recurrence) return axis;
    for (const ChainAxis& chain : ChainAxesOf(groups_[id].workload, *recurrence)) {
      if (chain[groups_[other].group.leader() - recurrence->first] != axis) continue;
      return chain[groups_[id].group.leader() - recurrence->first];
    }
    return -1;
  }

  // Takes these groups, which are a recurrence or a single one, if all their readers are taken.
  void TryToTake(int first, int last) {
    std::optional<Following> agreed;
    for (int id = first; id <= last; ++id) {
      const GroupTraits& group = groups_[id];
      if (!free_[id] || MustBeAtRoot(group) || group.IsIrregular() || !group.group.chains.empty() ||
          group.constant != groups_[fusion_.consumer].constant) {
        return;
      }
      for (const Reading& reading : readings_[id]) {
        if (reading.reader <= last) continue;
        const auto reader = fusion_.following.find(reading.reader);
        if (reader == fusion_.following.end()) return;
        Following following = Through(reading, reader->second, groups_[reading.reader], group);
        for (auto& [axis, own] : following) own = SameChain(own, id, first);
        if (!agreed) agreed = following;
        std::erase_if(*agreed, [&](const auto& entry) {
          return entry.second < 0 || !shared_.contains(entry.first) ||
                 std::ranges::count(following, entry) == 0;
        });
      }
    }
    if (!agreed || agreed->empty()) return;
    std::erase_if(shared_, [&](const auto& entry) { return !agreed->contains(entry.first); });
    for (int id = first; id <= last; ++id) {
      for (const auto& [axis, own] : *agreed)
        fusion_.following[id][axis] = SameChain(own, first, id);
      fusion_.producers.push_back(id);
    }
    fusion_.has_recurrences |= groups_[first].group.recurrence.has_value();
  }

  // Returns the size of the producers' operands that stay the same along an axis of the consumer.
  int64_t SharedBytes(int axis) const {
    int64_t bytes = 0;
    for (const int id : fusion_.producers) {
      for (const Operand& operand : groups_[id].operands) {
        if (!operand.Varies(fusion_.following.at(id).at(axis))) bytes += operand.bytes;
      }
    }
    return bytes;
  }

  std::span<const GroupTraits> groups_;
  std::span<const std::vector<Reading>> readings_;
  const std::vector<bool>& free_;
  TileFusion fusion_;
  Following shared_;
};

}  // namespace

std::vector<TileFusion> FindStepFusions(std::span<const GroupTraits> groups,
                                        std::vector<bool>& free) {
  const auto recurs = [](const GroupTraits& group) { return group.group.recurrence.has_value(); };
  if (std::ranges::none_of(groups, recurs)) return {};
  const std::vector<std::vector<Reading>> readings = ReadingsOf(groups);
  std::vector<TileFusion> fusions;
  for (int consumer = static_cast<int>(groups.size()); consumer-- > 0;) {
    if (!free[consumer] || groups[consumer].group.term || recurs(groups[consumer])) continue;
    std::optional<TileFusion> fusion = StepFuser(groups, readings, free, consumer).Grow();
    if (!fusion) continue;
    for (const auto& [id, following] : fusion->following) free[id] = false;
    fusions.push_back(*std::move(fusion));
  }
  return fusions;
}

std::vector<TileFusion> FindTileFusions(std::span<const GroupTraits> groups,
                                        const std::vector<bool>& free, Cut cut, int threads) {
  const std::vector<std::vector<Reading>> readings = ReadingsOf(groups);
  std::vector<bool> available = free;
  const std::vector<bool> fed_back =
      groups.empty() ? std::vector<bool>() : FedBackTensors(groups[0].workload);
  const auto is_fed_back = [&](const Member& member) { return fed_back[member.tensor]; };
  for (size_t id = 0; id < groups.size(); ++id) {
    if (groups[id].IsIrregular()) available[id] = false;
  }
  std::vector<TileFusion> fusions;
  for (int consumer = static_cast<int>(groups.size()); consumer-- > 0;) {
    if (!available[consumer]) continue;
    Following shared;
    for (int axis = 0; axis < groups[consumer].rank(); ++axis) {
      if (groups[consumer].Extent(axis) > 1) shared[axis] = axis;
    }
    TileFusion fusion{consumer};
    std::map<int, Following> members = {{consumer, shared}};
    for (int producer = consumer; producer-- > 0 && fusion.producers.size() < kMaxProducers;) {
      if (!available[producer] || readings[producer].empty() || MustBeAtRoot(groups[producer]))
        continue;
      if (groups[producer].constant != groups[consumer].constant ||
          !ShareSteps(groups[producer].group, groups[consumer].group) ||
          std::ranges::any_of(groups[producer].group.members, is_fed_back)) {
        continue;
      }
      std::optional<Following> agreed;
      for (const Reading& reading : readings[producer]) {
        const auto reader = members.find(reading.reader);
        const Following following =
            reader == members.end()
                ? Following()
                : Through(reading, reader->second, groups[reading.reader], groups[producer]);
        if (!agreed) agreed = following;
        std::erase_if(*agreed, [&](const auto& entry) {
          return !shared.contains(entry.first) || std::ranges::count(following, entry) == 0;
        });
      }
      if (agreed->empty()) continue;
      // Scaled keys have no axis of queries. In the fusion, they would have it store the scores of
      // whole heads, so such a cheap stage stays out.
      if (!groups[producer].group.term && !fusion.producers.empty() &&
          HasManyBlocks(shared, groups[consumer], threads) &&
          !HasManyBlocks(*agreed, groups[consumer], threads)) {
        continue;
      }
      std::erase_if(shared, [&](const auto& entry) { return !agreed->contains(entry.first); });
      members[producer] = *agreed;
      fusion.producers.push_back(producer);
      available[producer] = false;
    }
    if (fusion.producers.empty()) continue;
    CutBlocks(fusion, shared, groups[consumer], cut, threads);
    fusion.following = std::move(members);
    fusions.push_back(std::move(fusion));
  }
  return fusions;
}

}  // namespace hone::space
