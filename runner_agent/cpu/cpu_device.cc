#include "runner_agent/cpu/cpu_device.h"

#include <cpuid.h>
#include <dlfcn.h>
#include <immintrin.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>
#include <optional>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "common/kernel/abi.h"
#include "common/runtime/runtime.h"
#include "runner_agent/cpu/confinement.h"
#include "runner_agent/cpu/lost_time.h"
#include "runner_agent/sandbox/fault.h"

namespace hone::sandbox {
namespace {

constexpr int64_t kLineBytes = 64;
// The parent sees progress only between loops of calls, and takes a long silence for a hang.
constexpr double kLongestLoopSeconds = 2e-3;
constexpr std::chrono::milliseconds kSpinningEnds(2);

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A red zone is memory beside a buffer and in the same pages, where no guard page can be. It holds
// a pattern that a stray write changes.
struct RedZone {
  char* begin;
  char* end;

  void Fill() const { std::fill(begin, end, kRedZoneFill); }
  void Verify() const { VerifyRedZone({begin, end}, begin); }
};

__attribute__((target("clflushopt"))) void EvictFromCaches(const Region& region) {
  // The older instruction is many times slower on Intel's processors.
  static const bool has_clflushopt = [] {
    unsigned ebx = 0;
    unsigned unused = 0;
    __get_cpuid_count(7, 0, &unused, &ebx, &unused, &unused);
    return (ebx & bit_CLFLUSHOPT) != 0;
  }();
  const auto misalignment =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(region.data) % kLineBytes);
  for (int64_t at = -misalignment; at < region.bytes; at += kLineBytes) {
    char* line = const_cast<char*>(region.data) + at;
    has_clflushopt ? _mm_clflushopt(line) : _mm_clflush(line);
  }
  _mm_mfence();
}

// Holds a kernel's constants or scratch, allocated as a built library allocates them.
class OwnMemory {
 public:
  void Resize(int64_t bytes) {
    const int64_t request = std::max<int64_t>(bytes, 1);
    if (data_ == nullptr || HoneV1MappedBytes(request) != mapped_bytes()) {
      if (data_ != nullptr) HoneV1Free(data_, std::max<int64_t>(bytes_, 1));
      data_ = static_cast<char*>(HoneV1Allocate(request));
      if (data_ == nullptr) {
        Fail(Failure::kOutOfMemory,
             ("cannot allocate " + std::to_string(bytes) + " bytes").c_str());
      }
    }
    bytes_ = bytes;
  }

  void Protect(int protection) { mprotect(data_, mapped_bytes(), protection); }
  void Poison(uint8_t poison) { std::memset(data_, poison, bytes_); }

  char* data() const { return data_; }
  Region region(const char* name) const { return {name, data_, bytes_}; }
  RedZone red_zone() const {
    constexpr int64_t kMostBytes = 1 << 16;
    return {data_ + bytes_, data_ + std::min(mapped_bytes(), bytes_ + kMostBytes)};
  }

 private:
  int64_t mapped_bytes() const { return HoneV1MappedBytes(std::max<int64_t>(bytes_, 1)); }

