#pragma once

#include <map>

#include "builder_worker/cpu/frame.h"
#include "builder_worker/cpu/pieces.h"

namespace hone::cpu {

// The registers of a Reduce.
class Accumulators {
 public:
  // Sets each to the identity.
  Accumulators(Frame& frame, const tile::Reduce& reduce);

  void Add(const tile::Accumulate& accumulate);
  void TakeSubtotal(const tile::Subtotal& subtotal);

  // The result at a piece of `shape`, which has only the dimensions that are not reduced.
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
  // The subtotals are kept in memory, by volatile accesses, so that they take no registers.
  llvm::Type* subtotal_type_ = nullptr;
  std::map<Piece, llvm::Value*> subtotals_;
};

}  // namespace hone::cpu
