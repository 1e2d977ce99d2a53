#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "builder_worker/cpu/frame.h"

namespace hone::cpu {

// The part of a tile that one register holds: a position along each dimension, which along the
// vector dimension is that of the first lane.
using Piece = absl::InlinedVector<int64_t, 4>;

// Emits the values of one statement, piece by piece and each only when it is first wanted. That
// order keeps few of them live. A value that is the same in all lanes is a scalar.
class PieceEmitter {
 public:
  // `accumulator` gives the finished reduction at a piece.
  PieceEmitter(Frame& frame, const tile::Shape& shape,
               absl::FunctionRef<llvm::Value*(const Piece&)> accumulator);

  // All pieces, with the last dimension changing fastest.
  static std::vector<Piece> PiecesOf(const tile::Shape& shape);

  int lanes() const { return vector_ < 0 ? 0 : shape_.lanes; }
  int CountAt(const Piece& piece) const;  // The lanes that are in the tile.

  llvm::Value* Evaluate(const Value& value, const Piece& piece);

  // Whether all the conditions hold: null if they always do, a constant false if never, and
  // otherwise a scalar or a vector.
  llvm::Value* Mask(std::span<const Condition> conditions, const Piece& piece);
  static bool IsNever(const llvm::Value* mask);

  // For each lane, `depth` values along `dimension` side by side. Those past the tile's end are 0.
  llvm::Value* Interleaved(const Value& value, Piece piece, int dimension, int depth);

  void Store(const Assignment& store, std::span<const Condition> mask);

 private:
  Var VectorVar() const { return shape_.dimensions[vector_].var; }

  // The index at a piece, still in terms of the vector dimension, and at one of its lanes.
  Index At(const Index& index, const Piece& piece) const;
  Index AtLane(const Index& index, const Piece& piece, int lane) const;

  // How far `index`, already at the piece, moves from lane to lane, if that is constant.
  std::optional<int64_t> LaneStride(const Index& index, const Piece& piece) const;

  // A dimension, other than the vector one, along which the offset is contiguous; -1 if none.
  int ContiguousDimension(const Index& offset) const;

  uint64_t DimensionsOf(const ValueNode& node);
  llvm::Value* Compute(const ValueNode& node, const Piece& piece);
  llvm::Value* Operation(const ValueNode& node, const Piece& piece);
  llvm::Value* Lanes(const Index& index, const Piece& piece, Type type);
  llvm::Value* Load(const ValueNode& load, const Piece& piece);
  llvm::Value* TransposedLoad(const ValueNode& load, const Piece& piece, int dimension);
  llvm::Value* Gather(const ValueNode& load, const Piece& piece, llvm::Value* extra,
                      llvm::Value* mask);
  void TransposedStore(const Assignment& store, int dimension);
  llvm::Value*& Known(const ValueNode& node, Piece piece);

  Frame& frame_;
  llvm::IRBuilder<>& builder_;
  const tile::Shape& shape_;
  absl::FunctionRef<llvm::Value*(const Piece&)> accumulator_;
  int vector_ = -1;  // The vector dimension.
  absl::flat_hash_map<const ValueNode*, uint64_t> dimensions_;
  absl::flat_hash_map<std::pair<const ValueNode*, Piece>, llvm::Value*> known_;
};

}  // namespace hone::cpu
