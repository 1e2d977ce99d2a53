// Holds hone's declarations of the driver API against NVIDIA's own.

#include <cuda.h>
#include <gtest/gtest.h>

#include <bit>
#include <string>
#include <type_traits>

#include "common/cuda/driver.h"

namespace hone::cu {
namespace {

// The bytes of a parameter, and of what it points to where that is a number or a pointer.
template <typename T>
std::string Sizes() {
  using Pointee = std::remove_cv_t<std::remove_pointer_t<T>>;
  if constexpr (std::is_pointer_v<T> && std::is_scalar_v<Pointee> &&
                !std::is_same_v<Pointee, char>) {
    return (std::is_floating_point_v<Pointee> ? "*f" : "*") + std::to_string(sizeof(Pointee)) + " ";
  } else {
    return std::to_string(sizeof(T)) + " ";
  }
}

template <typename Returned, typename... Parameters>
std::string SizesOf(Returned (* /*function*/)(Parameters...)) {
  return (Sizes<Returned>() + ... + Sizes<Parameters>());
}

#define HONE_QUOTED(text) #text
#define HONE_EXPANDED(text) HONE_QUOTED(text)

// Drivers before CUDA 12.8 have only the first version, which all later ones keep.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float*, CUevent, CUevent);  // NOLINT

// Before CUDA 13 the plain name is that of the first version, which knows nothing of MIG.
#ifndef cuDeviceGetUuid
#define cuDeviceGetUuid cuDeviceGetUuid_v2  // NOLINT
#endif
static_assert(sizeof(Uuid) == sizeof(CUuuid));

TEST(DeclarationsTest, EachFunctionHasTheSymbolAndTheParametersOfNvidias) {
#define HONE_COMPARE(name, suffix, ...)                      \
  EXPECT_STREQ("cu" #name #suffix, HONE_EXPANDED(cu##name)); \
  EXPECT_EQ(SizesOf(decltype(Driver::name){}), SizesOf(decltype(&cu##name){})) << #name;
  HONE_CUDA_FUNCTIONS(HONE_COMPARE)
}

constexpr bool Same(auto ours, auto theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}

static_assert(Same(Result::kInvalidValue, CUDA_ERROR_INVALID_VALUE));
static_assert(Same(Result::kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY));
static_assert(Same(Result::kStubLibrary, CUDA_ERROR_STUB_LIBRARY));
static_assert(Same(Result::kNoDevice, CUDA_ERROR_NO_DEVICE));
static_assert(Same(Result::kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS));
static_assert(Same(Result::kLaunchTimeout, CUDA_ERROR_LAUNCH_TIMEOUT));
static_assert(Same(Result::kAssert, CUDA_ERROR_ASSERT));
static_assert(Same(Result::kHardwareStackError, CUDA_ERROR_HARDWARE_STACK_ERROR));
static_assert(Same(Result::kIllegalInstruction, CUDA_ERROR_ILLEGAL_INSTRUCTION));
static_assert(Same(Result::kMisalignedAddress, CUDA_ERROR_MISALIGNED_ADDRESS));
static_assert(Same(Result::kInvalidAddressSpace, CUDA_ERROR_INVALID_ADDRESS_SPACE));
static_assert(Same(Result::kInvalidPc, CUDA_ERROR_INVALID_PC));
static_assert(Same(Result::kLaunchFailed, CUDA_ERROR_LAUNCH_FAILED));
static_assert(Same(Result::kSystemDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH));

static_assert(Same(Attribute::kClockKilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE));
static_assert(Same(Attribute::kMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
static_assert(Same(Attribute::kComputeMode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE));
static_assert(Same(Attribute::kMemoryClockKilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE));
static_assert(Same(Attribute::kMemoryBusBits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
static_assert(Same(Attribute::kL2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
static_assert(Same(Attribute::kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
static_assert(Same(Attribute::kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
static_assert(Same(Attribute::kVirtualMemory,
                   CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED));

static_assert(Same(kExclusiveProcessMode, CU_COMPUTEMODE_EXCLUSIVE_PROCESS));
static_assert(Same(kMostDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
static_assert(Same(kNonBlockingStream, CU_STREAM_NON_BLOCKING));
static_assert(Same(kThreadLocalCapture, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
static_assert(Same(kRelaxedCapture, CU_STREAM_CAPTURE_MODE_RELAXED));
static_assert(Same(kMinimumGranularity, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
static_assert(Same(Access::kReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));

TEST(DeclarationsTest, StructuresMeanTheSameToNvidia) {
  const auto properties =
      std::bit_cast<CUmemAllocationProp>(AllocationProperties{.location = {.device = 7}});
  EXPECT_EQ(properties.type, CU_MEM_ALLOCATION_TYPE_PINNED);
  EXPECT_EQ(properties.requestedHandleTypes, CU_MEM_HANDLE_TYPE_NONE);
  EXPECT_EQ(properties.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
  EXPECT_EQ(properties.location.id, 7);

  const auto access =
      std::bit_cast<CUmemAccessDesc>(AccessDescription{{.device = 7}, Access::kRead});
  EXPECT_EQ(access.location.id, 7);
  EXPECT_EQ(access.flags, CU_MEM_ACCESS_FLAGS_PROT_READ);

  void* parameter = nullptr;
  const auto launch = std::bit_cast<CUDA_KERNEL_NODE_PARAMS>(KernelParameters{
      .grid = {1, 2, 3}, .block = {4, 5, 6}, .shared_bytes = 7, .parameters = &parameter});
  EXPECT_EQ(launch.gridDimX, 1);
  EXPECT_EQ(launch.blockDimZ, 6);
  EXPECT_EQ(launch.sharedMemBytes, 7);
  EXPECT_EQ(launch.kernelParams, &parameter);
}

}  // namespace
}  // namespace hone::cu
