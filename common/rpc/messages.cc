#include "common/rpc/messages.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "common/einsum/einsum.h"
#include "common/files/files.h"
#include "common/workload/builtins.h"
#include "common/workload/decided_sizes.h"
#include "common/workload/parse.h"
#include "common/workload/sizes.h"
#include "common/workload/source.h"
#include "common/workload/state.h"
#include "common/workload/user_kernel.h"

namespace hone {
namespace {

absl::StatusOr<v1::WorkloadSpec> WithEinsumSource(v1::WorkloadSpec spec) {
  if (!spec.source().empty()) {
    return absl::InvalidArgumentError("a workload is a source or an einsum, not both");
  }
  const v1::EinsumSpec& einsum = spec.einsum();
  const std::optional<Type> type = TypeNamed(einsum.type().empty() ? "f32" : einsum.type());
  if (!type) {
    const auto name = [](std::string* text, Type known) { *text += TypeName(known); };
    return absl::InvalidArgumentError(absl::StrCat("einsum: '", einsum.type(),
                                                   "' is not one of the types ",
                                                   absl::StrJoin(kTensorTypes, " ", name)));
  }
  std::vector<std::vector<int64_t>> shapes;
  std::string title = einsum.equation();
  for (const v1::EinsumSpec::Shape& shape : einsum.shapes()) {
    shapes.emplace_back(shape.extents().begin(), shape.extents().end());
    absl::StrAppend(&title, " [", absl::StrJoin(shapes.back(), ","), "]");
  }
  HONE_ASSIGN_OR_RETURN(*spec.mutable_source(), EinsumSource(einsum.equation(), shapes, *type));
  if (spec.name().empty()) spec.set_name(title);
  spec.clear_einsum();
  return spec;
}

absl::StatusOr<v1::WorkloadSpec> WithLanguage(v1::WorkloadSpec spec) {
  if (spec.has_model() || spec.has_einsum() || spec.source().empty()) {
    return absl::InvalidArgumentError(
        "a kernel of your own needs its source, and is no model or einsum");
  }
  v1::UserKernel& kernel = *spec.mutable_user_kernel();
  if (kernel.file_name().empty()) kernel.set_file_name(spec.name());
  kernel.set_file_name(std::filesystem::path(kernel.file_name()).filename());
  if (const auto language = LanguageOfFile(kernel.file_name());
      language && kernel.language() == 0) {
    kernel.set_language(static_cast<v1::UserKernel::Language>(*language));
  }
  if (kernel.file_name().empty()) kernel.set_file_name("<kernel>");
  if (kernel.language() != 0 && v1::UserKernel::Language_IsValid(kernel.language())) return spec;
  return absl::InvalidArgumentError(
      "a kernel of your own needs a language, or a name that ends in .c, .cc or .cu");
}

}  // namespace

bool IsUserKernel(const v1::WorkloadSpec& spec) {
  return spec.has_user_kernel() ||
         (LanguageOfFile(spec.name()) && absl::StrContains(spec.source(), "pragma") &&
          absl::StrContains(spec.source(), "hone"));
}

std::optional<v1::WorkloadSpec> FormulaOf(const v1::WorkloadSpec& spec, const Workload& workload) {
  if (!workload.user_kernel || workload.user_kernel->formula.empty()) return std::nullopt;
  v1::WorkloadSpec formula;
  formula.set_name(workload.user_kernel->files.name + " (formula)");
  formula.set_source(workload.user_kernel->formula);
  *formula.mutable_params() = spec.params();
  return formula;
}

std::string TargetOrDefault(const std::string& text, const v1::WorkloadSpec& spec) {
  if (!text.empty() || !IsUserKernel(spec)) return text;
  const absl::StatusOr<v1::WorkloadSpec> whole = WithLanguage(spec);
  return whole.ok() && whole->user_kernel().language() == v1::UserKernel::LANGUAGE_CUDA ? "cuda"
                                                                                        : "";
}

absl::StatusOr<Tensor> TensorToGive(const Workload& workload, const std::string& name) {
  std::vector<std::string> names;
  Workload fixed = AtPoint(workload, MainPoint(workload));
  for (Tensor& tensor : fixed.tensors) {
    if (!tensor.is_given()) continue;
    if (tensor.name == name) return std::move(tensor);
    names.push_back(tensor.name);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the workload has no input '", name, "' (it has ",
      names.empty() ? "none" : absl::StrJoin(names, ", "), ")", SuggestName(name, names)));
}

absl::Status CheckInputs(const Workload& workload, const InputMap& inputs) {
  size_t bytes = 0;
  for (const auto& [name, data] : inputs) {
    HONE_ASSIGN_OR_RETURN(const Tensor tensor, TensorToGive(workload, name));
    const std::string type(TypeName(tensor.type));
    if (data.type() != type || !std::ranges::equal(data.shape(), tensor.shape) ||
        std::ssize(data.elements()) != tensor.bytes()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the data for ", name, " must be ", type, "[", absl::StrJoin(tensor.shape, ", "),
          "], and is ", data.type(), "[", absl::StrJoin(data.shape(), ", "), "] in ",
          data.elements().size(), " bytes"));
    }
    bytes += data.elements().size();
  }
  if (bytes <= kMaxInputBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the inputs' data is over the limit of ", kMaxInputBytes >> 20, " MiB"));
}

std::string_view HoneVersion() { return HONE_VERSION; }

absl::StatusOr<v1::WorkloadSpec> WithSource(v1::WorkloadSpec spec) {
  if (IsUserKernel(spec)) return WithLanguage(std::move(spec));
  if (spec.has_einsum()) return WithEinsumSource(std::move(spec));
  if (!spec.source().empty()) return spec;
  if (spec.name().empty()) {
    return absl::InvalidArgumentError("no workload: give its source or a built-in name");
  }
  HONE_ASSIGN_OR_RETURN(const BuiltinWorkload builtin, FindBuiltinWorkload(spec.name()));
  spec.set_source(std::string(builtin.source));
  return spec;
}

absl::StatusOr<Workload> ResolveWorkload(const v1::WorkloadSpec& spec) {
  HONE_ASSIGN_OR_RETURN(const v1::WorkloadSpec whole, WithSource(spec));
  if (whole.has_model()) {
    return ParseModelWorkload(whole.source(), whole.name().empty() ? "<model>" : whole.name(),
                              {whole.params().begin(), whole.params().end()});
  }
  if (whole.has_user_kernel()) {
    const v1::UserKernel& kernel = whole.user_kernel();
    return ParseUserKernel({.language = static_cast<Language>(kernel.language()),
                            .name = kernel.file_name(),
                            .text = whole.source(),
                            .headers = {kernel.headers().begin(), kernel.headers().end()}},
                           {whole.params().begin(), whole.params().end()});
  }
  return ParseWorkload(whole.source(), {whole.params().begin(), whole.params().end()},
                       whole.name().empty() ? "<workload>" : whole.name());
}

void MakeModelIfNeeded(const Workload& workload, v1::WorkloadSpec& spec) {
  if (spec.has_model() || !(HasDecidedSizes(workload) || HasState(workload.sizes))) return;
  spec.mutable_model()->set_plain(true);
  for (const Tensor& tensor : workload.tensors) {
    if (!tensor.stage) continue;
    v1::Model::Layer& layer = *spec.mutable_model()->add_layers();
    layer.set_name(tensor.name);
    layer.add_stages(tensor.name);
  }
}

v1::Signature SignatureOf(const Workload& workload, bool device_pointers) {
  v1::Signature signature;
  signature.set_device_pointers(device_pointers);
  for (const Tensor& tensor : workload.tensors) {
    if (tensor.role == Role::kIntermediate) continue;
    v1::Signature::Tensor& entry = tensor.role == Role::kConst   ? *signature.add_constants()
                                   : tensor.is_state             ? *signature.add_states()
                                   : tensor.role == Role::kInput ? *signature.add_inputs()
                                                                 : *signature.add_outputs();
    entry.set_name(tensor.name);
    entry.set_in_place(tensor.in_place);
    entry.set_type(std::string(TypeName(tensor.type)));
    entry.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
    for (const Index& length : tensor.lengths)
      entry.add_extents(LengthText(length, workload.sizes));
  }
  for (const Size& size : workload.sizes) {
    v1::Signature::Size& entry = size.decided_by        ? *signature.add_decided_sizes()
                                 : size.is_state_length ? *signature.mutable_state_length()
                                                        : *signature.add_sizes();
    entry.set_name(size.name);
    entry.set_low(size.low);
    entry.set_high(size.high);
  }
  return signature;
}

v1::Error ToError(const absl::Status& status) {
  v1::Error error;
  error.set_code(status.raw_code());
  error.set_message(ValidUtf8(std::string(status.message())));
  return error;
}

absl::Status FromError(const v1::Error& error) {
  return {static_cast<absl::StatusCode>(error.code()), error.message()};
}

bool IsRefusal(const absl::Status& error) {
  return absl::IsInvalidArgument(error) || absl::IsFailedPrecondition(error);
}

google::protobuf::Timestamp ToTimestamp(absl::Time time) {
  const timespec parts = absl::ToTimespec(time);
  google::protobuf::Timestamp timestamp;
  timestamp.set_seconds(parts.tv_sec);
  timestamp.set_nanos(static_cast<int32_t>(parts.tv_nsec));
  return timestamp;
}

absl::Time FromTimestamp(const google::protobuf::Timestamp& timestamp) {
  return absl::FromUnixSeconds(timestamp.seconds()) + absl::Nanoseconds(timestamp.nanos());
}

std::string OutcomeText(v1::Outcome outcome) {
  return absl::AsciiStrToLower(
      absl::StrReplaceAll(v1::Outcome_Name(outcome), {{"OUTCOME_", ""}, {"_", " "}}));
}

}  // namespace hone
