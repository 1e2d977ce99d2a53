#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <tuple>

#include "common/base/interruption.h"
#include "common/workload/sparse.h"
#include "coordinator/model/passes.h"

namespace hone::model {
namespace {

// Fewer channels than this fill no vector, so an input is not transposed for their sake.
constexpr int64_t kFewChannels = 8;

std::vector<int> SameOrder(const Node& node) {
  std::vector<int> order(node.axis_count());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// For an index that is one digit of a variable, returns how many steps of the variable it takes to
// change. That is 16 for `i // 16 % 4`.
int64_t Significance(const Index& index) {
  if (index.terms().size() != 1 || index.terms()[0].atom.divisor == 0) return 1;
  const Index::Atom& atom = index.terms()[0].atom;
  return Significance(*atom.left) * (atom.kind == Index::Atom::Kind::kDiv ? atom.divisor : 1);
}

// The layout of a recurrence, a sort or a scatter is a part of how it works, and so it stays.
bool KeepsLayout(const Node& node) { return node.recurs() || node.sorts() || ScatterOf(node); }

class LayoutChooser {
 public:
  explicit LayoutChooser(Graph& graph) : graph_(graph) {
    const std::vector<TensorId> stages = graph.Stages();
    for (const TensorId id : std::views::reverse(stages)) {
      if (!feeds_product_.contains(id) && (!ChannelAxis(id) || IsDepthwise(id))) continue;
      for (const Read& read : graph[id].reads) feeds_product_.insert(read.tensor());
    }
  }

  void Choose(TensorId id) {
    if (graph_[id].constant || KeepsLayout(graph_[id])) return;
    if (GatherByChannels(id)) return;
    const bool channels_last = ChannelAxis(id) && !StaysInPlanes(id);
    if (graph_[id].reduces()) {
      for (size_t i = 0; i < graph_[id].reads.size(); ++i) {
        if (channels_last) TransposeInput(id, Read(graph_[id].reads[i]));
        JoinDigits(id, Read(graph_[id].reads[i]));
      }
    } else {
      SplitToFollow(id);
    }
    if (graph_[id].role == Role::kOutput) return;
    if (graph_.MultipliesActivations(id)) return FollowContiguousOperand(id);
    if (const Read* lead = Lead(id)) {
      if (settled_.contains(lead->tensor())) settled_.insert(id);
      Follow(id, *lead);
    }
    if (const std::optional<Var> channel = ChannelAxis(id); channel && channels_last) {
      MakeLast(id, *channel);
      settled_.insert(id);
    }
  }

 private:
  bool IsWeight(const Read& read) const { return graph_[read.tensor()].constant; }

  // Returns whether `reader` may choose this tensor's layout. Its other readers are then later
  // elementwise stages, which follow any.
  bool Leads(TensorId reader, TensorId id) const {
    const Node& node = graph_[id];
    const auto follows = [&](TensorId other) {
      return other == reader || (other > reader && !graph_[other].reduces());
    };
    return node.role == Role::kIntermediate && !node.constant &&
           std::ranges::all_of(node.readers, follows) && node.place == graph_[reader].place &&
           !KeepsLayout(node);
  }

  // Returns whether only `reader` depends on this tensor's layout.
  bool IsPrivate(TensorId id, TensorId reader) const {
    return graph_[id].readers.size() == 1 && Leads(reader, id);
  }

  bool WeightsUse(const Node& node, Var axis) const {
    return std::ranges::any_of(node.reads,
                               [&](const Read& read) { return IsWeight(read) && read.Uses(axis); });
  }

  // Returns the axis of a product's result along which its weights vary, unless a window slides
  // along it.
  std::optional<Var> ChannelAxis(TensorId id) const {
    const Node& node = graph_[id];
    if (!node.reduces() || !graph_.Reuses(id) || KeepsLayout(node)) return std::nullopt;
    std::optional<Var> shared;
    for (Var axis = node.rank(); axis-- > 0;) {
      if (!WeightsUse(node, axis)) continue;
      bool used = false;
      bool slides = false;
      for (const Read& read : node.reads) {
        for (size_t i = 0; i < read.indices.size() && !IsWeight(read); ++i) {
          if (!UsesAxis(*read.expr->operands[i], axis)) continue;
          const std::optional<Index>& index = read.indices[i];
          used = true;
          slides |= !index || (index->Stride(axis) && index->Vars().size() > 1);
        }
      }
      if (!used) return axis;
      if (!slides && !shared) shared = axis;
    }
    return shared;
  }

  // Returns whether each channel of a product's result comes from that channel alone.
  bool IsDepthwise(TensorId id) const {
    const std::optional<Var> channel = ChannelAxis(id);
    return channel && std::ranges::all_of(graph_[id].reads, [&](const Read& read) {
             return IsWeight(read) || std::ranges::count(read.indices, Index::Of(*channel)) > 0;
           });
  }

  // Returns whether this is a depthwise convolution with no other kind of product before or after
  // it, as a filter of an image is. It runs along the image's rows faster than the model's input
  // and output could be transposed for it.
  bool StaysInPlanes(TensorId id) const {
    const Node& node = graph_[id];
    const auto settled = [&](const Read& read) { return settled_.contains(read.tensor()); };
    return IsDepthwise(id) && node.shape.back() >= kFewChannels && !feeds_product_.contains(id) &&
           std::ranges::none_of(node.reads, settled);
  }

  void MakeLast(TensorId id, Var axis) {
    std::vector<int> order = SameOrder(graph_[id]);
    std::rotate(order.begin() + axis, order.begin() + axis + 1, order.begin() + graph_[id].rank());
    graph_.Permute(id, order);
  }

  // Puts the channels of a product's operand last, if that is a stage such as a padding of the
  // model's input. That stage then does the transpose.
  void TransposeInput(TensorId id, const Read& read) {
    const Node& source = graph_[read.tensor()];
    if (!IsPrivate(read.tensor(), id) || source.reduces() || settled_.contains(read.tensor()))
      return;
    for (Var axis = source.rank(); axis-- > 0;) {
      const std::optional<Index>& index = read.indices[axis];
      const auto weighed = [&](Var var) { return WeightsUse(graph_[id], var); };
      if (!index || !std::ranges::all_of(index->Vars(), weighed)) continue;
      if (source.shape[axis] >= kFewChannels) MakeLast(read.tensor(), axis);
      return;
    }
  }

  // A reduction may gather pixels at positions that data gives, the same ones for each channel, as
  // interpolation does. With the channels last it loads whole vectors, where it would otherwise
  // load each lane by itself. Returns whether the stage is of that kind, and has been given that
  // layout.
  bool GatherByChannels(TensorId id) {
    if (!graph_[id].reduces()) return false;
    const std::vector<Read> reads = graph_[id].reads;
    const auto gather =
        std::ranges::find_if(reads, [](const Read& read) { return !read.Position(); });
    if (gather == reads.end()) return false;
    const int rank = graph_[gather->tensor()].rank();
    for (Var channel = graph_[id].rank(); channel-- > 0;) {
      const auto uses = [&](const Read& read) { return read.Uses(channel); };
      const auto steps = [&](const std::optional<Index>& at) {
        return at && at->Stride(channel) == 1;
      };
      const auto axis =
          static_cast<Var>(std::ranges::find_if(gather->indices, steps) - gather->indices.begin());
      if (axis == rank || std::ranges::count_if(reads, uses) > 1 ||
          graph_[id].shape[channel] < kFewChannels)
        continue;
      if (axis != rank - 1) {
        const auto pixels = static_cast<double>(graph_[gather->tensor()].elements());
        if (gather->indices.back() || graph_[id].points() < pixels) return false;
        MakeLast(graph_.CopyFor(id, gather->tensor()), axis);
      }
      const bool keeps_order = graph_[id].role == Role::kOutput && channel != graph_[id].rank() - 1;
      const TensorId sums = keeps_order ? graph_.Detach(id) : id;
      MakeLast(sums, channel);
      settled_.insert(sums);
      return true;
    }
    return false;
  }

  // Where a reduction reads several axes as one, as the product after attention reads the heads,
  // this has their producer store them side by side. It does so only if the producer's last axis
  // stays last.
  void JoinDigits(TensorId id, const Read& read) {
    const TensorId source = read.tensor();
    const std::optional<std::vector<Index>> position = read.Position();
    const Node& node = graph_[source];
    if (!position || !Leads(id, source) || rewrite::CountDivisions(*read.Offset(node.shape)) == 0 ||
        std::ranges::any_of(std::span(*position).first(position->size() - 1),
                            [](const Index& at) { return at.Vars().size() != 1; })) {
      return;
    }
    std::vector<int> order(position->size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end() - 1, [&](int left, int right) {
      const auto key = [&](const Index& at) { return std::pair(at.Vars()[0], -Significance(at)); };
      return key((*position)[left]) < key((*position)[right]);
    });
    Index offset;
    for (const int axis : order) offset = offset * node.shape[axis] + (*position)[axis];
    if (rewrite::CountDivisions(offset) > 0) return;
    if (graph_[source].reduces()) graph_.Detach(source);
    graph_.Permute(source, order);
  }

  // Returns the read whose tensor's layout a stage should follow, or null if it reads only
  // constants.
  const Read* Lead(TensorId id) const {
    const Node& node = graph_[id];
    const auto claim = [&](const Read& read) {
      const Node& source = graph_[read.tensor()];
      int axes = 0;
      for (Var axis = 0; axis < node.rank(); ++axis) axes += read.Uses(axis) ? 1 : 0;
      const std::optional<Index> offset = read.Offset(source.shape);
      return std::tuple(!source.constant, axes, settled_.contains(read.tensor()),
                        offset && rewrite::CountDivisions(*offset) == 0, source.elements());
    };
    const auto lead = std::ranges::max_element(node.reads, {}, claim);
    return lead == node.reads.end() || IsWeight(*lead) ? nullptr : &*lead;
  }

  // Splits the axes of a stage whose Lead divides them, so that the stage can have the same layout
  // as that tensor.
  void SplitToFollow(TensorId id) {
    while (const Read* lead = Lead(id)) {
      const Node& source = graph_[lead->tensor()];
      const std::optional<Index> offset = lead->Offset(source.shape);
      if (!offset || lead->guarded || source.elements() != graph_[id].elements()) return;
      const std::optional<rewrite::AxisSplit> split =
          rewrite::FindSplit(*offset, graph_[id].stage->axes);
      if (!split || !graph_.Split(id, *split)) return;
    }
  }

  // Sorts the axes that `lead` uses by how far they move in memory. The others keep their places.
  void Follow(TensorId id, const Read& lead) {
    const std::optional<Index> offset = lead.Offset(graph_[lead.tensor()].shape);
    const auto nearness = [&](Var axis) {
      size_t last = lead.indices.size() - 1;
      while (!UsesAxis(*lead.expr->operands[last], axis)) --last;
      const std::optional<Index>& index = lead.indices[last];
      std::optional<int64_t> stride = index ? index->Stride(axis) : std::nullopt;
      // An axis may be cut into digits that are one again in memory.
      if (!stride && offset) stride = offset->Stride(axis);
      return std::pair(last, -std::abs(stride.value_or(0)));
    };
    std::vector<int> places;
    for (Var axis = 0; axis < graph_[id].rank(); ++axis) {
      if (lead.Uses(axis)) places.push_back(axis);
    }
    std::vector<int> sorted = places;
    std::ranges::stable_sort(sorted, {}, nearness);
    std::vector<int> order = SameOrder(graph_[id]);
    for (size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
    graph_.Permute(id, order);
  }

  // Makes the last axis of a product one along which an operand is contiguous, which suits vectors
  // best.
  void FollowContiguousOperand(TensorId id) {
    const Node& node = graph_[id];
    for (Var axis = node.rank(); axis-- > 0;) {
      for (const Read& read : node.reads) {
        const std::optional<Index> offset = read.Offset(graph_[read.tensor()].shape);
        if (offset && offset->Stride(axis) == 1) return MakeLast(id, axis);
      }
    }
  }

  Graph& graph_;
  // The layout of these tensors comes from a product's, and not from an input's.
  std::set<TensorId> settled_;
  // A product with weights, other than a depthwise one, depends on each of these tensors.
  std::set<TensorId> feeds_product_;
};

}  // namespace

void ChooseLayouts(Graph& graph) {
  LayoutChooser chooser(graph);
  for (const TensorId id : graph.Stages()) {
    if (!CheckInterruption().ok()) return;
    chooser.Choose(id);
  }
}

}  // namespace hone::model
