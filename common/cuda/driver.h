#pragma once

#include <cstddef>
#include <cstdint>

#include "common/runtime/error_message.h"

// This file declares the part of NVIDIA's driver API that hone uses, so that hone builds without a
// CUDA toolkit and runs without a driver. Built libraries hold this code, so it uses libc alone. A
// device pointer is a `char*`, which must never be dereferenced.
namespace hone::cu {

// NOLINTBEGIN(performance-enum-size)
enum class Result : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kStubLibrary = 34,
  kNoDevice = 100,
  kIllegalAddress = 700,
  kLaunchTimeout = 702,
  kAssert = 710,
  kHardwareStackError = 714,
  kIllegalInstruction = 715,
  kMisalignedAddress = 716,
  kInvalidAddressSpace = 717,
  kInvalidPc = 718,
  kLaunchFailed = 719,
  kSystemDriverMismatch = 803,
};

enum class Attribute : int {
  kClockKilohertz = 13,
  kMultiprocessors = 16,
  kComputeMode = 20,
  kMemoryClockKilohertz = 36,
  kMemoryBusBits = 37,
  kL2Bytes = 38,
  kCapabilityMajor = 75,
  kCapabilityMinor = 76,
  kVirtualMemory = 102,
};

enum class Access : int { kRead = 1, kReadWrite = 3 };
// NOLINTEND(performance-enum-size)

inline constexpr int kExclusiveProcessMode = 3;
inline constexpr int kMostDynamicSharedBytes = 8;  // This is an attribute of a function.
inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr int kThreadLocalCapture = 1;
inline constexpr int kRelaxedCapture = 2;
inline constexpr int kMinimumGranularity = 0;

struct Location {
  int type = 1;  // This is CU_MEM_LOCATION_TYPE_DEVICE.
  int device;
};

struct AllocationProperties {
  int type = 1;  // This is CU_MEM_ALLOCATION_TYPE_PINNED.
  int handle_types = 0;
  Location location;
  void* windows_only = nullptr;
  uint64_t flags = 0;
};

struct AccessDescription {
  Location location;
  Access access;
};

// Identifies a GPU, or one instance of a GPU that MIG divides.
struct Uuid {
  unsigned char bytes[16];
};

using Context = struct ContextState*;
using Module = struct ModuleState*;
using Function = struct FunctionState*;
using Stream = struct StreamState*;
using Event = struct EventState*;
using Graph = struct GraphState*;
using GraphNode = struct GraphNodeState*;
using GraphExec = struct GraphExecState*;

// Describes one launch, as a node of a graph takes it.
struct KernelParameters {
  Function function;
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void** parameters;
  void** extra = nullptr;
  void* kernel = nullptr;  // This and the context serve only where there is no function.
  Context context = nullptr;
};

