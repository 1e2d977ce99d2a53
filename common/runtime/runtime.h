#pragma once

#include <cstdint>

// Kernels run on this thread pool and allocator, in a runner and in a built library alike. The code
// is linked into every built library, so it uses libc alone. A program may hold many copies of it,
// from several releases: the symbols are weak, and their version changes with their meaning or with
// the pool's layout.
#define HONE_RUNTIME_API extern "C" __attribute__((visibility("hidden")))
// Marks a definition. A weak declaration would not draw its object out of a static library.
#define HONE_RUNTIME_DEFINITION __attribute__((weak))

// Runs `task` once for each worker number, on the process's one thread pool. A worker number keeps
// its thread from call to call unless that thread is late, and number 0 runs on the caller's. Tasks
// see the caller's rounding and denormal modes. A caller that finds the pool busy runs its tasks
// itself.
HONE_RUNTIME_API void HoneV1ParallelFor(void (*task)(void* closure, int32_t worker), void* closure,
                                        int32_t workers);

// This is a SortFunction, as common/kernel/abi.h describes it.
HONE_RUNTIME_API void HoneV1Sort(const void* keys, int32_t key, int64_t length, int32_t* order,
                                 int64_t count, void* work);

// Starts the threads that a call with `workers` tasks would start, within HoneV1UsableCores. After
// this such a call opens no file and allocates nothing; its only system calls are futex,
// sched_yield, sched_getaffinity, sched_setaffinity, getcpu, clock_gettime and clock_nanosleep.
HONE_RUNTIME_API void HoneV1ReserveThreads(int32_t workers);

// Makes idle threads sleep now, rather than after a millisecond of spinning.
HONE_RUNTIME_API void HoneV1Rest();

// Returns the number of cores in this thread's affinity mask, or the cgroup's CPU quota rounded up
// if that is less.
HONE_RUNTIME_API int32_t HoneV1UsableCores();

// Returns page-aligned memory for a kernel's constants or scratch, or null if there is none. It is
// on huge pages if it is large enough to gain from them. It is HoneV1MappedBytes(bytes) long, and
// an inaccessible page lies on each side.
HONE_RUNTIME_API void* HoneV1Allocate(int64_t bytes);
HONE_RUNTIME_API int64_t HoneV1MappedBytes(int64_t bytes);
HONE_RUNTIME_API void HoneV1Free(void* memory, int64_t bytes);
