#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/target/target.h"

namespace llvm {
class Function;
class LLVMContext;
class Module;
class TargetMachine;
}  // namespace llvm

namespace hone {

// LLVM's optimiser and code generator for one CPU target, which need not be this host. Code uses
// the target's listed features and no others, and is tuned for its model. Only one thread may use a
// Machine at a time.
class Machine {
 public:
  static absl::StatusOr<Machine> For(const Target& target);
  Machine(Machine&&) noexcept;
  ~Machine();

  std::unique_ptr<llvm::Module> NewModule(llvm::LLVMContext& context) const;

  // Gives a function the target's attributes, which include permission to use the widest vectors.
  void Configure(llvm::Function& function) const;

  // Verifies the module and runs the few passes that explicit vector code needs. Nothing is
  // inlined, unrolled or vectorised. With `recurs`, what one iteration of a loop stores and the
  // next one loads stays in a register.
  void Optimize(llvm::Module& module, bool recurs = false) const;

  // These return the object file and the assembly text. Each leaves the module unfit for further
  // use.
  std::string EmitObject(llvm::Module& module) const;
  std::string EmitAssembly(llvm::Module& module) const;

 private:
  Machine(std::unique_ptr<llvm::TargetMachine> machine, std::string tuning);

  std::unique_ptr<llvm::TargetMachine> machine_;
  std::string tuning_;  // The CPU model whose latencies guide the choice and order of instructions.
};

}  // namespace hone
