#pragma once

namespace llvm {
class Function;
}  // namespace llvm

namespace hone {

// In each innermost loop that has few addresses, gives each a pointer that moves with the loop, so
// that an access is that pointer and a constant. The loop's counter goes if only its end needs it.
// It expects the emitter's addresses, whose last term is the innermost, with invariants hoisted.
void StepPointers(llvm::Function& function);

}  // namespace hone
