// This pass decides which stages share a kernel. Each reduction starts a group, or joins one that
// works on the same rows. A stage that reduces nothing joins the latest group that it reads element
// by element. Failing that, it joins the group that reads it, if there is only one, or else starts
// its own. A recurrence starts a group with all its members, and a sort or a scatter starts one
// too. An append is alone in a group that is never called, which keeps its readers after its rows.

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>

#include "common/base/interruption.h"
#include "common/workload/sizes.h"
#include "common/workload/sparse.h"
#include "coordinator/model/passes.h"

namespace hone::model {
namespace {

// The search slows with the size of a task, and gains little from more fusion than this.
constexpr size_t kMostGroupStages = 48;
constexpr size_t kMostGroupReads = 128;
constexpr int kNoGroup = -1;

struct StageGroup {
  std::vector<TensorId> stages;
  int place;
  int phase;
  int rank;          // A group depends only on groups of a lower rank.
  size_t reads = 0;  // This counts the reads of all its stages.
  bool read_outside = false;
  bool recurs = false;  // It starts with a recurrence.

  double extent = 0;  // Its last loops go through this many elements.
  // This says that it starts with a product of activations, as attention does, whose result can be
  // used a block of rows at a time.
  bool makes_scores = false;
  std::optional<std::vector<int64_t>> rows;  // Its reductions along rows have this shape.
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
      if (!graph_[id].recurs()) {
        FollowSources(id);
      } else if (group_of_[id] == kNoGroup) {
        StartRecurrence(graph_.Members(id));
      }
    }
    for (const TensorId id : std::views::reverse(stages_)) {
      if (group_of_[id] == kNoGroup) FollowReaders(id);
    }
    return InCallOrder();
  }

 private:
  bool HasRoom(int group, TensorId id) const {
    return !graph_[id].appends && !graph_[groups_[group].stages[0]].appends &&
           groups_[group].stages.size() < kMostGroupStages &&
           groups_[group].reads + graph_[id].reads.size() <= kMostGroupReads &&
           groups_[group].place == graph_[id].place && groups_[group].phase == graph_[id].phase;
  }

  // Returns the rank of the last group that a tensor depends on.
  int Latest(TensorId id) const {
    return group_of_[id] == kNoGroup ? latest_[id] : groups_[group_of_[id]].rank;
  }

  bool ReadsWeights(TensorId id) const {
    const auto is_weight = [&](const Read& read) { return graph_[read.tensor()].constant; };
    return std::ranges::any_of(graph_[id].reads, is_weight);
  }

  // Returns whether `id` is read only by reductions along rows, as the squares in a variance are,
  // and reads only tensors that are stored anyway.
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

  // Returns whether a reduction only goes through an operand of a product with weights, as the sums
  // for a quantised product's zero points do.
  bool ServesProduct(TensorId id) const {
    const Node& node = graph_[id];
    if (!node.reduces() || node.reads.size() != 1 || node.role == Role::kOutput) return false;
    return std::ranges::any_of(graph_[*node.readers.begin()].reads, [&](const Read& read) {
      const TensorId product = read.tensor();
      const auto beside = [&](TensorId reader) { return graph_[product].readers.contains(reader); };
      return graph_[node.reads[0].tensor()].readers.contains(product) && graph_.Reuses(product) &&
             ReadsWeights(product) && std::ranges::all_of(node.readers, beside);
    });
  }

  bool Suits(int group, TensorId id) const {
    const StageGroup& state = groups_[group];
    const Node& node = graph_[id];
    if (state.recurs) return !node.reduces() && node.points() <= state.extent;
    if (node.sorts() || ScatterOf(node)) return false;
    bool reads_whole = false;
    for (const Read& read : node.reads) {
      if (group_of_[read.tensor()] != group) continue;
      // A causal mask or a window reads only some of the scores, and belongs with them all the
      // same.
      if ((read.guarded && !state.makes_scores) || !read.Position()) return false;
      reads_whole |= static_cast<double>(graph_[read.tensor()].elements()) == state.extent;
    }
    if (!node.reduces()) {
      if (state.rows) return node.points() <= state.extent;
      return reads_whole && node.points() == state.extent &&
             (state.makes_scores || !OnlyFeedsRows(id));
    }
    // A sum of a product's partial sums, as block-quantised weights need, finishes that product.
    if (state.stages.size() == 1 && !state.rows && !state.makes_scores && reads_whole &&
        node.points() == state.extent && graph_[state.stages[0]].readers.size() == 1 &&
        (graph_.Reuses(id) || ReadsWeights(id))) {
      return true;
    }
    if (graph_.Reuses(id)) {
      return state.makes_scores && reads_whole && graph_.MultipliesActivations(id);
    }
    return node.points() == state.extent &&
           (state.rows ? state.rows == node.shape : state.makes_scores);
  }

