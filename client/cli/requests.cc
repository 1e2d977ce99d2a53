#include "client/cli/requests.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "client/cli/npy.h"
#include "client/cli/text.h"
#include "common/base/status.h"
#include "common/files/files.h"
#include "common/rpc/messages.h"
#include "common/workload/builtins.h"
#include "common/workload/size_text.h"
#include "common/workload/sizes.h"
#include "common/workload/user_kernel.h"

namespace hone {
namespace {

constexpr size_t kMaxSourceBytes = 1 << 20;

// A built-in name comes before a file, which may well be a program built from that workload.
absl::StatusOr<std::string> WorkloadSource(const std::string& name) {
  const absl::StatusOr<BuiltinWorkload> builtin = FindBuiltinWorkload(name);
  if (builtin.ok()) return std::string(builtin->source);

  const std::filesystem::path path = name;
  std::error_code ignored;
  if (name != "-" && !path.has_parent_path() && !std::filesystem::exists(path, ignored)) {
    if (absl::StrContains(name, "->") || absl::StrContains(name, ',')) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the einsum '%s' needs a --shape for each operand", name));
    }
    if (!path.has_extension()) return builtin.status();
    if (FindBuiltinWorkload(path.stem().string()).ok()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("there is no file '%s'; the built-in workload is called '%s'", name,
                          path.stem().string()));
    }
  }
  return ReadText(name, kMaxSourceBytes);
}

// `--at` makes a value the one typical value of its size.
Assignments ParamsOf(const Options& options) {
  Assignments params = options.params;
  for (const auto& [name, value] : options.at) {
    std::string& text = params[name];
    text = absl::StrCat(IsSizeText(text) ? text.substr(0, text.find('@')) : "", "@", value);
  }
  return params;
}

absl::StatusOr<LoadedWorkload> LoadModel(const Options& options, Unsupported unsupported) {
  // Typical values without a range can only be for a size that data decides.
  Assignments dimensions;
  Assignments typical;
  for (const auto& [name, text] : ParamsOf(options)) {
    (text.starts_with('@') ? typical : dimensions)[name] = text;
  }
  HONE_ASSIGN_OR_RETURN(ImportedModel model,
                        ImportOnnx(options.workload, dimensions, {options.states, options.last}));
  if (!model.unsupported.empty() && unsupported != Unsupported::kAllow) {
    const std::string list = DescribeUnsupported(model.unsupported);
    if (unsupported == Unsupported::kRefuse || model.workload.tensors.empty()) {
      return absl::InvalidArgumentError(list);
    }
    Warn(list + "\nGoing on with the rest, as far as its shapes are known; it cannot be built.");
  }
  v1::WorkloadSpec spec;
  std::string name = options.workload;
  for (const auto& [dimension, value] : options.params) {
    if (!typical.contains(dimension)) absl::StrAppend(&name, " ", dimension, "=", value);
  }
  for (const auto& [dimension, text] : typical) {
    const auto found = std::ranges::find(model.size_names, dimension);
    std::optional<Size> size;
    if (found != model.size_names.end())
      size = model.workload.sizes[found - model.size_names.begin()];
    HONE_RETURN_IF_ERROR(ParseSizeText(dimension, text, size).status());
    (*spec.mutable_params())[size->name] = text;
  }
  spec.set_name(ValidUtf8(name));
  spec.set_source(model.source);
  auto& layers = *spec.mutable_model()->mutable_layers();
  for (const ModelLayer& layer : model.layers) {
    v1::Model::Layer& entry = *layers.Add();
    entry.set_name(layer.name);
    for (const TensorId stage : layer.stages) entry.add_stages(model.workload.tensors[stage].name);
  }
  for (const IndexCheck& check : model.index_checks) {
    v1::Model::IndexCheck& entry = *spec.mutable_model()->add_index_checks();
    entry.set_stage(model.workload.tensors[check.stage].name);
    entry.set_node(check.node);
    entry.set_need(check.need);
    if (check.extent.HasSizes()) {
      entry.set_sized_lowest(LengthText(check.lowest, model.workload.sizes));
      entry.set_sized_extent(LengthText(check.extent, model.workload.sizes));
    } else {
      entry.set_lowest(check.lowest.constant());
      entry.set_extent(check.extent.constant());
    }
  }
  for (const SizeCheck& check : model.size_checks) {
    v1::Model::SizeCheck& entry = *spec.mutable_model()->add_size_checks();
    entry.set_left(LengthText(check.left, model.workload.sizes));
    entry.set_right(LengthText(check.right, model.workload.sizes));
    entry.set_node(check.node);
  }
  spec.mutable_model()->mutable_size_names()->Add(model.size_names.begin(), model.size_names.end());
  if (model.unsupported.empty()) {
    auto& names = *spec.mutable_model()->mutable_argument_names();
    const auto add = [&](const ModelArgument& argument) {
      if (argument.boolean) spec.mutable_model()->add_bool_arguments(names.size());
      *names.Add() = argument.name;
    };
    std::ranges::for_each(model.inputs, add);
    for (const ModelConstant& constant : model.constants) *names.Add() = constant.name;
    std::ranges::for_each(model.outputs, add);
  }
  return LoadedWorkload{std::move(spec), model.workload, std::move(model)};
}

