// These are ONNX Runtime's operators on weights of 2, 4 or 8 bits, which have a scale and a zero
// point for each block of elements.

#include "client/onnx/blocked_product.h"
#include "client/onnx/node.h"
#include "client/onnx/stages.h"

namespace hone::importer {
namespace {

int64_t BitsOf(Node& node) {
  const int64_t bits = node.Int("bits", 4);
  Support(bits == 2 || bits == 4 || bits == 8, "hone lacks weights of $0 bits", bits);
  return bits;
}

int64_t BlockSizeOf(Node& node, std::optional<int64_t> otherwise = std::nullopt) {
  const int64_t block = node.Int("block_size", otherwise);
  Require(block >= 8 && block % 8 == 0 && block <= kMaxElements, "block_size is $0", block);
  return block;
}

// Returns an input in this shape. Exporters also write these inputs flat.
const Value& InShape(Node& node, int input, const Shape& shape) {
  const Value& given = node.In(input);
  Require(given.elements() == Elements(shape), "input $0 has the shape $1, and needs $2", input,
          Show(given.shape), Show(shape));
  return Reshaped(node.writer, given, shape);
}

void MatMulNBits(Node& node) {
  constexpr int64_t kEightBitLevel = 4;
  Support(node.Int("weight_prepacked", 0) == 0, "hone lacks weights that are packed for a GPU");
  Support(!node.Has(4), "hone lacks the input g_idx");
  const int64_t bits = BitsOf(node);
  BlockedWeights weights = {node.Int("K"), node.Int("N"), BlockSizeOf(node), bits};
  Require(Elements({weights.depth, weights.width}) != 0, "it has no weights");
  Require(node.In(1).type == Type::kU8, "its weights must be uint8");
  const Dim width = weights.width;
  const Dim blocks = Ceiling(weights.depth, weights.block);
  const Value& bytes = InShape(node, 1, {width, blocks * (weights.block * bits / 8)});
  weights.code = [&](const auto& row, const auto& column) {
    return PackedField(bytes, {column, row}, bits);
  };
  const Value& scales = node.writer.AsWeights(InShape(node, 2, {width, blocks}));
  weights.scale = [&](const auto& block, const auto& column) { return scales({column, block}); };
  weights.common_zero = 1 << (bits - 1);
  if (node.Has(3)) {
    const bool packed = node.In(3).type == Type::kU8;
    const Value& zeros = InShape(node, 3, {width, packed ? Ceiling(blocks * bits, 8) : blocks});
    weights.zero = [&zeros, packed, bits](const auto& block, const auto& column) {
      return packed ? Cast(Type::kU8, PackedField(zeros, {column, block}, bits))
                    : zeros({column, block});
    };
  }
  // The levels between allow f16 and bf16, which are no faster than f32 on most processors.
  const bool eight_bit = node.Int("accuracy_level", 0) == kEightBitLevel;
  Operand product = {&BlockedProduct(node.writer, node.In(0), weights,
                                     eight_bit ? ActivationBits::kEight : ActivationBits::kAll)};
  if (node.Has(5)) product = node.Delegate("Add", {product, node.OperandOf(5)}, {});
  node.Set(*product.value);
}

// The rows are gathered first, so only those are turned into floats.
void GatherBlockQuantized(Node& node) {
  node.AcceptFourBits();
  const Value& data = node.In(0, 1);
  const Value& indices = node.In(1);
  const Value& scales = node.In(2);
  const bool four_bit = node.OperandOf(0).four_bit;
  Require(four_bit || data.type == Type::kU8, "its data must be int4, uint4 or uint8");
  const int64_t bits = BitsOf(node);
  const int64_t block = BlockSizeOf(node, 128);
  const int axis = NormalAxis(node.Int("gather_axis", 0), data.rank());
  const int blocked = NormalAxis(node.Int("quantize_axis", 1), data.rank());
  const auto integer = [&](const Value& source, const Indices& at) {
    return four_bit ? Cast(Type::kI32, source(at)) : PackedField(source, at, bits);
  };

  Shape whole = data.shape;
  if (!four_bit) whole.back() *= 8 / bits;
  Shape blocks = whole;
  blocks[blocked] = Ceiling(whole[blocked], block);
  Require(scales.shape == blocks, "its scales need the shape $0", Show(blocks));
  const Shape shape = Joined(Joined(Part(whole, 0, axis), indices.shape), Part(whole, axis + 1));
  const Indices own = OwnAxes(shape.size());
  const std::string row =
      Format("($0 + $1 if $0 < 0 else $0)",
             Cast(Type::kI64, indices(Part(own, axis, axis + indices.rank()))), whole[axis]);
  const Indices at = Joined(Joined(Part(own, 0, axis), {row}), Part(own, axis + indices.rank()));
  Indices in_block = at;
  in_block[blocked] = Quotient(at[blocked], block);
  std::string zero = Cat(four_bit ? 0 : 1 << (bits - 1));
  if (node.Has(3)) {
    if (!four_bit) blocks.back() = Ceiling(blocks.back() * bits, 8);
    Require(node.In(3).shape == blocks && node.In(3).type == data.type,
            "its zero points need the data's type and the shape $0", Show(blocks));
    zero = integer(node.In(3), in_block);
  }
  // Unlike Gather, this operator gives zeros for an index that is out of range.
  node.Set(node.writer.Compute(
      shape, Format("f32($0 - $1) * $2 if 0 <= $3 < $4 else 0", integer(data, at), zero,
                    scales(in_block), row, whole[axis])));
}

}  // namespace

OperatorTable BlockQuantisationOperators() {
  return {{"com.microsoft.GatherBlockQuantized", GatherBlockQuantized},
          {"com.microsoft.MatMulNBits", MatMulNBits}};
}

}  // namespace hone::importer
