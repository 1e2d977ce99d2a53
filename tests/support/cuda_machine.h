#pragma once

// What an emulated kernel asks of the emulator. Kernels include this, so it includes nothing.
namespace hone::emulation {

struct Size {
  unsigned x, y, z;
};

enum class Element { kF16, kBF16, kTF32, kI8, kU8 };

// One lane's operands of an mma.sync.
struct Product {
  int m, n, k;
  Element a_type, b_type;
  void* c[4];
  unsigned a[4];
  unsigned b[2];
};

struct Machine {
  Size thread, block, block_size, grid_size;
  unsigned char* shared;

  void (*check)(const void* address, int bytes, bool write);
  // Counts an access of the instruction at `site`. A lane that is masked off has no bytes.
  void (*count)(const void* site, const void* address, int bytes, bool write);
  void (*barrier)();
  void (*trap)();
  void (*copy)(void* to, const void* from, int bytes, bool present);
  void (*commit)();
  void (*await)(int pending);
  void (*shuffle)(unsigned long long* bits, int lanes);
  void (*load_matrices)(unsigned* words, int count, bool transposed, const void* row);
  void (*multiply)(Product* product);
};

}  // namespace hone::emulation
