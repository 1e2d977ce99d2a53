#include "coordinator/request/task_graph.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/interruption.h"
#include "common/base/status.h"
#include "common/rpc/messages.h"
#include "common/workload/sizes.h"
#include "common/workload/source.h"
#include "coordinator/model/partition.h"
#include "coordinator/request/choice.h"

namespace hone {
namespace {

constexpr int kMaxGlobs = 256;
constexpr size_t kMaxGlobBytes = 1'024;
constexpr int kNoGlob = -1;

// Returns, for each layer, the last of `globs` that matches it.
absl::StatusOr<std::vector<int>> MatchLayers(const v1::Model& model,
                                             const std::vector<std::string>& globs) {
  const auto too_long = [](const std::string& glob) { return glob.size() > kMaxGlobBytes; };
  if (globs.size() > kMaxGlobs || std::ranges::any_of(globs, too_long)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the limit is ", kMaxGlobs, " globs of a kind, of ", kMaxGlobBytes, " bytes"));
  }
  std::vector<int> last(model.layers_size(), kNoGlob);
  for (int glob = 0; glob < std::ssize(globs); ++glob) {
    // Names have brackets, so those stand for themselves.
    const std::string pattern = absl::StrReplaceAll(globs[glob], {{"\\", "\\\\"}, {"[", "\\["}});
    for (int layer = 0; layer < model.layers_size(); ++layer) {
      if (fnmatch(pattern.c_str(), model.layers(layer).name().c_str(), 0) == 0) last[layer] = glob;
    }
    if (std::ranges::count(last, glob) > 0) continue;
    std::vector<std::string> names;
    for (const v1::Model::Layer& layer : model.layers()) names.push_back(layer.name());
    return absl::InvalidArgumentError(absl::StrCat("no layer matches '", globs[glob], "'",
                                                   SuggestName(globs[glob], names),
                                                   "\n`hone tasks --json` lists the layers."));
  }
  return last;
}

template <typename Entries>
std::vector<std::string> GlobsOf(const Entries& entries) {
  std::vector<std::string> globs;
  for (const auto& entry : entries) globs.push_back(entry.glob());
  return globs;
}

TaskGraph::Task NewTask(ResolvedWorkload resolved, const std::string& target,
                        const v1::ScheduleChoice& choice) {
  v1::Task task;
  task.set_workload_key(resolved.key);
  task.set_target(target);
  *task.mutable_workload() = resolved.spec;
  task.set_operations(resolved.source.operations);
  task.set_shapes(resolved.Shapes());
  if (choice.ByteSizeLong() > 0) *task.mutable_schedule() = choice;
  return {std::move(task), std::move(resolved)};
}

absl::Status AsOneTask(const std::string& target, const v1::ScheduleChoice& choice,
                       TaskGraph& graph) {
  HONE_ASSIGN_OR_RETURN(ResolvedWorkload resolved, ResolvedWorkload::Create(graph.spec));
  graph.title = resolved.Title();
  graph.key = resolved.key;
  v1::Program::Call& call = graph.calls.emplace_back();
  for (const Tensor& tensor : resolved.workload.tensors) {
    if (tensor.role != Role::kIntermediate) call.add_tensors(call.tensors_size());
  }
  while (call.sizes_size() < std::ssize(resolved.workload.sizes)) call.add_sizes(call.sizes_size());
  graph.tasks.push_back(NewTask(std::move(resolved), target, choice));
  return absl::OkStatus();
}

// Returns the target that `text` means, if its level of arithmetic may be one that rounds. Under
// any other level a model is cut alike for all targets, so a job may be admitted before its runner
// is.
absl::StatusOr<Target> TargetToCutFor(Store& store, const Machines& machines,
                                      const std::string& text, const v1::TargetOptions& options) {
  if (options.math() <= v1::MATH_FAST && !absl::StrContains(text, "math=")) return Target{};
  absl::StatusOr<Target> target = LookUpTarget(store, machines, "", text, options);
  if (!absl::IsNotFound(target.status())) return target;
  if (text == "cuda") return Target{};  // No GPU has a level that rounds.
  return absl::InvalidArgumentError(
      absl::StrCat("at this level of arithmetic a model's tasks depend on its target, and ",
                   target.status().message()));
}

class ModelCutter {
 public:
  ModelCutter(const std::string& target, const v1::ScheduleChoice& choice,
              const v1::ModelOptions& options, TaskGraph& graph)
      : model_(graph.spec.model()),
        choice_(choice),
        options_(options),
        graph_(graph),
        targets_{target.empty() ? "cpu" : target} {}

