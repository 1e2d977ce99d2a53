#pragma once

#include <cstdint>

// The test driver sends these to a test_gpu process, which holds one context's memory and runs its
// kernels. Two messages go out, a Command and its data; two come back, a number and data. Addresses
// are those of that process, so the driver's caller cannot dereference them.
namespace hone::test_driver {

struct Command {
  enum class Kind : uint8_t {
    kReserve,  // Gives the address of `bytes` that are inaccessible.
    kRelease,
    kProtect,  // Sets the PROT_ flags in `value`.
    kWrite,    // Writes the data.
    kRead,
    kFill,     // Fills with `value`.
    kCompile,  // Compiles the data. Gives the module's number, or -1.
    kLaunch,   // The data is a LaunchShape, its pointers and a name. Gives a CUresult.
  };

  Kind kind;
  char* address = nullptr;
  uint64_t bytes = 0;
  int64_t value = 0;
};

struct LaunchShape {
  uint32_t grid[3];
  uint32_t block[3];
  int64_t shared_bytes;
  int64_t module;
  int64_t pointers;
};

}  // namespace hone::test_driver
