#pragma once

#include <functional>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "bench/harness/side.h"

namespace hone::bench {

const dnnl::engine& Engine();
dnnl::stream& Stream();

// A tensor in the workload's own layout, and its place in a primitive.
struct Operand {
  int argument;  // DNNL_ARG_...
  dnnl::memory::desc layout;
  void* data;
  bool constant = false;
  bool free = false;  // Whether the primitive accepts `any` as this operand's layout.
};

// Describes a primitive, given a layout for each operand and attributes to add to. It returns an
// empty descriptor where oneDNN has no implementation.
using Describe = std::function<dnnl::primitive_desc(const std::vector<dnnl::memory::desc>&,
                                                    dnnl::primitive_attr)>;

// Enters every implementation of a primitive, with each free operand both in its own layout and in
// the one that the implementation prefers. Constants are reordered once, the rest in every call.
void EnterPrimitive(const std::vector<Operand>& operands, const Describe& describe,
                    Contest& contest);

}  // namespace hone::bench
