#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/target/target.h"
#include "common/workload/expr.h"
#include "common/workload/scalar.h"

namespace hone {

struct Setting {
  const char* name;
  Target target;
  int lanes;
  bool emulate_scalef = false;  // Emit what AVX-512 gets, and run it on any host.
};

// out = op(a, b), or op(a, constant). A comparison's result is stored as a u8.
struct Case {
  Op op;
  Type from;
  Type to;
  std::optional<Scalar> constant;
  std::optional<Scalar> folded;  // This stands for `a`, so that LLVM computes the result.
  void (*function)(const void* a, const void* b, void* out) = nullptr;
};

bool IsUnary(Op op);

// Compiles each case for one vector, loads it, and sets its `function`.
void Compile(std::vector<Case>& cases, const Setting& setting);

std::string AssemblyOf(const std::vector<Case>& cases, const Setting& setting);

}  // namespace hone
