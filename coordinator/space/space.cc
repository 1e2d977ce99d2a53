#include "coordinator/space/space.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/base/arithmetic.h"
#include "common/base/check.h"
#include "common/workload/dependence.h"
#include "coordinator/space/cluster.h"
#include "coordinator/space/fusion.h"
#include "coordinator/space/gpu_sketch.h"
#include "coordinator/space/sketch.h"

namespace hone {
namespace space {
namespace {

// Rows shorter than this many register tiles lose enough to their tails to try fusing them.
constexpr int64_t kShortRow = 32;
// A record must stay within what a schedule's text may be, also in the user's longer names.
constexpr size_t kMaxTextBytes = 700 << 10;

// The ways to vectorise a group, the likeliest first.
std::vector<Approach> Approaches(const Sketch& sketch, const Target& target) {
  if (target.device == Device::kCuda) return GpuApproaches(sketch, target);
  const Anatomy& anatomy = sketch.anatomy();
  if (sketch.reduced().empty()) return {SketchElementwise};
  const auto all_operands = [&](auto holds) {
    return std::ranges::all_of(anatomy.operands, holds);
  };
  const auto streams = [&](int axis) {
    return all_operands([&](const Operand& o) { return o.strides[axis] == 1 || !o.Varies(axis); });
  };
  const std::vector<int>& reduced = sketch.reduced();
  const auto contiguous = std::find_if(reduced.rbegin(), reduced.rend(), streams);
  const int along = contiguous == reduced.rend() ? reduced.back() : *contiguous;
  const Approach dot = [along](Sketch& s) { SketchDot(s, along); };
  if (sketch.spatial().empty()) return {dot};

  // Beside the last axis, the columns may be those of a constant, which can be packed to suit.
  const int last = sketch.spatial().back();
  const bool narrow = sketch.Extent(last) < sketch.lanes();
  std::vector<int> columns = {last};
  for (const Operand& operand : anatomy.operands) {
    if (operand.Varies(last) || !(operand.constant || narrow) || columns.size() > 1) continue;
    for (const int axis : sketch.spatial()) {
      if (operand.Varies(axis) && sketch.Extent(axis) >= sketch.lanes() / 2) columns = {last, axis};
    }
  }
  if (narrow || anatomy.Guarded(last)) std::ranges::reverse(columns);

  std::vector<Approach> approaches;
  const Instruction* instruction = BestInstruction(anatomy, target);
  for (const int column : columns) {
    approaches.emplace_back([=](Sketch& s) { SketchTiled(s, {column, false, instruction}); });
    std::vector<int> rows = sketch.spatial();
    std::erase(rows, column);
    if (rows.size() > 1 && sketch.Extent(rows.back()) < kShortRow && !sketch.setting().clustered) {
      approaches.emplace_back([=](Sketch& s) { SketchTiled(s, {column, true, instruction}); });
    }
  }
  if (contiguous == reduced.rend()) return approaches;
  // Packing pays for an operand that is constant or used again.
  const bool packs_pay = all_operands([&](const Operand& o) {
    return o.constant || !std::ranges::all_of(sketch.spatial(), [&](int a) { return o.Varies(a); });
  });
  const bool tiled_first = !narrow && (streams(last) || packs_pay);
  approaches.insert(tiled_first ? approaches.end() : approaches.begin(), dot);
  return approaches;
}

// Writes the templates for one way of inlining.
class Generator {
 public:
  Generator(const Workload& workload, const Target& target, const Schedule& given,
            const Schedule& fusion, std::span<const Group> groups)
      : workload_(workload),
        target_(target),
        given_(given),
        fusion_(fusion),
        ranks_(groups.size()) {
    const std::vector<bool> inlined = InlinedStages(workload, fusion);
    const std::vector<bool> constant = ConstantTensors(workload);
    for (const Group& group : groups) {
      groups_.push_back(Anatomy::Of(workload, group, inlined, constant));
      free_.push_back(!given.stages.contains(group.leader()));
    }
    std::vector<int> order(groups.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int id) {
      return free_[id] && !groups_[id].constant ? groups_[id].work : 0;
    });
    for (int rank = 0; rank < std::ssize(order); ++rank) ranks_[order[rank]] = rank;
  }

  void AddTexts(std::vector<std::string>& texts) const {
    for (const std::vector<Cluster>& clusters : Clusterings()) {
      for (size_t approach = 0, count = 1; approach < count; ++approach) {
        texts.push_back(Text(clusters, approach, count));
      }
    }
    // A plain nest is no use on a GPU, so one template there must hold whatever the others ask for.
    if (size_t count = 0; target_.device == Device::kCuda) texts.push_back(Text({}, kLast, count));
  }

 private:
  static constexpr size_t kLast = -1;

  std::vector<std::vector<Cluster>> Clusterings() const {
    if (target_.device == Device::kCpu) {
      return {FindClusters(groups_, free_, Cut::kCoarse, target_.threads),
              FindClusters(groups_, free_, Cut::kFine, target_.threads),
              {}};
    }
    // A product in a cluster has blocks only along its rows, which may be too few.
    std::vector<bool> streaming = free_;
    for (size_t id = 0; id < groups_.size(); ++id)
      streaming[id] = free_[id] && !IsProduct(groups_[id]);
    return {GpuClusters(free_), GpuClusters(streaming), {}};
  }

  // A GPU fuses stages that reduce nothing by inlining them.
  std::vector<Cluster> GpuClusters(const std::vector<bool>& free) const {
    std::vector<Cluster> clusters = FindClusters(groups_, free, Cut::kLastAxis, target_.threads);
    std::erase_if(clusters, [&](const Cluster& cluster) {
      return std::ranges::none_of(cluster.guests,
                                  [&](int id) { return groups_[id].group.term != nullptr; });
    });
    return clusters;
  }