  char* data_ = nullptr;
  int64_t bytes_ = 0;
};

std::atomic<int32_t> most_workers_asked_for = 1;

// Notes how many threads a kernel uses, since the time that other threads lose does not slow it.
void CountingParallelFor(void (*task)(void*, int32_t), void* closure, int32_t workers) {
  if (workers > most_workers_asked_for) most_workers_asked_for = workers;
  HoneV1ParallelFor(task, closure, workers);
}

// Loads what a user's kernel may call into, and starts OpenMP's threads, since both need system
// calls that a kernel may not make.
void LoadRuntimes(const Setup& setup) {
  for (const char* library : {"libstdc++.so.6", "libgcc_s.so.1"}) dlopen(library, RTLD_NOW);
  if (setup.openmp_runtime.front() == '\0') return;
  void* openmp = dlopen(setup.openmp_runtime.data(), RTLD_NOW);
  if (openmp == nullptr) {
    FailSandbox(
        absl::StatusCode::kFailedPrecondition,
        (std::string("the runner's host lacks the kernel's OpenMP library: ") + dlerror()).c_str());
  }
  using Parallel = void (*)(void (*task)(void*), void* closure, unsigned threads, unsigned flags);
  reinterpret_cast<Parallel>(dlsym(openmp, "GOMP_parallel"))([](void*) {}, nullptr, setup.threads,
                                                             0);
  // LLVM's library leaves this file behind when its process is killed.
  unlink(
      ("/dev/shm/__KMP_REGISTERED_LIB_" + std::to_string(getpid()) + "_" + std::to_string(getuid()))
          .c_str());
}

// Returns the addresses at which a shared object of this size was loaded.
std::span<const char> AddressesOf(void* library, size_t bytes) {
  const link_map* map = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return {std::bit_cast<const char*>(map->l_addr), bytes + (2 * kPageBytes)};
}

// Says how an inout gets back the contents that it starts with.
struct Restoration {
  char* to;
  std::span<const char> contents;
};

struct CallsTime {
  double seconds = 0;
  double calls = 0;
};

struct LoadedKernel {
  void* library = nullptr;
  KernelFunction prepare = nullptr;
  KernelFunction run = nullptr;
  OwnMemory constants;
  OwnMemory scratch;
  std::optional<DataSet> prepared_for;
  std::span<const char> user_code;  // It is empty for a generated kernel.
  int32_t threads = 1;              // Its last run used this many.
};

// Holds the addresses of one data set in this process.
struct MappedSet {
  // These two are indexed by TensorId. Each function gets null for the tensors that it must not
  // use.
  std::vector<void*> for_prepare;
  std::vector<void*> for_run;
  std::vector<Region> regions;      // These cover all arguments.
  std::vector<Region> run_regions;  // These cover the inputs and outputs.
  std::vector<Region> cold_inputs;
  std::vector<std::span<char>> outputs;
  std::vector<RedZone> red_zones;
  std::vector<Restoration> inouts;
};

class CpuDevice final : public ChildDevice {
 public:
  CpuDevice(const Setup& setup, std::span<const Argument> arguments) : setup_(setup) {
    for (MappedSet& set : sets_) {
      set.for_prepare.resize(setup_.tensors);
      set.for_run.resize(setup_.tensors);
    }
    for (const Argument& argument : arguments) Map(argument);
    HoneV1ReserveThreads(setup_.threads);
    meter_.emplace();
    if (setup_.for_user) LoadRuntimes(setup_);
    Confine(setup_.for_user);
  }

  void Load(Slot slot, Kernel source) override {
    LoadedKernel& kernel = KernelIn(slot);
    NameCode(slot, {});
    Enter(Phase::kPrepare);
    if (kernel.library != nullptr) dlclose(kernel.library);
    const auto found = [](void* address) {
      if (address == nullptr) Fail(Failure::kLoad, dlerror());
      return address;
    };
    kernel.library = found(OpenSharedObject(source.code));
    const auto function = [&](const char* suffix) {
      return reinterpret_cast<KernelFunction>(
          found(dlsym(kernel.library, (source.symbol + suffix).c_str())));
    };
    kernel.prepare = function("_prepare");
    kernel.run = function("_run");
    kernel.user_code =
        source.of_user ? AddressesOf(kernel.library, source.code.size()) : std::span<const char>();
    Enter(Phase::kSandbox);
    kernel.constants.Resize(source.constant_bytes);
    kernel.scratch.Resize(source.scratch_bytes);
    kernel.prepared_for.reset();
    kernel.threads = 1;
  }

  void InputsChanged(DataSet set) override {
    for (LoadedKernel& kernel : kernels_) {
      if (kernel.prepared_for == set) kernel.prepared_for.reset();
    }
  }

  Sample Call(Slot slot, DataSet set, uint8_t poison) override {
    LoadedKernel& kernel = KernelIn(slot);
    Select(kernel, set, poison);
    if (sizes().poisons_scratch) kernel.scratch.Poison(poison);
    for (const std::span<char> output : Mapped(set).outputs) {
      std::memset(output.data(), poison, output.size());
    }
    for (const RedZone& zone : Mapped(set).red_zones) zone.Fill();
    Restore(set);
    ReadyThreads(kernel);
    const Sample sample = Measure(kernel, [&] { return CallsTime{Run(kernel, set, 1), 1}; });
    VerifyRedZones(kernel, set);
    return sample;
  }

