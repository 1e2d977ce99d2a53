#include "coordinator/service/record_labels.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/workload/builtins.h"

namespace hone {
namespace {

// Returns a name that the source alone yields: "matmul", "ij,jk->ik", or "Y from X, W".
std::string NameFromSource(const ResolvedWorkload& source) {
  if (source.spec.has_user_kernel()) return source.spec.user_kernel().file_name();
  if (source.spec.has_einsum()) return source.spec.einsum().equation();
  for (const BuiltinWorkload& builtin : BuiltinWorkloads()) {
    if (builtin.source == source.spec.source()) return std::string(builtin.name);
  }
  std::vector<std::string> given;
  std::vector<std::string> outputs;
  for (const Tensor& tensor : source.workload.tensors) {
    if (tensor.is_given()) given.push_back(tensor.name);
    if (tensor.role == Role::kOutput) outputs.push_back(tensor.name);
  }
  return absl::StrCat(absl::StrJoin(outputs, ", "), given.empty() ? "" : " from ",
                      absl::StrJoin(given, ", "));
}

}  // namespace

absl::Status RecordLabels::AddTo(v1::Record& record, const ResolvedWorkload& source) {
  record.set_shapes(source.Shapes());
  HONE_ASSIGN_OR_RETURN(const JobLabels* job, OfJob(record.job_id()));
  if (!job->owner.empty()) record.set_owner(job->owner);
  // A job whose workload has no name has the start of its key for a title.
  const bool has_title = !job->title.empty() && job->title != source.Title();
  if (const auto layer = job->layers.find(record.workload_key()); layer != job->layers.end()) {
    record.set_name(absl::StrCat(job->title, ": ", layer->second));
  } else if (has_title) {
    record.set_name(job->title);
  } else if (record.name().empty()) {
    record.set_name(source.TitleWith(NameFromSource(source)));
  }
  return absl::OkStatus();
}

absl::StatusOr<const RecordLabels::JobLabels*> RecordLabels::OfJob(const std::string& id) {
  const auto [entry, is_new] = jobs_.try_emplace(id);
  JobLabels& labels = entry->second;
  if (!is_new) return &labels;
  const auto found = store_.FindJob(id, /*with_request=*/false);
  if (!absl::IsDataLoss(found.status())) HONE_RETURN_IF_ERROR(found.status());
  if (!found.ok() || !found->has_value()) return &labels;
  const v1::Job& job = (*found)->job;
  labels.title = job.workload();
  labels.owner = job.owner();
  for (const v1::Progress& part : job.progress()) {
    if (part.task().names().empty()) continue;
    labels.layers.emplace(part.workload_key(), part.task().workload().name());
  }
  return &labels;
}

bool HasWords(const v1::Record& record, const std::string& search) {
  const std::string text = absl::AsciiStrToLower(
      absl::StrJoin({record.name(), record.shapes(), record.target(), record.owner()}, " "));
  const std::vector<std::string> words =
      absl::StrSplit(absl::AsciiStrToLower(search), ' ', absl::SkipEmpty());
  return std::ranges::all_of(
      words, [&](const std::string& word) { return absl::StrContains(text, word); });
}

}  // namespace hone
