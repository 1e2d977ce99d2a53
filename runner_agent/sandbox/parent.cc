#include "runner_agent/sandbox/parent.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/arithmetic.h"
#include "common/base/status.h"
#include "common/files/files.h"
#include "common/host/child_process.h"
#include "runner_agent/device/host_resources.h"
#include "runner_agent/sandbox/protocol.h"

namespace hone {
namespace {

using sandbox::Argument;
using sandbox::Encode;
using sandbox::kPageBytes;
using sandbox::Phase;
using sandbox::Request;

// malloc puts a large block this far into a page. A kernel that is fast at this alignment is fast
// at better ones.
constexpr int64_t kMallocOffset = 16;

// This limits the child's own work, which is at worst to fill all of the machine's memory.
constexpr absl::Duration kOwnWorkLimit = absl::Minutes(20);

struct Layout {
  std::vector<Argument> arguments;
  int64_t file_bytes = kPageBytes;
};

void AddArgument(TensorId id, const Tensor& tensor, Role role, Layout& layout) {
  Argument argument = {.id = id,
                       .role = role,
                       .in_place = tensor.in_place,
                       .is_cold = tensor.is_cold,
                       .bytes = tensor.bytes()};
  argument.page_bytes = RoundUp(argument.bytes + kMallocOffset, kPageBytes);
  argument.data_at = {kMallocOffset, argument.page_bytes - argument.bytes, SizeOf(tensor.type)};
  for (int64_t& pages_at : argument.pages_at) {
    pages_at = layout.file_bytes;
    if (role != Role::kOutput) layout.file_bytes += argument.page_bytes;
  }
  if (role == Role::kOutput) layout.file_bytes += argument.page_bytes;
  tensor.name.copy(argument.name.data(), argument.name.size() - 1);
  layout.arguments.push_back(argument);
}

Layout LayOut(const Workload& workload) {
  Layout layout;
  for (TensorId id = 0; id < std::ssize(workload.tensors); ++id) {
    const Tensor& tensor = workload.tensors[id];
    if (tensor.in_place) AddArgument(id, tensor, Role::kInput, layout);
    if (tensor.role != Role::kIntermediate) AddArgument(id, tensor, tensor.role, layout);
  }
  return layout;
}

// The child may have written anything in its messages.
std::string TextOf(const sandbox::Message& message) {
  return std::string(absl::StripAsciiWhitespace(
      ValidUtf8({message.data(), strnlen(message.data(), message.size())})));
}

ChildOptions OptionsOfChild(const sandbox::Setup& setup, int memory_file) {
  ChildOptions options = {.arguments = {"hone-runner", std::string(sandbox::kChildFlag)},
                          .descriptors = {memory_file}};
  if (!setup.for_user) return options;
  std::vector<std::string>& variables = options.environment.emplace(EnvironmentWithoutSecrets());
  // Idle OpenMP threads spin for about a millisecond, as hone's own do.
  variables.insert(variables.end(), {"GOMP_SPINCOUNT=30000", "KMP_BLOCKTIME=1"});
#ifndef __SANITIZE_ADDRESS__
  if (setup.device == Device::kCpu) options.limits = {{RLIMIT_DATA, AvailableHostBytes() * 3 / 4}};
#endif
  return options;
}

class ParentSandbox final : public Sandbox {
 public:
  ParentSandbox(SandboxGroup& group, sandbox::Setup setup, Layout layout, Descriptor file,
                char* memory)
      : group_(group),
        setup_(setup),
        layout_(std::move(layout)),
        file_(std::move(file)),
        memory_(memory) {}
  ~ParentSandbox() override {
    DropChild();
    munmap(memory_, layout_.file_bytes);
  }

  void* Input(DataSet set, TensorId tensor) override {
    const Argument& argument = ArgumentOf(tensor);
    char* pages = memory_ + argument.pages_at[static_cast<size_t>(set)];
    char* data = DataOf(argument, set);
    inputs_changed_[static_cast<size_t>(set)] = true;
    madvise(pages, argument.page_bytes, MADV_POPULATE_WRITE);
    // NaNs surround the tensor, so that a read outside it shows in the result.
    std::fill(pages, data, '\xff');
    std::fill(data + argument.bytes, pages + argument.page_bytes, '\xff');
    return data;
  }

  const void* Output(DataSet set, TensorId tensor) const override {
    const Argument* argument = &ArgumentOf(tensor);
    return DataOf(argument[argument->in_place ? 1 : 0], set);
  }

  void Assign(Slot slot, KernelPtr kernel) override {
    Assignment& assignment = slots_[static_cast<size_t>(slot)];
    if (assignment.kernel == nullptr || *assignment.kernel != *kernel) {
      assignment = {.kernel = std::move(kernel)};
    }
    // A confined child can load no further library.
    auto& loaded = setup_.openmp_runtime;
    if (const std::string& needed = assignment.kernel->openmp_runtime;
        (needed == "libgomp.so.1" || needed == "libomp.so.5") && needed != loaded.data()) {
      loaded[needed.copy(loaded.data(), needed.size())] = '\0';
      DropChild();
    }
  }