  absl::Status Cut(Store& store, const Machines& machines, const v1::TargetOptions& options) {
    HONE_ASSIGN_OR_RETURN(const Workload workload, ResolveWorkload(graph_.spec));
    graph_.key = WorkloadKey(workload);
    graph_.title = TitleOf(graph_.spec, graph_.key);
    HONE_ASSIGN_OR_RETURN(const std::vector<StageLabel> labels, Label(workload));
    HONE_ASSIGN_OR_RETURN(schedule_of_, MatchLayers(model_, GlobsOf(options_.schedules())));
    std::vector<Target> places(targets_.size());
    for (size_t place = 0; place < places.size(); ++place) {
      const std::string& text = targets_[place];
      HONE_ASSIGN_OR_RETURN(places[place], TargetToCutFor(store, machines, text,
                                                          OptionsFor(graph_.spec, text, options)));
    }
    const std::vector<ModelCall> calls = Partition(workload, labels, places);
    for (const ModelCall& call : calls) {
      HONE_RETURN_IF_ERROR(CheckInterruption());  // An interrupted partition is not to be used.
      HONE_RETURN_IF_ERROR(Add(call));
    }
    for (size_t task = 0; task < layers_.size(); ++task) {
      for (const int layer : layers_[task]) {
        graph_.tasks[task].task.add_names(model_.layers(layer).name());
      }
    }
    for (int glob = 0; glob < options_.schedules_size(); ++glob) {
      if (used_schedules_.contains(glob) || std::ranges::count(schedule_of_, glob) == 0) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "the schedule for '", options_.schedules(glob).glob(),
          "' would go unused: its layers compute nothing, or a later schedule has their tasks"));
    }
    return absl::OkStatus();
  }

  absl::Status KeepOnly() {
    if (options_.only().empty()) return absl::OkStatus();
    HONE_ASSIGN_OR_RETURN(const std::vector<int> matches,
                          MatchLayers(model_, {options_.only().begin(), options_.only().end()}));
    std::vector<TaskGraph::Task> all = std::exchange(graph_.tasks, {});
    for (size_t task = 0; task < all.size(); ++task) {
      if (std::ranges::any_of(layers_[task], [&](int at) { return matches[at] != kNoGlob; })) {
        graph_.tasks.push_back(std::move(all[task]));
      }
    }
    graph_.calls.clear();
    if (!graph_.tasks.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError("no output of the model needs the chosen layers");
  }

 private:
  absl::StatusOr<std::vector<StageLabel>> Label(const Workload& workload) {
    HONE_ASSIGN_OR_RETURN(const std::vector<int> placement_of,
                          MatchLayers(model_, GlobsOf(options_.placements())));
    absl::flat_hash_map<std::string, TensorId> ids;
    for (const Tensor& tensor : workload.tensors) ids.emplace(tensor.name, ids.size());
    std::vector<StageLabel> labels(workload.tensors.size());
    for (int layer = 0; layer < model_.layers_size(); ++layer) {
      const int placement = placement_of[layer];
      const int place = placement == kNoGlob ? 0 : PlaceOf(options_.placements(placement).target());
      for (const std::string& stage : model_.layers(layer).stages()) {
        const auto id = ids.find(stage);
        if (id == ids.end() || labels[id->second].layer >= 0) {
          return absl::InvalidArgumentError(
              absl::StrCat("layer '", model_.layers(layer).name(), "' lists '", stage,
                           "', which is no stage of the model or is in another layer"));
        }
        labels[id->second] = {.layer = layer, .place = place};
      }
    }
    for (const v1::Model::IndexCheck& check : model_.index_checks()) {
      const auto id = ids.find(check.stage());
      const Tensor* stage = id == ids.end() ? nullptr : &workload.tensors[id->second];
      if (stage == nullptr || stage->role != Role::kIntermediate || stage->type != Type::kI64 ||
          stage->rank() != 0) {
        return absl::InvalidArgumentError(absl::StrCat(
            "an index check names '", check.stage(), "', which is no intermediate of type i64[]"));
      }
      labels[id->second].kept = true;
    }
    const size_t arguments =
        workload.tensors.size() - workload.WithRole(Role::kIntermediate).size();
    if (!model_.argument_names().empty() &&
        model_.argument_names().size() != static_cast<int>(arguments)) {
      return absl::InvalidArgumentError(absl::StrCat("the model has ", arguments,
                                                     " inputs, constants and outputs, and names ",
                                                     model_.argument_names_size()));
    }
    return labels;
  }

  int PlaceOf(const std::string& target) {
    if (std::ranges::count(targets_, target) == 0) targets_.push_back(target);
    return static_cast<int>(std::ranges::find(targets_, target) - targets_.begin());
  }

  absl::Status Add(const ModelCall& call) {
    int schedule = kNoGlob;
    v1::Program::Call& entry = graph_.calls.emplace_back();
    for (const int layer : call.layers) {
      schedule = std::max(schedule, schedule_of_[layer]);
      entry.add_layers(model_.layers(layer).name());
    }
    used_schedules_.insert(schedule);
    const auto [known, added] = tasks_.try_emplace({call.source, call.place, schedule},
                                                   static_cast<int>(graph_.tasks.size()));
    if (added) {
      v1::WorkloadSpec spec;
      spec.set_name(entry.layers().empty() ? graph_.title : entry.layers(0));
      spec.set_source(call.source);
      HONE_ASSIGN_OR_RETURN(ResolvedWorkload resolved, ResolvedWorkload::Create(spec));
      graph_.tasks.push_back(
          NewTask(std::move(resolved), targets_[call.place],
                  schedule == kNoGlob ? choice_ : options_.schedules(schedule).choice()));
      layers_.emplace_back();
    }
    entry.set_task(known->second);
    entry.mutable_tensors()->Add(call.tensors.begin(), call.tensors.end());
    entry.mutable_sizes()->Add(call.sizes.begin(), call.sizes.end());
    layers_[entry.task()].insert(call.layers.begin(), call.layers.end());
    layers_[entry.task()].insert(call.views.begin(), call.views.end());
    return absl::OkStatus();
  }

  const v1::Model& model_;
  const v1::ScheduleChoice& choice_;
  const v1::ModelOptions& options_;
  TaskGraph& graph_;
  std::vector<std::string> targets_;  // By place.
  std::vector<int> schedule_of_;      // By layer.
  std::set<int> used_schedules_;
  std::map<std::tuple<std::string, int, int>, int> tasks_;  // By source, place and schedule.
  std::vector<std::set<int>> layers_;                       // By task.
};

void CountCalls(TaskGraph& graph) {
  for (const v1::Program::Call& call : graph.calls) {
    v1::Task& task = graph.tasks[call.task()].task;
    task.set_weight(task.weight() + 1);
    graph.operations += task.operations();
  }
  for (auto& [task, resolved] : graph.tasks) {
    if (graph.operations > 0) task.set_share(task.weight() * task.operations() / graph.operations);
  }
}

}  // namespace

