#pragma once

#include "common/plan/core/plan.h"

namespace hone {

// Moves to registers each of a launch's shared buffers from which every thread reads only what it
// has computed itself. Lanes that have combined their parts of a reduction all have its result.
// The nests inside `outermost` must be in the plan already.
void KeepInRegisters(const Nest& outermost, Plan& plan);

}  // namespace hone