  void SetSizes(std::span<const int64_t> sizes, bool poisons_scratch) override {
    std::ranges::copy(sizes, sizes_.values.begin());
    sizes_.poisons_scratch = poisons_scratch;
  }

  absl::StatusOr<Sample> Call(Slot slot, DataSet set, uint8_t poison,
                              absl::Duration limit) override {
    HONE_RETURN_IF_ERROR(Load(slot, limit));
    const Request request = {
        .kind = Request::Kind::kCall,
        .slot = slot,
        .set = set,
        .poison = poison,
        .inputs_changed = std::exchange(inputs_changed_[static_cast<size_t>(set)], false)};
    HONE_ASSIGN_OR_RETURN(const std::vector<Sample> samples, Send(request, {}, limit));
    HONE_RETURN_IF_ERROR(RequireSamples(samples, 1));
    return samples.front();
  }

  absl::StatusOr<std::vector<Sample>> Time(std::span<const Burst> bursts,
                                           absl::Duration limit) override {
    for (const Burst& burst : bursts) HONE_RETURN_IF_ERROR(Load(burst.slot, limit));
    absl::StatusOr<std::vector<Sample>> samples;
    const double lost_share = group_.watch(setup_.threads, [&] {
      samples = Send({.kind = Request::Kind::kTime}, {Encode(bursts)}, limit);
    });
    HONE_RETURN_IF_ERROR(samples.status());
    HONE_RETURN_IF_ERROR(RequireSamples(*samples, bursts.size()));
    for (Sample& sample : *samples) {
      sample.lost_seconds = std::max(sample.lost_seconds, lost_share * sample.elapsed_seconds);
    }
    return samples;
  }

  void Rest() override {
    // A child that fails to answer is killed, which frees the cores too.
    if (child_) Send({.kind = Request::Kind::kRest}, {}, kOwnWorkLimit).IgnoreError();
  }

 private:
  struct Assignment {
    KernelPtr kernel;
    bool loaded = false;
  };

  const Argument& ArgumentOf(TensorId tensor) const {
    return *std::ranges::lower_bound(layout_.arguments, tensor, {}, &Argument::id);
  }

  char* DataOf(const Argument& argument, DataSet set) const {
    const auto i = static_cast<size_t>(set);
    return memory_ + argument.pages_at[i] + argument.data_at[i];
  }

  sandbox::Control& control() const { return *reinterpret_cast<sandbox::Control*>(memory_); }

  absl::Status StartChild() {
    if (group_.with_children.size() >= group_.most_children) {
      static_cast<ParentSandbox*>(group_.with_children.front())->DropChild();
    }
    new (memory_) sandbox::Control{};
    HONE_ASSIGN_OR_RETURN(child_, ChildProcess::Start(OptionsOfChild(setup_, file_.get())));
    group_.with_children.push_back(this);
    const absl::Status ready =
        Exchange({Encode<sandbox::Setup>({&setup_, 1}), Encode<Argument>(layout_.arguments)},
                 kOwnWorkLimit)
            .status();
    if (ready.ok()) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("the sandbox did not start: ", ready.message()));
  }

  absl::Status Load(Slot slot, absl::Duration limit) {
    if (!child_) HONE_RETURN_IF_ERROR(StartChild());
    Assignment& assignment = slots_[static_cast<size_t>(slot)];
    if (assignment.loaded) return absl::OkStatus();
    const Kernel& kernel = *assignment.kernel;
    assignment.loaded = true;
    return Send({.kind = Request::Kind::kLoad,
                 .slot = slot,
                 .constant_bytes = kernel.constant_bytes,
                 .scratch_bytes = kernel.scratch_bytes,
                 .of_user = kernel.of_user},
                {kernel.symbol, kernel.code}, limit)
        .status();
  }

  absl::StatusOr<std::vector<Sample>> Send(Request request, std::vector<std::string_view> messages,
                                           absl::Duration limit) {
    request.sizes = sizes_;
    messages.insert(messages.begin(), Encode<Request>({&request, 1}));
    return Exchange(messages, limit);
  }

