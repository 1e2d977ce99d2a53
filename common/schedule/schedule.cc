#include "common/schedule/schedule.h"

#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/check.h"
#include "common/schedule/rules.h"
#include "common/workload/sizes.h"

namespace hone {
namespace {

constexpr std::string_view kVerbNames[] = {
    "root",     "inline", "epilogue", "at",        "fuse",   "split",       "order",
    "parallel", "unroll", "peel",     "registers", "vector", "instruction", "pack",
    "prefetch", "chains", "scatter",  "blocks",    "warps",  "threads"};
static_assert(std::size(kVerbNames) == static_cast<size_t>(Verb::kThreads) + 1);

// Returns the loop's name with a space before it. The name is qualified by its stage if that is not
// `stage`, or if it could be mistaken for a keyword.
std::string LoopText(const LoopRef& loop, TensorId stage, const Workload& workload) {
  const Tensor& owner = workload.tensors[loop.stage];
  const std::string& axis = owner.stage->axes[loop.axis].name;
  const bool is_keyword = axis == "by" || axis == "into" || axis == "root";
  std::string text = " ";
  if (loop.stage != stage || is_keyword) absl::StrAppend(&text, owner.name, ".");
  text += axis;
  if (loop.part != LoopRef::kWhole) absl::StrAppend(&text, ".", loop.part);
  return text;
}

}  // namespace

std::span<const std::string_view> VerbNames() { return kVerbNames; }
std::string_view VerbName(Verb verb) { return kVerbNames[static_cast<int>(verb)]; }

std::string StepText(const Step& step, TensorId stage, std::span<const std::string> numbers,
                     const Workload& workload) {
  std::string text(VerbName(step.verb));
  if (step.verb == Verb::kEpilogue)
    absl::StrAppend(&text, " of ", workload.tensors[step.stage].name);
  if (step.verb == Verb::kInstruction) absl::StrAppend(&text, " ", step.name);
  if (step.verb == Verb::kPack || step.verb == Verb::kPrefetch) {
    absl::StrAppend(&text, " ", workload.tensors[step.read.tensor].name);
    if (step.read.occurrence > 0) absl::StrAppend(&text, "@", step.read.occurrence + 1);
    if (step.type) text.append(" as ").append(TypeName(*step.type));
    text += step.once ? " once" : " at";
    if (!step.once && step.loops.empty()) text += " root";
    if (step.across) absl::StrAppend(&text, " across", LoopText(*step.across, stage, workload));
  }
  for (const LoopRef& loop : step.loops) {
    if (step.verb == Verb::kFuse && &loop == &step.loops.back()) text += " into";
    text += LoopText(loop, stage, workload);
  }
  if (!numbers.empty()) absl::StrAppend(&text, " by ", absl::StrJoin(numbers, ", "));
  return text;
}

std::string StageText(const Tensor& tensor, std::span<const std::string> steps) {
  std::string text = tensor.name + ":";
  for (const std::string& step : steps)
    absl::StrAppend(&text, steps.size() > 1 ? "\n  " : " ", step);
  return text + "\n";
}

std::string HeadText(const Rewrites& rewrites, Workload& workload) {
  std::string text = absl::StrCat("version ", kScheduleVersion, "\n");
  for (const RewriteStep& step : rewrites) {
    absl::StrAppend(&text, "rewrite ", workload.tensors[step.stage].name, " as ", step.name,
                    step.numbers.empty() ? "" : " by ", absl::StrJoin(step.numbers, ", "), "\n");
    absl::StatusOr<Workload> variant = ApplyRewrites(std::move(workload), {&step, 1});
    HONE_CHECK(variant.ok());
    workload = *std::move(variant);
  }
  return text;
}

std::string ScheduleText(const Schedule& schedule, Workload workload) {
  const std::string head = HeadText(schedule.rewrites, workload);
  return head + BodyText(schedule, workload, [&](const Step& step, TensorId stage) {
           std::vector<std::string> numbers;
           numbers.reserve(step.numbers.size());
           for (const int64_t number : step.numbers) numbers.push_back(absl::StrCat(number));
           return StepText(step, stage, numbers, workload);
         });
}

Workload AboveBuckets(const Workload& workload, std::span<const Bucket> buckets) {
  if (buckets.empty()) return workload;
  const Bucket& last = buckets.back();
  return Narrowed(workload, last.size, {last.most + 1, workload.sizes[last.size].high});
}

}  // namespace hone
