#include "builder_worker/user/compile_user.h"

#include "builder_worker/cuda/nvrtc.h"
#include "builder_worker/user/confinement.h"
#include "builder_worker/user/cuda_kernel.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/files/files.h"
#include "llvm/Support/xxhash.h"

namespace hone {
namespace {

std::string Define(const std::string& name, const std::string& value) {
  return absl::StrCat("#define ", name, " ", value.starts_with('-') ? "(" + value + ")" : value,
                      "\n");
}

}  // namespace

std::map<std::string, std::string> FindSourceCompilers(bool is_trusted) {
  std::map<std::string, std::string> names;
  if (!is_trusted && !CanConfine()) return names;
  for (const Language language : {Language::kC, Language::kCxx}) {
    const absl::StatusOr<HostCompiler> compiler = HostCompiler::Find(language);
    if (compiler.ok()) names[LanguageName(language)] = compiler->name;
  }
  names[LanguageName(Language::kCuda)] = "";
  return names;
}

absl::StatusOr<UserBuild> UserCompiler::Prepare(const Workload& workload, const Template& fixed,
                                                const Target& target, v1::Kernel& kernel) {
  HONE_ASSIGN_OR_RETURN(const Schedule schedule, fixed.Instantiate(fixed.InitialValues()));
  if (workspace_ == nullptr) {
    HONE_ASSIGN_OR_RETURN(workspace_, Workspace::Create());
  }
  UserBuild build{workload, target, *workspace_, limits_};
  build.launch = schedule.launch;
  for (const auto& [name, value] : workload.params) build.macros += Define(name, value);
  for (const Knob& knob : fixed.knobs())
    build.macros += Define(knob.name, absl::StrCat(knob.initial));
  const std::string identity = WorkloadKey(workload) + TargetText(target) + build.macros;
  build.symbol = absl::StrCat("hone_", absl::Hex(llvm::xxh3_64bits(identity), absl::kZeroPad16));
  for (const TensorId id : workload.WithRole(Role::kConst)) {
    build.constant_offsets[id] = RoundUp(kernel.constant_bytes(), kCudaAlignment);
    kernel.set_constant_bytes(build.constant_offsets[id] + workload.tensors[id].bytes());
  }
  kernel.set_symbol(build.symbol);
  kernel.set_of_user(true);
  return build;
}

absl::StatusOr<v1::Kernel> UserCompiler::Compile(const Workload& workload, const Template& fixed,
                                                 const Target& target) {
  v1::Kernel kernel;
  HONE_ASSIGN_OR_RETURN(const UserBuild build, Prepare(workload, fixed, target, kernel));
  if (target.device == Device::kCpu) {
    HONE_RETURN_IF_ERROR(c_compiler_.Compile(build, kernel));
  } else {
    HONE_ASSIGN_OR_RETURN(*kernel.mutable_object(), CompileUserCuda(build));
  }
  return kernel;
}

absl::StatusOr<std::string> UserCompiler::Show(const Workload& workload, const Template& fixed,
                                               const Target& target, v1::KernelForm form) {
  v1::Kernel unused;
  HONE_ASSIGN_OR_RETURN(const UserBuild build, Prepare(workload, fixed, target, unused));
  const bool on_cpu = target.device == Device::kCpu;
  if (!on_cpu && form == v1::KERNEL_FORM_CUDA) return UserCudaSource(build);
  if (form != v1::KERNEL_FORM_ASM) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a kernel of your own can be shown as 'schedule'", on_cpu ? "" : ", 'cuda'", " or 'asm'"));
  }
  HONE_ASSIGN_OR_RETURN(std::string text,
                        on_cpu ? c_compiler_.Assembly(build) : UserCudaAsPtx(build));
  return ValidUtf8(std::move(text));
}

}  // namespace hone