  // Sends a request and waits for its answer. A hang is measured in waits that ended with the child
  // at the same step, not by the clock: a runner that was itself frozen for a while must not take
  // that for a kernel's hang.
  absl::StatusOr<std::vector<Sample>> Exchange(const std::vector<std::string_view>& messages,
                                               absl::Duration limit) {
    for (const std::string_view message : messages) {
      if (!child_->channel().Send(message).ok()) return Diagnose();
    }
    const absl::Duration slice =
        std::clamp(limit / 4, absl::Milliseconds(10), absl::Milliseconds(250));
    uint64_t step = control().steps;
    absl::Duration stalled;
    while (true) {
      const absl::StatusOr<std::string> answer = child_->channel().Receive(absl::Now() + slice);
      if (answer.ok()) return sandbox::Decode<Sample>(*answer);
      if (!absl::IsDeadlineExceeded(answer.status())) return Diagnose();
      const uint64_t previous = std::exchange(step, control().steps);
      stalled = step == previous ? stalled + slice : absl::ZeroDuration();
      const Phase phase = control().phase;
      const absl::Duration allowed = LimitIn(phase, limit);
      if (stalled < allowed) continue;
      if (setup_.for_user && setup_.device == Device::kCpu) {
        child_->Signal(SIGXCPU);  // It then notes where it is, and ends.
        child_->Wait(absl::Now() + absl::Seconds(1));
      }
      DropChild();
      if (phase == Phase::kSandbox) return absl::InternalError("the sandbox stopped answering");
      return KernelFailure(
          Failure::kTimeout,
          absl::StrCat(PlaceOfFault(), phase == Phase::kRun ? "a call" : "preparing the constants",
                       " did not end within ", absl::FormatDuration(allowed)));
    }
  }

  absl::Duration LimitIn(Phase phase, absl::Duration call_limit) const {
    constexpr double kSlowestBytesPerSecond = 2e7;
    if (phase == Phase::kSandbox) return kOwnWorkLimit;
    if (phase == Phase::kRun) return call_limit;
    int64_t bytes = 0;
    for (const Assignment& slot : slots_) bytes += slot.kernel ? slot.kernel->constant_bytes : 0;
    return call_limit + absl::Seconds(1 + (static_cast<double>(bytes) / kSlowestBytesPerSecond));
  }

  // A user's kernel shares the child's channel, so an answer may be anything.
  absl::Status RequireSamples(const std::vector<Sample>& samples, size_t count) {
    const auto is_time = [](const Sample& sample) {
      return std::isfinite(sample.seconds) && sample.seconds >= 0;
    };
    if (samples.size() == count && std::ranges::all_of(samples, is_time)) return absl::OkStatus();
    DropChild();
    return KernelFailure(Failure::kCrash, "the kernel damaged its sandbox");
  }

  // Returns "k.c:12: " for the innermost of the user's lines that were running, if it is known.
  std::string PlaceOfFault() const {
    const KernelPtr& kernel = slots_[control().slot == Slot::kCandidate ? 0 : 1].kernel;
    for (const uint64_t address : control().code_addresses) {
      if (kernel == nullptr || address == 0) break;
      const auto after = kernel->lines.upper_bound(address);
      if (after != kernel->lines.begin() && !std::prev(after)->second.empty()) {
        return std::prev(after)->second + ": ";
      }
    }
    return "";
  }

  // Returns why the child has ended.
  absl::Status Diagnose() {
    const ExitStatus exit = child_->Stop(absl::Seconds(10));
    DropChild();
    const sandbox::Control& last = control();
    const std::string printed =
        TextOf(last.printed).empty() ? "" : "; it last printed: " + TextOf(last.printed);
    if (last.faulted) {
      if (last.own_error != absl::StatusCode::kOk) return {last.own_error, TextOf(last.message)};
      return KernelFailure(last.failure, PlaceOfFault() + TextOf(last.message) + printed);
    }
    // Nothing in the sandbox sends this signal, so an operator or the system did.
    if (exit.signal == SIGKILL) {
      return absl::UnavailableError("the sandbox was killed from outside, perhaps for memory");
    }
    return KernelFailure(exit.signal == SIGSYS ? Failure::kForbiddenSyscall : Failure::kCrash,
                         "the kernel's process " + exit.Text() + printed);
  }

  void DropChild() {
    child_.reset();
    std::erase(group_.with_children, this);
    for (Assignment& slot : slots_) slot.loaded = false;
  }

  SandboxGroup& group_;
  sandbox::Setup setup_;
  Layout layout_;
  Descriptor file_;
  char* memory_;
  sandbox::Sizes sizes_;
  std::array<Assignment, 2> slots_;
  std::array<bool, kDataSets.size()> inputs_changed_ = {};
  std::unique_ptr<ChildProcess> child_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Sandbox>> OpenSandbox(const Workload& workload, const Target& target,
                                                     SandboxGroup& group) {
  Layout layout = LayOut(workload);
  Descriptor file(memfd_create("hone-arguments", MFD_CLOEXEC));
  void* memory = MAP_FAILED;
  if (file.valid() && ftruncate(file.get(), layout.file_bytes) == 0) {
    memory = mmap(nullptr, layout.file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  }
  if (memory == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot map ", layout.file_bytes, " bytes"));
  }
  const sandbox::Setup setup = {.device = target.device,
                                .gpu = group.gpu,
                                .tensors = static_cast<int32_t>(workload.tensors.size()),
                                .threads = target.threads,
                                .cache = target.cache,
                                .for_user = workload.user_kernel != nullptr};
  return std::make_unique<ParentSandbox>(group, setup, std::move(layout), std::move(file),
                                         static_cast<char*>(memory));
}

}  // namespace hone