absl::StatusOr<TaskGraph> TaskGraph::Create(Store& store, const Planner& planner,
                                            const Machines& machines, const Asked& asked) {
  TaskGraph graph;
  HONE_ASSIGN_OR_RETURN(graph.spec, WithSource(asked.spec));
  if (!graph.is_model() && !graph.spec.has_user_kernel()) {
    HONE_RETURN_IF_ERROR(planner.WithinLimit([&]() -> absl::Status {
      HONE_ASSIGN_OR_RETURN(const Workload workload, ResolveWorkload(graph.spec));
      MakeModelIfNeeded(workload, graph.spec);
      return absl::OkStatus();
    }));
  }
  if (!graph.is_model() && asked.model_options.ByteSizeLong() > 0) {
    return absl::InvalidArgumentError("this workload is not a model, and has no layers to choose");
  }
  ModelCutter cutter(asked.target, asked.choice, asked.model_options, graph);
  HONE_RETURN_IF_ERROR(planner.WithinLimit([&] {
    return graph.is_model()
               ? cutter.Cut(store, machines, asked.target_options)
               : AsOneTask(TargetOrDefault(asked.target, graph.spec), asked.choice, graph);
  }));
  CountCalls(graph);
  HONE_RETURN_IF_ERROR(cutter.KeepOnly());
  return graph;
}

absl::Status TaskGraph::CheckInputs(const InputMap& inputs) const {
  if (!is_model() || inputs.empty()) return hone::CheckInputs(tasks[0].resolved.workload, inputs);
  return absl::InvalidArgumentError("a model's tasks are tuned on drawn data, and take no inputs");
}

std::vector<absl::StatusOr<Target>> TaskGraph::LookUpTargets(
    Store& store, const Machines& machines, const v1::TargetOptions& options) const {
  std::map<std::string, absl::StatusOr<Target>> found;
  for (const auto& [task, resolved] : tasks) {
    const auto [entry, added] = found.try_emplace(task.target());
    if (!added && !absl::IsNotFound(entry->second.status())) continue;
    const absl::StatusOr<std::string> text =
        TargetOfChoice(store, resolved, task.schedule(), task.target());
    entry->second = text.ok() ? LookUpTarget(store, machines, resolved.key, *text,
                                             OptionsFor(spec, *text, options))
                              : text.status();
  }
  std::vector<absl::StatusOr<Target>> targets;
  for (const Task& entry : tasks) targets.push_back(found.at(entry.task.target()));
  return targets;
}

v1::TargetOptions OptionsFor(const v1::WorkloadSpec& workload, const std::string& target,
                             v1::TargetOptions options) {
  if (!workload.has_model()) return options;
  if (options.cache() == v1::CACHE_MODE_UNSPECIFIED && !absl::StrContains(target, ":cache=")) {
    options.set_cache(v1::CACHE_MODE_MODEL);
  }
  if (target.starts_with("cuda")) options.clear_threads();  // Threads are for CPU layers.
  return options;
}

absl::Status AboutTask(const v1::Task& task, const absl::Status& status) {
  if (status.ok() || task.names().empty()) return status;
  return {status.code(), absl::StrCat("layer '", task.workload().name(), "': ", status.message())};
}

}  // namespace hone