  const std::string& Name(int group) const { return groups_[group].leader.name; }

  // The heaviest group takes its approach number `approach`, of `count`; the others their first.
  // With kLast, each takes its last.
  std::string Text(std::span<const Cluster> clusters, size_t approach, size_t& count) const {
    TemplateWriter writer;
    for (TensorId id = 0; id < std::ssize(workload_.tensors); ++id) {
      if (!workload_.tensors[id].stage || given_.stages.contains(id)) continue;
      const auto fused = fusion_.stages.find(id);
      if (fused == fusion_.stages.end()) continue;
      const Step& step = fused->second[0];
      writer.Step(workload_.tensors[id].name,
                  step.verb == Verb::kInline ? "inline"
                                             : "epilogue of " + workload_.tensors[step.stage].name);
    }
    std::vector<Setting> settings(groups_.size());
    for (const Cluster& cluster : clusters) Arrange(cluster, writer, settings);
    for (int id = 0; id < std::ssize(groups_); ++id) {
      if (!free_[id]) continue;
      Sketch sketch(groups_[id], settings[id], target_, {writer, ranks_[id]});
      const std::vector<Approach> approaches = Approaches(sketch, target_);
      if (ranks_[id] == 0) count = approaches.size();
      approaches[approach == kLast ? approaches.size() - 1
                 : ranks_[id] == 0 ? approach
                                   : 0](sketch);
    }
    return writer.Text();
  }

  void Arrange(const Cluster& cluster, TemplateWriter& writer,
               std::vector<Setting>& settings) const {
    const Anatomy& host = groups_[cluster.host];
    double work = host.work;
    int rank = ranks_[cluster.host];
    for (const int guest : cluster.guests) {
      work += groups_[guest].work;
      rank = std::min(rank, ranks_[guest]);
    }
    const Knobs knob{writer, rank};
    if (target_.device == Device::kCuda) return ArrangeOnGpu(cluster, groups_, knob, settings);
    const int64_t extent = host.Extent(cluster.block_axis);
    std::vector<int64_t> sizes = Ladder(extent);
    for (const int64_t parts : {1, 2, 4}) sizes.push_back(CeilDiv(extent, parts * target_.threads));
    const bool along_vectors = cluster.block_axis == host.rank() - 1;
    Setting& setting = settings[cluster.host];
    setting = {
        .clustered = true,
        .outer_axes = cluster.outer_axes,
        .block_axis = cluster.block_axis,
        .block = knob("ROWS", std::min<int64_t>(along_vectors ? 64 : 12, extent / target_.threads),
                      sizes)};
    const Loops loops = ClusterLoops(host, setting);
    const auto site = [&](const std::string& loop) {
      return absl::StrCat("at ", Name(cluster.host), ".", loop);
    };
    if (loops.size() > 1) setting.shared_site = site(loops.end()[-2]);
    if (target_.threads > 1) {
      WriteParallel(knob, Name(cluster.host), loops,
                    Equals(knob("PAR", WorthThreads(work, target_.threads), {0, 1}), 1));
    }
    for (const int guest : cluster.guests) {
      settings[guest] = {.clustered = true, .shared_site = setting.shared_site};
      writer.Step(Name(guest), site(loops.back()));
    }
  }

  const Workload& workload_;
  const Target& target_;
  const Schedule& given_;
  const Schedule& fusion_;
  std::vector<Anatomy> groups_;
  std::vector<bool> free_;
  std::vector<int> ranks_;  // By weight, from 0.
};

// The user's stages, as they are at the template's initial values.
Schedule GivenStages(const Workload& workload, const Template* given) {
  if (!given) return {};
  Schedule schedule = given->Instantiate(given->InitialValues()).value_or(Schedule());
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    if (given->Mentions(id)) schedule.stages.try_emplace(id);
  }
  return schedule;
}

}  // namespace
}  // namespace space

std::vector<Template> GenerateSpace(const Workload& workload, const Target& target,
                                    const Template* given) {
  // A template holds positions, so it can be written in names that clash with nothing.
  Workload canonical = WithCanonicalNames(workload);
  canonical.params.clear();
  const auto parse = [&](const std::string& text) {
    absl::StatusOr<Template> parsed = Template::Parse(text, canonical, target);
    if (!parsed.ok()) CheckFailed(__FILE__, __LINE__, parsed.status().ToString());
    return *std::move(parsed);
  };
  const Schedule fixed = space::GivenStages(canonical, given);
  std::vector<std::string> texts;
  for (const Schedule& fusion : space::Fusions(canonical, fixed, target.device)) {
    const absl::StatusOr<std::vector<Group>> groups = FormGroups(canonical, fusion);
    if (groups.ok()) space::Generator(canonical, target, fixed, fusion, *groups).AddTexts(texts);
  }
  texts.emplace_back();

  std::string plain_text;
  for (const Tensor& tensor : canonical.tensors) {
    if (tensor.stage) absl::StrAppend(&plain_text, tensor.name, ": root\n");
  }
  const Template plain = parse(plain_text);
  std::vector<Template> templates;
  std::set<std::string> seen;
  for (const std::string& text : texts) {
    if (text.size() > space::kMaxTextBytes || !seen.insert(text).second) continue;
    templates.push_back((given ? given->CompletedBy(parse(text)) : parse(text)).CompletedBy(plain));
  }
  return templates;
}

}  // namespace hone
