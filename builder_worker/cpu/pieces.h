#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "builder_worker/cpu/frame.h"

namespace hone::cpu {

// A piece is the part of a tile that one register holds. It is named by its position along each
// dimension; along the vector dimension, that is the position of its first lane.
using Piece = absl::InlinedVector<int64_t, 4>;

// Emits the values of one statement, piece by piece. Each is emitted only when it is first needed,
// which keeps few of them live at once. A value that is the same in all lanes is a scalar.
class PieceEmitter {
 public:
  // `accumulator` must return the finished reduction at a piece, for values that read it.
  PieceEmitter(Frame& frame, const tile::Shape& shape,
               absl::FunctionRef<llvm::Value*(const Piece&)> accumulator);

  // Returns all the pieces of a shape, with the last dimension changing fastest.
  static std::vector<Piece> PiecesOf(const tile::Shape& shape);

  int lanes() const { return vector_ < 0 ? 0 : shape_.lanes; }
  // Returns how many of the piece's lanes lie inside the tile.
  int CountAt(const Piece& piece) const;

  llvm::Value* Evaluate(const Value& value, const Piece& piece);

  // Emits the test that all the conditions hold. Returns null if they always do, a constant false
  // if they never do, and otherwise a scalar or a vector of i1.
  llvm::Value* Mask(std::span<const Condition> conditions, const Piece& piece);
  static bool IsNever(const llvm::Value* mask);

  // Returns a vector that has, for each lane, `depth` consecutive values along `dimension` side by
  // side, as a dot-product instruction takes them. Values past the tile's end are 0 if `zero_tail`
  // is set, and otherwise may be anything.
  llvm::Value* Interleaved(const Value& value, Piece piece, int dimension, int depth,
                           bool zero_tail);

  void Store(const Assignment& store, std::span<const Condition> mask);

 private:
  Var VectorVar() const { return shape_.dimensions[vector_].var; }

  // At substitutes the piece's position into an index, except for the vector dimension's variable.
  // AtLane takes that result and substitutes one lane's position for the remaining variable.
  Index At(const Index& index, const Piece& piece) const;
  Index AtLane(const Index& index, const Piece& piece, int lane) const;

  // Returns how far `index`, a result of At, moves from lane to lane, if that is constant.
  std::optional<int64_t> LaneStride(const Index& index, const Piece& piece) const;

  // Returns a dimension along which `offset` is contiguous although it strides across the lanes, so
  // that a transpose would serve the access. Returns -1 if there is none.
  int ContiguousDimension(const Index& offset) const;

  uint64_t DimensionsOf(const ValueNode& node);
  llvm::Value* Compute(const ValueNode& node, const Piece& piece);
  llvm::Value* Operation(const ValueNode& node, const Piece& piece);
  llvm::Value* Lanes(const Index& index, const Piece& piece, Type type);
  llvm::Value* Load(const ValueNode& load, const Piece& piece);
  llvm::Value* ShuffledLoad(const ValueNode& load, const Piece& piece, const Address& first,
                            int stride);
  llvm::Value* TransposedLoad(const ValueNode& load, const Piece& piece, int dimension);
  llvm::Value* Gather(const ValueNode& load, const Piece& piece, llvm::Value* extra,
                      llvm::Value* mask);
  llvm::Value* LoadOfRuns(const ValueNode& load, const Piece& piece);
  llvm::Value* AdjacentLoad(const ValueNode& load, const Piece& piece, int dimension, int depth);
  llvm::Value* Adjacent(const Value& value, const Piece& piece, int dimension, int depth);
  void TransposedStore(const Assignment& store, std::span<const Condition> mask, int dimension);
  bool MasksRows(std::span<const Condition> conditions, int dimension) const;
  llvm::Value* RowMask(std::span<const Condition> conditions, const Piece& corner, int dimension,
                       int lane);
  llvm::Value* Both(llvm::Value* first, llvm::Value* second);
  llvm::Value*& Known(const ValueNode& node, Piece piece);

  Frame& frame_;
  llvm::IRBuilder<>& builder_;
  const tile::Shape& shape_;
  absl::FunctionRef<llvm::Value*(const Piece&)> accumulator_;
  int vector_ = -1;  // The position of the vector dimension in the shape, or -1 if it has none.
  absl::flat_hash_map<const ValueNode*, uint64_t> dimensions_;
  absl::flat_hash_map<std::pair<const ValueNode*, Piece>, llvm::Value*> known_;
};

}  // namespace hone::cpu