  std::vector<Sample> Time(std::span<const Burst> bursts) override {
    for (const RedZone& zone : Mapped(DataSet::kRandom).red_zones) zone.Fill();
    for (const Burst& burst : bursts) Select(KernelIn(burst.slot), DataSet::kRandom);
    std::vector<Sample> samples;
    for (const Burst& burst : bursts) {
      LoadedKernel& kernel = KernelIn(burst.slot);
      Select(kernel, DataSet::kRandom);
      ReadyThreads(kernel);
      if (burst.warm_up_seconds > 0) RunFor(kernel, burst.warm_up_seconds);
      samples.push_back(Measure(kernel, [&] { return RunFor(kernel, burst.seconds); }));
      if (&burst == &bursts.back()) VerifyRedZones(kernel, DataSet::kRandom);
    }
    return samples;
  }

  void Rest() override { HoneV1Rest(); }

 private:
  void Map(const Argument& argument) {
    const bool output = argument.role == Role::kOutput;
    char* pages = nullptr;
    for (size_t i = 0; i < sets_.size(); ++i) {
      if (i == 0 || !output) {
        pages = MapBetweenGuards(argument.pages_at[i], argument.page_bytes,
                                 output ? PROT_READ | PROT_WRITE : PROT_READ);
      }
      MappedSet& set = sets_[i];
      char* data = pages + argument.data_at[i];
      if (argument.in_place && !output) {
        set.inouts.push_back({.contents = {data, static_cast<size_t>(argument.bytes)}});
        continue;
      }
      if (argument.in_place) set.inouts.back().to = data;
      set.regions.push_back({argument.name.data(), data, argument.bytes});
      if (argument.role == Role::kConst) {
        set.for_prepare[argument.id] = data;
        continue;
      }
      set.for_run[argument.id] = data;
      set.run_regions.push_back(set.regions.back());
      if (argument.is_cold) set.cold_inputs.push_back(set.regions.back());
      if (output) {
        set.outputs.emplace_back(data, argument.bytes);
        set.red_zones.push_back({pages, data});
        set.red_zones.push_back({data + argument.bytes, pages + argument.page_bytes});
      }
    }
  }

  LoadedKernel& KernelIn(Slot slot) { return kernels_[static_cast<size_t>(slot)]; }
  const MappedSet& Mapped(DataSet set) const { return sets_[static_cast<size_t>(set)]; }

  KernelCall CallOn(const LoadedKernel& kernel, const std::vector<void*>& tensors) const {
    return {tensors.data(),      kernel.constants.data(), kernel.scratch.data(),
            CountingParallelFor, sizes().values.data(),   HoneV1Sort};
  }

  // Prepares `kernel` to run on `set`, and names its memory for the messages of faults.
  void Select(LoadedKernel& kernel, DataSet set, uint8_t poison = 0) {
    regions_ = Mapped(set).regions;
    regions_.push_back(kernel.constants.region("its constants"));
    regions_.push_back(kernel.scratch.region("its scratch"));
    NameRegions(regions_);
    NameCode(static_cast<Slot>(&kernel - kernels_.data()), kernel.user_code);
    if (kernel.prepared_for == set) return;

    kernel.constants.Protect(PROT_READ | PROT_WRITE);
    for (OwnMemory* memory : {&kernel.constants, &kernel.scratch}) {
      memory->Poison(poison);
      memory->red_zone().Fill();
    }
    const KernelCall call = CallOn(kernel, Mapped(set).for_prepare);
    Enter(Phase::kPrepare);
    kernel.prepare(&call);
    Enter(Phase::kSandbox);
    kernel.constants.red_zone().Verify();
    kernel.constants.Protect(PROT_READ);
    kernel.prepared_for = set;
  }

  void VerifyRedZones(const LoadedKernel& kernel, DataSet set) const {
    for (const RedZone& zone : Mapped(set).red_zones) zone.Verify();
    kernel.scratch.red_zone().Verify();
  }

