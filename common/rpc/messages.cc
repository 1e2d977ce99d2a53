#include "common/rpc/messages.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "common/einsum/einsum.h"
#include "common/files/files.h"
#include "common/workload/builtins.h"
#include "common/workload/parse.h"
#include "common/workload/sizes.h"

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

}  // namespace

std::string_view HoneVersion() { return HONE_VERSION; }

absl::StatusOr<v1::WorkloadSpec> WithSource(v1::WorkloadSpec spec) {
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
    if (!whole.params().empty()) return absl::InvalidArgumentError("a model has no parameters");
    return ParseModelWorkload(whole.source(), whole.name().empty() ? "<model>" : whole.name());
  }
  return ParseWorkload(whole.source(), {whole.params().begin(), whole.params().end()},
                       whole.name().empty() ? "<workload>" : whole.name());
}

v1::Signature SignatureOf(const Workload& workload, bool device_pointers) {
  v1::Signature signature;
  signature.set_device_pointers(device_pointers);
  for (const Tensor& tensor : workload.tensors) {
    if (tensor.role == Role::kIntermediate) continue;
    v1::Signature::Tensor& entry = tensor.role == Role::kConst   ? *signature.add_constants()
                                   : tensor.role == Role::kInput ? *signature.add_inputs()
                                                                 : *signature.add_outputs();
    entry.set_name(tensor.name);
    entry.set_type(std::string(TypeName(tensor.type)));
    entry.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
    for (const Index& length : tensor.lengths)
      entry.add_extents(LengthText(length, workload.sizes));
  }
  for (const Size& size : workload.sizes) {
    v1::Signature::Size& entry = *signature.add_sizes();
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
