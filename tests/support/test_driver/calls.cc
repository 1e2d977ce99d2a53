// This file defines the functions of libcuda.so.1 that hone calls, each as strict as NVIDIA's
// documentation of it. Those for memory are in memory_calls.cc.

#include "tests/support/test_driver/calls.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>

namespace hone::cu {
namespace {

struct Primary {
  Context context = nullptr;
  int holders = 0;
};

std::map<int, Primary> primaries;
size_t submissions = 0;

Result GiveText(char* place, int size, const std::string& text) {
  return std::snprintf(place, size, "%s", text.c_str()) < size ? kOk : kInvalid;
}

// Counts a function's parameters, each of which is a pointer or a size.
std::optional<int64_t> CountParameters(const std::string& source, const std::string& name) {
  const size_t start = source.find(name + "(");
  if (start == std::string::npos) return std::nullopt;
  const std::string head = source.substr(start, source.find(')', start) - start);
  return head.ends_with('(') ? 0 : std::ranges::count(head, ',') + 1;
}

Result Execute(ContextState& context, const std::weak_ptr<FunctionState>& watched,
               const std::string& launch) {
  const std::shared_ptr<FunctionState> function = watched.lock();
  if (function == nullptr) return Result::kInvalidPc;  // Its module was unloaded.
  if (function->planted == "fault") return Result::kIllegalAddress;
  while (function->planted == "hang") pause();
  context.fixed_clock += test_driver::kKernelSeconds;
  return static_cast<Result>(context.Ask({Kind::kLaunch}, launch + function->name));
}

// Checks a launch, and makes the work that runs it with the values that its parameters have now.
Result MakeLaunch(ContextState& context, const KernelParameters& given, Work& work) {
  const Function function = given.function;
  if (!context.functions.Has(function)) return kInvalidHandle;
  const auto [grid_x, grid_y, grid_z] = given.grid;
  const auto [block_x, block_y, block_z] = given.block;
  const uint64_t threads = uint64_t{block_x} * block_y * block_z;
  if (std::min({grid_x, grid_y, grid_z}) == 0 || grid_x > INT32_MAX ||
      std::max(grid_y, grid_z) > 65535 || threads == 0 || threads > 1024 || block_z > 64 ||
      given.shared_bytes > function->most_shared_bytes || given.extra != nullptr) {
    return kInvalid;
  }
  const test_driver::LaunchShape shape = {{grid_x, grid_y, grid_z},
                                          {block_x, block_y, block_z},
                                          given.shared_bytes,
                                          function->module,
                                          function->parameters};
  std::string launch(reinterpret_cast<const char*>(&shape), sizeof(shape));
  for (int64_t i = 0; i < function->parameters; ++i) {
    launch.append(static_cast<const char*>(given.parameters[i]), sizeof(void*));
  }
  work = [&context, watched = context.functions.Watch(function), launch] {
    return Execute(context, watched, launch);
  };
  return kOk;
}

}  // namespace

extern "C" {

// Marks this driver as emulated. Gives the number of contexts and of all that is allocated in them.
[[gnu::visibility("default")]] size_t HoneTestDriver() {
  const std::scoped_lock lock(mutex);
  size_t count = 0;
  for (const auto& [context, owner] : contexts.all()) count += 1 + context->LiveObjects();
  return count;
}

// Gives how often a kernel or a graph has been launched.
[[gnu::visibility("default")]] size_t HoneTestSubmissions() {
  const std::scoped_lock lock(mutex);
  return submissions;
}

Result cuInit(unsigned flags) {
  const std::scoped_lock lock(mutex);
  if (flags != 0) return kInvalid;
  initialized = !Capabilities().empty();
  return initialized ? kOk : Result::kNoDevice;
}

Result cuDriverGetVersion(int* version) {
  return Give(version, Setting("HONE_TEST_CUDA_VERSION", 13000));
}

Result cuGetErrorName(Result result, const char** name) {
  static auto& names = *new std::map<Result, std::string>;
  const std::scoped_lock lock(mutex);
  const std::string text = "CUDA_ERROR_" + std::to_string(static_cast<int>(result));
  return Give(name, names.emplace(result, text).first->second.c_str());
}

Result cuGetErrorString(Result /*result*/, const char** text) {
  return Give(text, "the test driver refuses");
}

Result cuDeviceGetCount(int* count) {
  return Initialized([&] { return Give(count, static_cast<int>(Capabilities().size())); });
}

Result cuDeviceGet(int* device, int ordinal) {
  return OnDevice(kFirstHandle + ordinal,
                  [&](int) { return Give(device, kFirstHandle + ordinal); });
}

Result cuDeviceGetName(char* name, int size, int device) {
  return OnDevice(device, [&](int ordinal) {
    return GiveText(name, size, "Test GPU " + std::to_string(Capabilities()[ordinal]));
  });
}

Result cuDeviceGetPCIBusId(char* id, int size, int device) {
  return OnDevice(device,
                  [&](int ordinal) { return GiveText(id, size, test_driver::BusId(ordinal)); });
}

Result cuDeviceGetUuid_v2(Uuid* uuid, int device) {
  return OnDevice(device, [&](int ordinal) {
    return Give(uuid, {{0xab, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14,
                        static_cast<unsigned char>(ordinal)}});
  });
}

Result cuDeviceGetAttribute(int* value, Attribute attribute, int device) {
  return OnDevice(device, [&](int ordinal) {
    const int capability = Capabilities()[ordinal];
    const std::map<Attribute, int> values = {
        {Attribute::kClockKilohertz, 1'800'000},
        {Attribute::kMultiprocessors, capability / 10},
        {Attribute::kComputeMode, Setting("HONE_TEST_COMPUTE_MODE", 0)},
        {Attribute::kMemoryClockKilohertz, 1'000'000},
        {Attribute::kMemoryBusBits, 256},
        {Attribute::kL2Bytes, 1 << 20},
        {Attribute::kCapabilityMajor, capability / 10},
        {Attribute::kCapabilityMinor, capability % 10},
        {Attribute::kVirtualMemory, 1}};
    return values.contains(attribute) ? Give(value, values.at(attribute)) : kInvalid;
  });
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  return OnDevice(device, [&](int ordinal) {
    Primary& primary = primaries[ordinal];
    if (primary.holders++ == 0) primary.context = contexts.Add(ContextState(ordinal));
    return Give(context, primary.context);
  });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  return OnDevice(device, [&](int ordinal) {
    Primary& primary = primaries[ordinal];
    if (primary.holders == 0) return kInvalidContext;
    return --primary.holders == 0 ? contexts.Remove(primary.context) : kOk;
  });
}

Result cuCtxGetCurrent(Context* context) {
  return Initialized(
      [&] { return Give(context, context_stack.empty() ? nullptr : context_stack.back()); });
}

Result cuCtxPushCurrent_v2(Context context) {
  return Initialized([&] {
    if (!contexts.Has(context)) return kInvalidContext;
    context_stack.push_back(context);
    return kOk;
  });
}

Result cuCtxPopCurrent_v2(Context* context) {
  return Initialized([&] {
    if (context_stack.empty()) return kInvalidContext;
    Give(context, context_stack.back());
    context_stack.pop_back();
    return kOk;
  });
}

Result cuCtxGetDevice(int* device) {
  return InContext(
      [&](ContextState& context) { return Give(device, kFirstHandle + context.device); });
}

Result cuCtxSynchronize() {
  return InContext([](ContextState& context) { return context.FinishAll(); });
}

Result cuModuleLoadData(Module* module, const void* image) {
  return NotCapturing([&](ContextState& context) {
    const std::string source = static_cast<const char*>(image);
    if (source.starts_with("\177ELF")) return kNoBinaryForGpu;
    const int64_t number = context.Ask({Kind::kCompile}, source);
    if (number < 0) return kInvalidImage;
    return Give(module,
                context.modules.Add({number, source, PlantedFault(context.device, source)}));
  });
}

Result cuModuleUnload(Module module) {
  return NotCapturing([&](ContextState& context) {
    if (!context.modules.Has(module)) return kInvalidHandle;
    for (const auto& [name, function] : module->functions) context.functions.Remove(function);
    return context.modules.Remove(module);
  });
}

Result cuModuleGetFunction(Function* function, Module module, const char* name) {
  return NotCapturing([&](ContextState& context) {
    if (!context.modules.Has(module)) return kInvalidHandle;
    const std::optional<int64_t> parameters = CountParameters(module->source, name);
    if (!parameters) return kNotFound;
    Function& known = module->functions[name];
    if (known == nullptr) {
      known = context.functions.Add({name, module->number, *parameters, module->planted});
    }
    return Give(function, known);
  });
}

Result cuFuncSetAttribute(Function function, int attribute, int value) {
  return InContext([&](ContextState& context) {
    if (!context.functions.Has(function)) return kInvalidHandle;
    const std::map<int, int> larger = {{75, 64}, {80, 163}, {87, 163}, {90, 227}, {100, 227}};
    const auto found = larger.find(Capabilities()[context.device]);
    const int most = (found != larger.end() ? found->second : 99) << 10;
    if (attribute != kMostDynamicSharedBytes || value < 0 || value > most) return kInvalid;
    function->most_shared_bytes = value;
    return kOk;
  });
}

Result cuLaunchKernel(Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Stream stream, void** parameters, void** extra) {
  return InContext([&](ContextState& context) {
    const KernelParameters launch = {
        function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters,
        extra};
    Work work;
    const Result result = MakeLaunch(context, launch, work);
    ++submissions;
    return result != kOk ? result : context.Queue(stream, std::move(work));
  });
}

Result cuStreamCreate(Stream* stream, unsigned flags) {
  return InContext([&](ContextState& context) {
    return flags > 1 ? kInvalid : Give(stream, context.streams.Add({.blocking = flags == 0}));
  });
}

Result cuStreamDestroy_v2(Stream stream) {
  return InContext([&](ContextState& context) {
    context.Finish(stream);
    return context.streams.Remove(stream);
  });
}

Result cuStreamSynchronize(Stream stream) {
  return InContext([&](ContextState& context) { return context.Finish(stream); });
}

Result cuStreamIsCapturing(Stream stream, int* status) {
  return InContext([&](ContextState& context) {
    stream = context.Find(stream);
    if (stream == nullptr) return kInvalidHandle;
    return Give(status, !stream->capture ? 0 : stream->capture_spoiled ? 2 : 1);
  });
}

Result cuStreamBeginCapture_v2(Stream stream, int mode) {
  return InContext([&](ContextState& context) {
    if (stream == nullptr) return kCaptureUnsupported;
    if (!context.streams.Has(stream)) return kInvalidHandle;
    if (mode < 0 || mode > 2) return kInvalid;
    if (stream->capture) return kIllegalState;
    stream->capture = GraphState{};
    return kOk;
  });
}

Result cuStreamEndCapture(Stream stream, Graph* graph) {
  return InContext([&](ContextState& context) {
    if (!context.streams.Has(stream)) return kInvalidHandle;
    if (!stream->capture) return kIllegalState;
    GraphState captured = *std::exchange(stream->capture, std::nullopt);
    if (std::exchange(stream->capture_spoiled, false)) return kCaptureInvalidated;
    return Give(graph, context.graphs.Add(std::move(captured)));
  });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  if (mode == nullptr || *mode < 0 || *mode > kRelaxedCapture) return kInvalid;
  std::swap(*mode, capture_mode);
  return kOk;
}

Result cuGraphCreate(Graph* graph, unsigned flags) {
  return InContext([&](ContextState& context) {
    return flags != 0 ? kInvalid : Give(graph, context.graphs.Add({}));
  });
}

Result cuGraphAddKernelNode_v2(GraphNode* node, Graph graph, const GraphNode* dependencies,
                               size_t count, const KernelParameters* launch) {
  return InContext([&](ContextState& context) {
    if (!context.graphs.Has(graph)) return kInvalid;
    GraphNodeState added = {.dependencies = {dependencies, dependencies + count}};
    for (const GraphNode before : added.dependencies) {
      const auto is_before = [&](const auto& known) { return known.get() == before; };
      if (std::ranges::none_of(graph->nodes, is_before)) return kInvalid;
    }
    if (const Result result = MakeLaunch(context, *launch, added.work); result != kOk)
      return result;
    return Give(
        node, graph->nodes.emplace_back(std::make_shared<GraphNodeState>(std::move(added))).get());
  });
}

Result cuGraphInstantiateWithFlags(GraphExec* executable, Graph graph, uint64_t flags) {
  return NotCapturing([&](ContextState& context) {
    if (!context.graphs.Has(graph) || flags != 0) return kInvalid;
    if (std::ssize(context.executables.all()) >= Setting("HONE_TEST_MOST_GRAPHS", 1000)) {
      return Result::kOutOfMemory;
    }
    return Give(executable, context.executables.Add(graph->InOrder()));
  });
}

Result cuGraphDestroy(Graph graph) {
  return InContext([&](ContextState& context) { return context.graphs.Remove(graph); });
}

Result cuGraphLaunch(GraphExec executable, Stream stream) {
  return InContext([&](ContextState& context) {
    if (!context.executables.Has(executable)) return kInvalid;
    const Stream queue = context.Find(stream);
    if (queue != nullptr && queue->capture) return context.OutsideCapture();
    ++submissions;
    Result result = context.Queue(stream, [&context] {
      context.fixed_clock += test_driver::kGraphLaunchSeconds;
      return kOk;
    });
    for (const Work& work : executable->work) result = context.Queue(stream, work);
    return result;
  });
}

Result cuGraphExecDestroy(GraphExec executable) {
  return NotCapturing(
      [&](ContextState& context) { return context.executables.Remove(executable); });
}

Result cuEventCreate(Event* event, unsigned flags) {
  return InContext([&](ContextState& context) {
    return flags != 0 ? kInvalid : Give(event, context.events.Add({}));
  });
}

Result cuEventRecord(Event event, Stream stream) {
  return NotCapturing([&](ContextState& context) {
    if (!context.events.Has(event)) return kInvalidHandle;
    *event = {.stream = stream, .recorded = true};
    return context.Queue(stream, [event, &context] {
      const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
      event->reached = Setting("HONE_TEST_FIXED_TIMES", 0) == 1 ? context.fixed_clock : now.count();
      return kOk;
    });
  });
}

Result cuEventSynchronize(Event event) {
  return NotCapturing([&](ContextState& context) {
    if (!context.events.Has(event)) return kInvalidHandle;
    return event->recorded && !event->reached ? context.Finish(event->stream) : kOk;
  });
}

Result cuEventElapsedTime(float* milliseconds, Event start, Event end) {
  return InContext([&](ContextState& context) {
    for (const Event event : {start, end}) {
      if (!context.events.Has(event) || !event->recorded) return kInvalidHandle;
      if (!event->reached) return kNotReady;
    }
    return Give(milliseconds, static_cast<float>(1e3 * (*end->reached - *start->reached)));
  });
}

}  // extern "C"

}  // namespace hone::cu
