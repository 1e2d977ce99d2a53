#pragma once

namespace llvm {
class Function;
}  // namespace llvm

namespace hone {

// Reduces the strength of address arithmetic. In each innermost loop that has few addresses, each
// address gets a pointer that advances with the loop, so that an access is that pointer plus a
// constant. The loop's counter is removed if only the exit test still needs it. Addresses must be
// in the emitter's form, with the innermost loop's term last and invariants already hoisted.
void StepPointers(llvm::Function& function);

}  // namespace hone
