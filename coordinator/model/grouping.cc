// Each reduction starts a group or extends a cluster of rows. A stage that reduces nothing joins
// the latest group that it reads element by element; else the one group that reads it; else it
// starts its own.

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>

#include "common/base/interruption.h"
#include "coordinator/model/passes.h"

namespace hone::model {
namespace {

// The search slows with the size of a task, and gains little from more fusion than this.
constexpr size_t kMostGroupStages = 48;
constexpr size_t kMostGroupReads = 128;
constexpr int kNoGroup = -1;

struct Cluster {
  std::vector<TensorId> stages;
  int place;
  int rank;          // It depends only on groups of a lower one.
  size_t reads = 0;  // The number of reads in all of its stages.
  bool read_outside = false;

  double extent = 0;  // The elements that its last loops go through.
  // It is a product of activations, whose result can go on a block of rows at a time.
  bool makes_scores = false;
  std::optional<std::vector<int64_t>> rows;  // The shape of its reductions along rows.
};

class Grouper {
 public:
  explicit Grouper(const Graph& graph)
      : graph_(graph),
        stages_(graph.Stages()),
        group_of_(graph.size(), kNoGroup),
        latest_(graph.size(), -1) {
    std::erase_if(stages_, [&](TensorId id) { return graph[id].constant; });
  }

  std::vector<std::vector<TensorId>> Group() {
    for (const TensorId id : stages_) {
      if (!CheckInterruption().ok()) return {};
      FollowSources(id);
    }
    for (const TensorId id : std::views::reverse(stages_)) {
      if (group_of_[id] == kNoGroup) FollowReaders(id);
    }
    return InCallOrder();
  }

 private:
  bool HasRoom(int group, TensorId id) const {
    return groups_[group].stages.size() < kMostGroupStages &&
           groups_[group].reads + graph_[id].reads.size() <= kMostGroupReads &&
           groups_[group].place == graph_[id].place;
  }

  // The rank of the last group that a tensor depends on.
  int Latest(TensorId id) const {
    return group_of_[id] == kNoGroup ? latest_[id] : groups_[group_of_[id]].rank;
  }

  // Whether `id` only feeds reductions of rows, as squares do, from something that is stored
  // anyway.
  bool OnlyFeedsRows(TensorId id) const {
    const Node& node = graph_[id];
    const auto folds = [&](TensorId reader) {
      return graph_[reader].reduces() && !graph_.Reuses(reader);
    };
    const auto stored = [&](const Read& read) {
      return std::ranges::any_of(graph_[read.tensor()].readers,
                                 [&](TensorId r) { return r != id; });
    };
    return node.role == Role::kIntermediate && std::ranges::all_of(node.readers, folds) &&
           std::ranges::all_of(node.reads, stored);
  }

  // Whether a reduction only goes through an operand of a product with weights, as the sums for a
  // quantised product's zero points do.
  bool ServesProduct(TensorId id) const {
    const Node& node = graph_[id];
    if (!node.reduces() || node.reads.size() != 1 || node.role == Role::kOutput) return false;
    const auto is_weight = [&](const Read& read) { return graph_[read.tensor()].constant; };
    return std::ranges::any_of(graph_[*node.readers.begin()].reads, [&](const Read& read) {
      const TensorId product = read.tensor();
      const auto beside = [&](TensorId reader) { return graph_[product].readers.contains(reader); };
      return graph_[node.reads[0].tensor()].readers.contains(product) && graph_.Reuses(product) &&
             std::ranges::any_of(graph_[product].reads, is_weight) &&
             std::ranges::all_of(node.readers, beside);
    });
  }

  bool Suits(int group, TensorId id) const {
    const Cluster& cluster = groups_[group];
    const Node& node = graph_[id];
    bool reads_whole = false;
    for (const Read& read : node.reads) {
      if (group_of_[read.tensor()] != group) continue;
      if (read.guarded || !read.Position()) return false;
      reads_whole |= static_cast<double>(graph_[read.tensor()].elements()) == cluster.extent;
    }
    if (!node.reduces()) {
      if (cluster.rows) return node.points() <= cluster.extent;
      return reads_whole && node.points() == cluster.extent &&
             (cluster.makes_scores || !OnlyFeedsRows(id));
    }
    if (graph_.Reuses(id)) {
      return cluster.makes_scores && reads_whole && graph_.MultipliesActivations(id);
    }
    return node.points() == cluster.extent &&
           (cluster.rows ? cluster.rows == node.shape : cluster.makes_scores);
  }

