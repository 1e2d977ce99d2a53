#pragma once

#include <map>

#include "builder_worker/cpu/frame.h"
#include "builder_worker/cpu/pieces.h"

namespace hone::cpu {

// Emits the code that works on the accumulators of one Reduce statement, which live in registers.
class Accumulators {
 public:
  // Emits code that sets each accumulator to the identity of the reduction.
  Accumulators(Frame& frame, const tile::Reduce& reduce);

  void Add(const tile::Accumulate& accumulate);
  void TakeSubtotal(const tile::Subtotal& subtotal);

  // Returns the finished reduction at a piece of `shape`, combining the accumulators and lanes that
  // hold parts of it. `shape` has only the dimensions that are not reduced.
  llvm::Value* Fold(const tile::Shape& shape, const Piece& piece);

 private:
  void AddTerms(const tile::Accumulate& accumulate, PieceEmitter& pieces);
  void AddProducts(const tile::Accumulate& accumulate, PieceEmitter& pieces);
  void EndStep(bool forget_loads);
  llvm::Value* Slot(const tile::Shape& shape, const Piece& piece) const;
  llvm::Value* Combine(llvm::Value* a, llvm::Value* b);

  Frame& frame_;
  const tile::Reduce& reduce_;
  llvm::Type* type_;
  std::map<Piece, llvm::Value*> slots_;
  bool in_halves_ = false;  // An instruction keeps two sums of 16 bits in each lane.
  // The subtotals are kept in memory, by volatile accesses, so that they take no registers.
  llvm::Type* subtotal_type_ = nullptr;
  std::map<Piece, llvm::Value*> subtotals_;
};

}  // namespace hone::cpu
