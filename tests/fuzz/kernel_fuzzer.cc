// A user's kernel is refused as bad input, or its formula and its template can be read again.

#include <string>

#include "common/base/check.h"
#include "common/schedule/template.h"
#include "common/workload/parse.h"
#include "common/workload/user_kernel.h"
#include "tests/fuzz/fuzzer.h"

namespace hone {

void Fuzz(std::string_view input) {
  const bool is_cuda = input.find("__global__") != std::string_view::npos;
  const absl::StatusOr<Workload> workload =
      ParseUserKernel({is_cuda ? Language::kCuda : Language::kC, "k", std::string(input)}, {});
  if (!workload.ok()) {
    HONE_CHECK(absl::IsInvalidArgument(workload.status()));
    return;
  }
  const UserKernel& kernel = *workload->user_kernel;
  HONE_CHECK(kernel.code.size() == kernel.files.text.size());
  for (const TensorId id : kernel.arguments) HONE_CHECK(id < std::ssize(workload->tensors));
  HONE_CHECK(kernel.formula.empty() ||
             ParseWorkload(kernel.formula).value().tensors.size() == workload->tensors.size());
  const Target target = ParseTarget(is_cuda ? "cuda:sm_90" : "cpu:znver3").value();
  const absl::StatusOr<Template> own = Template::Parse("", *workload, target);
  if (!own.ok()) return;
  own->Instantiate(own->InitialValues()).IgnoreError();
  const std::string fixed = own->Fixed(own->InitialValues()).Text(*workload);
  HONE_CHECK(Template::Parse(fixed, *workload, target).value().Text(*workload) == fixed);
}

}  // namespace hone