  // Whether `id` can join without making the group depend on itself. It may move the group last.
  bool MakeWay(int group, TensorId id) {
    Cluster& cluster = groups_[group];
    const bool in_order = std::ranges::all_of(graph_[id].reads, [&](const Read& read) {
      return group_of_[read.tensor()] == group || Latest(read.tensor()) < cluster.rank;
    });
    if (!in_order && !cluster.read_outside) cluster.rank = next_rank_++;
    return in_order || !cluster.read_outside;
  }

  void FollowSources(TensorId id) {
    const Node& node = graph_[id];
    std::vector<int> sources;
    for (const Read& read : node.reads) {
      if (group_of_[read.tensor()] != kNoGroup) sources.push_back(group_of_[read.tensor()]);
    }
    std::ranges::sort(sources, std::greater(), [&](int group) { return groups_[group].rank; });
    sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
    const bool waits_for_readers = ServesProduct(id);
    const auto host = std::ranges::find_if(sources, [&](int group) {
      return !waits_for_readers && HasRoom(group, id) && Suits(group, id) && MakeWay(group, id);
    });
    if (host != sources.end()) {
      Join(*host, id);
    } else if (node.reduces() && !waits_for_readers) {
      Start(id);
    }
    for (const int source : sources) groups_[source].read_outside |= source != group_of_[id];
    for (const Read& read : node.reads) latest_[id] = std::max(latest_[id], Latest(read.tensor()));
    if (!node.reduces() || waits_for_readers) return;

    Cluster& cluster = groups_[group_of_[id]];
    if (graph_.Reuses(id)) {
      cluster.extent = static_cast<double>(node.elements());
      cluster.makes_scores = host == sources.end() && graph_.MultipliesActivations(id);
      cluster.rows.reset();
    } else {
      cluster.extent = node.points();
      cluster.rows = node.shape;
    }
  }

  void FollowReaders(TensorId id) {
    const Node& node = graph_[id];
    if (node.role == Role::kOutput) return Start(id);
    const int group = group_of_[*node.readers.begin()];
    const auto within = [&](TensorId reader) { return group_of_[reader] == group; };
    if (!std::ranges::all_of(node.readers, within) || !HasRoom(group, id)) return Start(id);
    Join(group, id);
  }

  void Start(TensorId id) {
    groups_.push_back({.place = graph_[id].place, .rank = next_rank_++});
    Join(static_cast<int>(groups_.size()) - 1, id);
  }

  void Join(int group, TensorId id) {
    group_of_[id] = group;
    groups_[group].stages.push_back(id);
    groups_[group].reads += graph_[id].reads.size();
  }

  // As near to the model's own order as what they read allows, which keeps lifetimes short.
  std::vector<std::vector<TensorId>> InCallOrder() const {
    std::vector<std::set<int>> sources(groups_.size());
    for (const TensorId id : stages_) {
      for (const Read& read : graph_[id].reads) {
        const int source = group_of_[read.tensor()];
        if (source != kNoGroup) sources[group_of_[id]].insert(source);
      }
    }
    std::vector<std::vector<TensorId>> calls;
    std::vector<bool> seen(groups_.size());
    const auto call = [&](auto& self, int group) -> void {
      if (seen[group]) return;
      seen[group] = true;
      for (const int source : sources[group]) self(self, source);
      calls.push_back(groups_[group].stages);
    };
    for (const TensorId id : stages_) {
      if (groups_[group_of_[id]].stages.front() == id) call(call, group_of_[id]);
    }
    return calls;
  }

  const Graph& graph_;
  std::vector<TensorId> stages_;
  std::vector<int> group_of_;
  std::vector<int> latest_;
  std::vector<Cluster> groups_;
  int next_rank_ = 0;
};

}  // namespace

std::vector<std::vector<TensorId>> GroupStages(const Graph& graph) {
  return Grouper(graph).Group();
}

}  // namespace hone::model