  // A generated kernel finds the pool awake. A user's kernel has threads of its own, and neither
  // kind must find the other's still spinning on the cores.
  void ReadyThreads(const LoadedKernel& kernel) {
    const bool uses_pool = kernel.user_code.empty();
    if (std::exchange(last_used_pool_, uses_pool) != uses_pool) {
      HoneV1Rest();
      std::this_thread::sleep_for(kSpinningEnds);
    }
    if (uses_pool) HoneV1ParallelFor([](void*, int32_t) {}, nullptr, setup_.threads);
  }

  // Gives each inout the contents that it starts with, and returns whether there was any.
  bool Restore(DataSet set) const {
    for (const auto& [to, contents] : Mapped(set).inouts) std::ranges::copy(contents, to);
    return !Mapped(set).inouts.empty();
  }

  // Returns the seconds that `calls` calls take together.
  double Run(LoadedKernel& kernel, DataSet set, int64_t calls) {
    const KernelCall call = CallOn(kernel, Mapped(set).for_run);
    most_workers_asked_for = 1;
    Enter(Phase::kRun);
    const double start = Now();
    for (int64_t i = 0; i < calls; ++i) kernel.run(&call);
    const double seconds = Now() - start;
    Enter(Phase::kSandbox);
    kernel.threads = most_workers_asked_for;
    return seconds;
  }

  // Flushes from the caches whatever the cache mode wants cold. Returns whether there was anything.
  bool Evict(const LoadedKernel& kernel) const {
    const Region constants = kernel.constants.region("");
    if (setup_.cache == CacheMode::kWarm) return false;
    EvictFromCaches(constants);
    const MappedSet& set = Mapped(DataSet::kRandom);
    if (setup_.cache == CacheMode::kModel) {
      std::ranges::for_each(set.cold_inputs, EvictFromCaches);
      return constants.bytes > 0 || !set.cold_inputs.empty();
    }
    std::ranges::for_each(set.run_regions, EvictFromCaches);
    EvictFromCaches(kernel.scratch.region(""));
    return true;
  }

  // Calls a kernel for about `duration`. Warm calls come in a few growing loops, so that reading
  // the clock adds nothing to the time of short ones.
  CallsTime RunFor(LoadedKernel& kernel, double duration) {
    const double end = Now() + duration;
    double seconds = 0;
    double calls = 0;
    double next = 1;
    while (next >= 1) {
      if (const bool restored = Restore(DataSet::kRandom); Evict(kernel) || restored) {
        ReadyThreads(kernel);
        next = 1;
      }
      seconds += Run(kernel, DataSet::kRandom, static_cast<int64_t>(next));
      calls += next;
      const double left = std::min(end - Now(), kLongestLoopSeconds);
      next = std::min(8 * calls, std::ceil(left * calls / std::max(seconds, 1e-9)));
    }
    return {seconds, calls};
  }

  Sample Measure(const LoadedKernel& kernel, absl::FunctionRef<CallsTime()> run) {
    const double start = Now();
    meter_->Start(kernel.threads);
    const auto [seconds, calls] = run();
    const LostTimeMeter::Loss loss = meter_->Stop();
    Sample sample = {seconds / calls, Now() - start, loss.most_seconds};
    // The work of a thread that is kept waiting falls to the others, so the calls are late by the
    // threads' mean loss. As much of it as can have fallen between the calls is not taken off.
    const double delay = loss.mean_seconds - (sample.elapsed_seconds - seconds);
    if (sample.disturbed() && delay > 0 && delay < seconds) sample.seconds -= delay / calls;
    return sample;
  }

  Setup setup_;
  std::array<MappedSet, kDataSets.size()> sets_;
  std::array<LoadedKernel, 2> kernels_;
  std::vector<Region> regions_;
  std::optional<LostTimeMeter> meter_;
  bool last_used_pool_ = true;
};

}  // namespace

std::unique_ptr<ChildDevice> OpenCpuDevice(const Setup& setup,
                                           std::span<const Argument> arguments) {
  return std::make_unique<CpuDevice>(setup, arguments);
}

}  // namespace hone::sandbox
