#include "coordinator/space/cluster.h"

#include <algorithm>
#include <map>

namespace hone::space {
namespace {

constexpr int64_t kBlocksPerThread = 8;
constexpr size_t kMaxGuests = 16;

struct Reading {
  int reader;
  const ValueNode* read;
  const Member* member;
};

// What still follows each of the host's axes in the group that is read.
Following Through(const Reading& reading, const Following& reader_axes, const Anatomy& reader,
                  const Anatomy& source) {
  Following following;
  for (int axis = 0; axis < source.rank(); ++axis) {
    const Index index = reading.member->axes[axis].Substitute(
        [&](Var operand) { return reading.read->operands[operand]->index; });
    for (const auto& [host_axis, own] : reader_axes) {
      const int64_t stride = index.Stride(own).value_or(0);
      const auto in_window = [&](Var var) { return var == own || var >= reader.rank(); };
      const bool window =
          !source.group.term && stride > 0 && std::ranges::all_of(index.Vars(), in_window);
      if (window || index == Index::Of(own)) following[host_axis] = axis;
    }
  }
  return following;
}

std::vector<std::vector<Reading>> ReadingsOf(std::span<const Anatomy> groups) {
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

bool StoresOutput(const Anatomy& group) {
  return std::ranges::any_of(group.group.members, [&](const Member& member) {
    return group.workload.tensors[member.tensor].role == Role::kOutput;
  });
}

void CutBlocks(Cluster& cluster, const Following& shared, const Anatomy& host, Cut cut,
               int threads) {
  int64_t rows = 1;
  for (const auto& [axis, same] : shared) {
    // The last axis is best left whole for vectors.
    if (cut != Cut::kLastAxis && rows > 1 && axis == host.rank() - 1) break;
    cluster.outer_axes.push_back(axis);
    rows *= host.Extent(axis);
    if (cut == Cut::kCoarse && rows >= kBlocksPerThread * threads) break;
  }
  cluster.block_axis = cluster.outer_axes.back();
  cluster.outer_axes.pop_back();
}

}  // namespace

std::vector<Cluster> FindClusters(std::span<const Anatomy> groups, const std::vector<bool>& free,
                                  Cut cut, int threads) {
  const std::vector<std::vector<Reading>> readings = ReadingsOf(groups);
  std::vector<bool> available = free;
  std::vector<Cluster> clusters;
  for (int host = static_cast<int>(groups.size()); host-- > 0;) {
    if (!available[host]) continue;
    Following shared;
    for (int axis = 0; axis < groups[host].rank(); ++axis) {
      if (groups[host].Extent(axis) > 1) shared[axis] = axis;
    }
    Cluster cluster{host};
    std::map<int, Following> members = {{host, shared}};
    for (int guest = host; guest-- > 0 && cluster.guests.size() < kMaxGuests;) {
      if (!available[guest] || readings[guest].empty() || StoresOutput(groups[guest])) continue;
      if (groups[guest].constant != groups[host].constant) continue;
      std::optional<Following> agreed;
      for (const Reading& reading : readings[guest]) {
        const auto reader = members.find(reading.reader);
        const Following following =
            reader == members.end()
                ? Following()
                : Through(reading, reader->second, groups[reading.reader], groups[guest]);
        if (!agreed) agreed = following;
        std::erase_if(*agreed, [&](const auto& entry) {
          return !shared.contains(entry.first) || std::ranges::count(following, entry) == 0;
        });
      }
      if (agreed->empty()) continue;
      std::erase_if(shared, [&](const auto& entry) { return !agreed->contains(entry.first); });
      members[guest] = *agreed;
      cluster.guests.push_back(guest);
      available[guest] = false;
    }
    if (cluster.guests.empty()) continue;
    CutBlocks(cluster, shared, groups[host], cut, threads);
    cluster.following = std::move(members);
    clusters.push_back(std::move(cluster));
  }
  return clusters;
}

}  // namespace hone::space