  // Returns whether `id` can join without making the group depend on itself. It may give the group
  // the highest rank to allow that.
  bool MakeWay(int group, TensorId id) {
    StageGroup& state = groups_[group];
    const bool in_order = std::ranges::all_of(graph_[id].reads, [&](const Read& read) {
      return group_of_[read.tensor()] == group || Latest(read.tensor()) < state.rank;
    });
    if (!in_order && !state.read_outside) state.rank = next_rank_++;
    return in_order || !state.read_outside;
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
    } else if (node.appends || (node.reduces() && !waits_for_readers)) {
      Start(id);
    }
    for (const int source : sources) groups_[source].read_outside |= source != group_of_[id];
    for (const Read& read : node.reads) latest_[id] = std::max(latest_[id], Latest(read.tensor()));
    if (!node.reduces() || waits_for_readers) return;

    StageGroup& state = groups_[group_of_[id]];
    const bool totals = host != sources.end() && !state.rows && !state.makes_scores;
    if (graph_.Reuses(id) || totals) {
      state.extent = static_cast<double>(node.elements());
      state.makes_scores = host == sources.end() && graph_.MultipliesActivations(id);
      state.rows.reset();
    } else {
      state.extent = node.points();
      state.rows = node.shape;
    }
  }

  void StartRecurrence(std::span<const TensorId> members) {
    Start(members[0]);
    const int group = group_of_[members[0]];
    for (const TensorId id : members.subspan(1)) Join(group, id);
    StageGroup& state = groups_[group];
    state.recurs = true;
    for (const TensorId id : members) {
      state.extent = std::max(state.extent, static_cast<double>(graph_[id].elements()));
      for (const Read& read : graph_[id].reads) {
        const int source = group_of_[read.tensor()];
        if (source != kNoGroup && source != group) groups_[source].read_outside = true;
      }
    }
  }

  void FollowReaders(TensorId id) {
    const Node& node = graph_[id];
    if (node.role == Role::kOutput) return Start(id);
    const int group = group_of_[*node.readers.begin()];
    const auto within = [&](TensorId reader) { return group_of_[reader] == group; };
    if (!std::ranges::all_of(node.readers, within) || !HasRoom(group, id)) return Start(id);
    // A task with a constant has no buckets, and attention needs another schedule for one query
    // than for many. So it does not take in the rotation of its queries.
    const TensorId first = groups_[group].stages[0];
    if (graph_.MultipliesActivations(first) && UsesSizes(*graph_[first].stage) &&
        node.readers.contains(first) && ReadsWeights(id)) {
      return Start(id);
    }
    Join(group, id);
  }

  void Start(TensorId id) {
    groups_.push_back({.place = graph_[id].place, .phase = graph_[id].phase, .rank = next_rank_++});
    Join(static_cast<int>(groups_.size()) - 1, id);
  }

  void Join(int group, TensorId id) {
    group_of_[id] = group;
    groups_[group].stages.push_back(id);
    groups_[group].reads += graph_[id].reads.size();
  }

  // Returns the groups as near to the model's own order as their reads allow, which keeps tensors'
  // lifetimes short.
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
    std::erase_if(calls, [&](const auto& stages) { return graph_[stages[0]].appends; });
    // A size that data decides is known once the phases before its users have run.
    std::ranges::stable_sort(calls, {},
                             [&](const auto& stages) { return graph_[stages[0]].phase; });
    return calls;
  }

  const Graph& graph_;
  std::vector<TensorId> stages_;
  std::vector<int> group_of_;
  std::vector<int> latest_;
  std::vector<StageGroup> groups_;
  int next_rank_ = 0;
};

}  // namespace

std::vector<std::vector<TensorId>> GroupStages(const Graph& graph) {
  return Grouper(graph).Group();
}

}  // namespace hone::model