// Reads "70x30", "(70, 30)", or "[]" for a scalar.
absl::StatusOr<v1::EinsumSpec::Shape> ReadShape(const std::string& text) {
  v1::EinsumSpec::Shape shape;
  for (const auto part : absl::StrSplit(text, absl::ByAnyChar("xX,()[] "), absl::SkipEmpty())) {
    int64_t extent = 0;
    if (!absl::SimpleAtoi(part, &extent)) {
      return absl::InvalidArgumentError("--shape '" + text + "': write a shape like 70x30");
    }
    shape.add_extents(extent);
  }
  return shape;
}

absl::StatusOr<v1::WorkloadSpec> EinsumOf(const Options& options) {
  v1::WorkloadSpec spec;
  v1::EinsumSpec& einsum = *spec.mutable_einsum();
  einsum.set_equation(ValidUtf8(options.workload));
  einsum.set_type(ValidUtf8(options.type));
  for (const std::string& shape : options.shapes) {
    HONE_ASSIGN_OR_RETURN(*einsum.add_shapes(), ReadShape(shape));
  }
  return WithSource(std::move(spec));
}

absl::StatusOr<v1::ScheduleChoice> ReadSchedule(const std::string& file) {
  v1::ScheduleChoice choice;
  if (file == kDefaultSchedule) {
    choice.set_default_schedule(true);
  } else {
    HONE_ASSIGN_OR_RETURN(*choice.mutable_text(), ReadText(file, kMaxSourceBytes));
    choice.set_file_name(ValidUtf8(file));
  }
  return choice;
}

// Returns the two sides of GLOB=VALUE, or nothing if `text` has another form.
std::optional<std::pair<std::string, std::string>> SplitAtGlob(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == 0 || equals >= text.size() - 1) return std::nullopt;
  return std::pair(ValidUtf8(text.substr(0, equals)), text.substr(equals + 1));
}

absl::Status ReadSchedules(const Options& options, bool is_model, Choices& choices) {
  for (const std::string& given : options.schedules) {
    std::error_code ignored;
    const auto parts = SplitAtGlob(given);
    if (is_model && parts && !std::filesystem::exists(given, ignored)) {
      v1::ModelOptions::Schedule& entry = *choices.layers.add_schedules();
      entry.set_glob(parts->first);
      HONE_ASSIGN_OR_RETURN(*entry.mutable_choice(), ReadSchedule(parts->second));
    } else if (choices.schedule.from_case() != v1::ScheduleChoice::FROM_NOT_SET) {
      return absl::InvalidArgumentError(
          "--schedule is given twice; only a model's layers take one each, as GLOB=FILE");
    } else {
      HONE_ASSIGN_OR_RETURN(choices.schedule, ReadSchedule(given));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LoadedWorkload> LoadWorkload(const Options& options, Unsupported unsupported) {
  v1::WorkloadSpec spec;
  const bool is_onnx = absl::EndsWithIgnoreCase(options.workload, ".onnx");
  if (!is_onnx && !(options.states.empty() && options.last.empty())) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--state and --last are for an ONNX model, and '%s' is none", options.workload));
  }
  if (!options.shapes.empty()) {
    HONE_ASSIGN_OR_RETURN(spec, EinsumOf(options));
  } else if (!options.type.empty()) {
    return absl::InvalidArgumentError("--type is for an einsum, and needs --shape");
  } else if (is_onnx) {
    return LoadModel(options, unsupported);
  } else {
    spec.set_name(ValidUtf8(options.workload));
    HONE_ASSIGN_OR_RETURN(*spec.mutable_source(), WorkloadSource(options.workload));
  }
  if (spec.source().empty()) {
    return absl::InvalidArgumentError(absl::StrFormat("'%s' is empty", options.workload));
  }
  for (const auto& [name, value] : ParamsOf(options)) (*spec.mutable_params())[name] = value;
  if (LanguageOfFile(options.workload)) {
    HONE_ASSIGN_OR_RETURN(
        const auto headers,
        ReadHeaders(spec.source(), std::filesystem::path(options.workload).parent_path()));
    spec.mutable_user_kernel()->mutable_headers()->insert(headers.begin(), headers.end());
  }
  HONE_ASSIGN_OR_RETURN(Workload workload, ResolveWorkload(spec));
  if (options.formula) {
    const std::optional<v1::WorkloadSpec> formula = FormulaOf(spec, workload);
    if (!formula) {
      return absl::InvalidArgumentError(
          "--formula needs a .c, .cc or .cu file in which every output has one");
    }
    spec = *formula;
    HONE_ASSIGN_OR_RETURN(workload, ResolveWorkload(spec));
  }
  MakeModelIfNeeded(workload, spec);
  return LoadedWorkload{std::move(spec), std::move(workload)};
}

absl::StatusOr<InputMap> LoadInputs(const Options& options, const LoadedWorkload& loaded) {
  InputMap inputs;
  size_t bytes = 0;
  for (const auto& [name, path] : options.inputs) {
    if (loaded.spec.has_model())
      return absl::InvalidArgumentError("a model is tuned on drawn data, and takes no --input");
    HONE_ASSIGN_OR_RETURN(const Tensor tensor, TensorToGive(loaded.workload, name));
    if ((bytes += tensor.bytes()) > kMaxInputBytes) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--input takes up to %d MiB in all; give only the tensors whose values matter",
          kMaxInputBytes >> 20));
    }
    HONE_ASSIGN_OR_RETURN(const TensorData data, ReadNpy(path, tensor));
    v1::InputData& entry = inputs[name];
    entry.set_type(std::string(TypeName(tensor.type)));
    entry.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    entry.set_elements(data.elements(), tensor.bytes());
  }
  return inputs;
}