// Each row gives a function's name after "cu", the suffix of its symbol, and its parameters.
#define HONE_CUDA_FUNCTIONS(F)                                                                  \
  F(Init, , unsigned flags)                                                                     \
  F(DriverGetVersion, , int* version)                                                           \
  F(GetErrorName, , Result result, const char** name)                                           \
  F(GetErrorString, , Result result, const char** text)                                         \
  F(DeviceGetCount, , int* count)                                                               \
  F(DeviceGet, , int* device, int ordinal)                                                      \
  F(DeviceGetName, , char* name, int size, int device)                                          \
  F(DeviceGetPCIBusId, , char* id, int size, int device)                                        \
  F(DeviceGetUuid, _v2, Uuid* uuid, int device)                                                 \
  F(DeviceGetAttribute, , int* value, Attribute attribute, int device)                          \
  F(DevicePrimaryCtxRetain, , Context* context, int device)                                     \
  F(DevicePrimaryCtxRelease, _v2, int device)                                                   \
  F(CtxGetCurrent, , Context* context)                                                          \
  F(CtxPushCurrent, _v2, Context context)                                                       \
  F(CtxPopCurrent, _v2, Context* context)                                                       \
  F(CtxGetDevice, , int* device)                                                                \
  F(CtxSynchronize, , void)                                                                     \
  F(ModuleLoadData, , Module* module, const void* image)                                        \
  F(ModuleUnload, , Module module)                                                              \
  F(ModuleGetFunction, , Function* function, Module module, const char* name)                   \
  F(FuncSetAttribute, , Function function, int attribute, int value)                            \
  F(LaunchKernel, , Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,       \
    unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream stream, \
    void** parameters, void** extra)                                                            \
  F(MemGetInfo, _v2, size_t* free, size_t* total)                                               \
  F(MemAlloc, _v2, char** pointer, size_t bytes)                                                \
  F(MemFree, _v2, char* pointer)                                                                \
  F(MemGetAllocationGranularity, , size_t* bytes, const AllocationProperties* properties,       \
    int option)                                                                                 \
  F(MemAddressReserve, , char** pointer, size_t bytes, size_t alignment, char* hint,            \
    uint64_t flags)                                                                             \
  F(MemAddressFree, , char* pointer, size_t bytes)                                              \
  F(MemCreate, , uint64_t* handle, size_t bytes, const AllocationProperties* properties,        \
    uint64_t flags)                                                                             \
  F(MemRelease, , uint64_t handle)                                                              \
  F(MemMap, , char* pointer, size_t bytes, size_t offset, uint64_t handle, uint64_t flags)      \
  F(MemUnmap, , char* pointer, size_t bytes)                                                    \
  F(MemSetAccess, , char* pointer, size_t bytes, const AccessDescription* access, size_t count) \
  F(MemcpyHtoDAsync, _v2, char* to, const void* from, size_t bytes, Stream stream)              \
  F(MemcpyDtoHAsync, _v2, void* to, const char* from, size_t bytes, Stream stream)              \
  F(MemcpyDtoDAsync, _v2, char* to, const char* from, size_t bytes, Stream stream)              \
  F(MemsetD8Async, , char* to, unsigned char value, size_t bytes, Stream stream)                \
  F(StreamCreate, , Stream* stream, unsigned flags)                                             \
  F(StreamDestroy, _v2, Stream stream)                                                          \
  F(StreamSynchronize, , Stream stream)                                                         \
  F(StreamIsCapturing, , Stream stream, int* status)                                            \
  F(StreamBeginCapture, _v2, Stream stream, int mode)                                           \
  F(StreamEndCapture, , Stream stream, Graph* graph)                                            \
  F(ThreadExchangeStreamCaptureMode, , int* mode)                                               \
  F(GraphCreate, , Graph* graph, unsigned flags)                                                \
  F(GraphAddKernelNode, _v2, GraphNode* node, Graph graph, const GraphNode* dependencies,       \
    size_t count, const KernelParameters* launch)                                               \
  F(GraphInstantiateWithFlags, , GraphExec* executable, Graph graph, uint64_t flags)            \
  F(GraphDestroy, , Graph graph)                                                                \
  F(GraphLaunch, , GraphExec executable, Stream stream)                                         \
  F(GraphExecDestroy, , GraphExec executable)                                                   \
  F(EventCreate, , Event* event, unsigned flags)                                                \
  F(EventRecord, , Event event, Stream stream)                                                  \
  F(EventSynchronize, , Event event)                                                            \
  F(EventElapsedTime, , float* milliseconds, Event start, Event end)

struct Driver {
  // Loads and initialises the driver, which then stays loaded. It makes no context. The error
  // says what to install or change.
  bool Open(ErrorMessage& error);

  // Returns whether `result` is success. If not, the message is "cannot <doing>: <the driver's
  // words>".
  bool Check(Result result, const char* doing, ErrorMessage& error) const;

  // Gives 90 for sm_90.
  Result GetCapability(int* capability, int device) const;

#define HONE_MEMBER(name, suffix, ...) Result (*name)(__VA_ARGS__);
  HONE_CUDA_FUNCTIONS(HONE_MEMBER)
#undef HONE_MEMBER

  int version;    // This is the newest CUDA that it supports, as 1000 * major + 10 * minor.
  bool emulated;  // It is hone's test driver, which has no GPU and runs CUDA source on the host.
};

}  // namespace hone::cu