absl::StatusOr<Choices> LoadChoices(const Options& options, const LoadedWorkload& loaded) {
  if (!loaded.spec.has_model() && !(options.only.empty() && options.placements.empty())) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--only and --place choose among a model's layers, and '%s' is no model",
                        options.workload));
  }
  Choices choices;
  HONE_RETURN_IF_ERROR(ReadSchedules(options, loaded.spec.has_model(), choices));
  if (!options.record.empty()) choices.schedule.set_record_id(options.record);
  for (const auto& [name, value] : options.knobs) {
    if (!absl::SimpleAtoi(value, &(*choices.schedule.mutable_knobs())[name])) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--knob %s=%s: a knob's value is a whole number", name, value));
    }
  }
  for (const std::string& glob : options.only) choices.layers.add_only(ValidUtf8(glob));
  for (const std::string& given : options.placements) {
    const auto parts = SplitAtGlob(given);
    if (!parts)
      return absl::InvalidArgumentError("expected --place GLOB=TARGET, not '" + given + "'");
    v1::ModelOptions::Placement& entry = *choices.layers.add_placements();
    entry.set_glob(parts->first);
    entry.set_target(ValidUtf8(parts->second));
  }
  return choices;
}

v1::TargetOptions TargetOptionsOf(const Options& options) {
  v1::TargetOptions changes;
  changes.set_threads(options.threads);
  v1::CacheMode cache = v1::CACHE_MODE_UNSPECIFIED;
  if (v1::CacheMode_Parse("CACHE_MODE_" + absl::AsciiStrToUpper(options.cache), &cache)) {
    changes.set_cache(cache);
  }
  v1::Math math = v1::MATH_UNSPECIFIED;
  if (v1::Math_Parse("MATH_" + absl::AsciiStrToUpper(options.math), &math)) changes.set_math(math);
  return changes;
}

std::string LibraryName(const Options& options) {
  if (!options.name.empty()) return options.name;
  if (!options.shapes.empty()) return "einsum";
  std::string name = std::filesystem::path(options.workload).stem();
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return absl::ascii_isalpha(name[0]) ? name : "kernel" + name;
}

std::string CommandLine(const std::string& command, const Options& options,
                        const std::vector<std::string>& more) {
  std::vector<std::string> words = {"hone", command, options.workload};
  for (const auto& [name, value] : options.params) words.push_back(absl::StrCat(name, "=", value));
  const auto add = [&](const std::vector<std::string>& flags) {
    words.insert(words.end(), flags.begin(), flags.end());
  };
  for (const auto& [input, output] : options.states)
    add({"--state", absl::StrCat(input, "=", output)});
  if (!options.last.empty()) add({"--last", options.last});
  for (const std::string& shape : options.shapes) add({"--shape", shape});
  if (!options.type.empty()) add({"--type", options.type});
  if (options.formula) add({"--formula"});
  if (!options.targets.empty()) add({"--target", options.target()});
  if (options.threads > 0) add({"--threads", absl::StrCat(options.threads)});
  if (!options.cache.empty()) add({"--cache", options.cache});
  if (!options.math.empty()) add({"--math", options.math});
  for (const std::string& placement : options.placements) add({"--place", placement});
  for (const std::string& schedule : options.schedules) {
    if (SplitAtGlob(schedule)) add({"--schedule", schedule});
  }
  add(options.service_flags);
  add(more);
  return ShellText(words);
}

}  // namespace hone
