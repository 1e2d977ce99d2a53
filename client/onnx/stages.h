#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/onnx/workload_writer.h"

// Several families of operators write these stages.

namespace hone::importer {

// Returns `join` of `parts`, where `join` is associative. Work on a stage can grow with the square
// of its reads, so many parts are joined a few at a time.
const Value& JoinInSteps(Sequence parts, absl::FunctionRef<const Value&(const Sequence&)> join);

const Value& Converted(WorkloadWriter& writer, const Value& x, Type type);
const Value& Reshaped(WorkloadWriter& writer, const Value& x, const Shape& shape);
const Value& Transposed(WorkloadWriter& writer, const Value& x, const std::vector<int>& order);
const Value& Concatenated(WorkloadWriter& writer, const Sequence& parts, int axis);
const Value& Stacked(WorkloadWriter& writer, Sequence parts, int new_axis);
Sequence SplitAlong(WorkloadWriter& writer, const Value& x, int axis, const Shape& sizes);

// Returns `chosen` if the one element of `condition` is not 0, and otherwise `other`. Data decides
// each extent in which the two differ.
const Value& OneOf(WorkloadWriter& writer, const Value& condition, const Value& chosen,
                   const Value& other);

// Says where an axis of a tensor lies in a larger or a smaller one.
struct Placement {
  Dim extent;      // This is the result's extent.
  Dim offset = 0;  // The first element goes here. A negative offset cuts elements off.
  int64_t step = 1;
};

// Returns `x` with `fill` around it and between its elements. `places` are for its last axes.
const Value& Padded(WorkloadWriter& writer, const Value& x, const std::vector<Placement>& places,
                    const std::string& fill);

const Value& Softmax(WorkloadWriter& writer, const Value& x, const std::vector<int>& axes);
const Value& LogSoftmax(WorkloadWriter& writer, const Value& x, const std::vector<int>& axes);

// Returns the position along `axis` of the first or last element that is the largest (Op::kMax) or
// the least (Op::kMin).
const Value& PlaceOfExtreme(WorkloadWriter& writer, const Value& x, Op extreme, int axis,
                            bool keep_axis, bool last);

// Returns the index, for an axis of this extent, that an element of `indices` stands for: a
// negative one counts from the end. It has all of them checked, as WorkloadWriter::CheckIndices
// describes.
std::string WrappedIndex(WorkloadWriter& writer, const Value& indices, const Indices& at,
                         const Dim& extent, std::optional<int64_t> coordinate = std::nullopt);

// Returns the point that `indices` holds at `at`, as indices for the axes of `x` from `first` on.
Indices Coordinates(WorkloadWriter& writer, const Value& indices, const Indices& at, const Value& x,
                    int64_t first);

// Describes a sum of products of two tensors, before its types and zero points are chosen.
struct Product {
  const Value* left;
  const Value* right;
  Shape shape;
  Terms terms;
  Indices left_at;
  Indices right_at;

  const Value& Sum(WorkloadWriter& writer) const;
};

// Multiplies as NumPy's matmul does.
Product MatrixProduct(const Value& left, const Value& right);

class Node;

// Convolves with the strides, padding, dilations and groups that the node's attributes give.
Product Convolution(Node& node, const Value& x, const Value& filter, const std::string& fill);

// Returns the sum of the product that `form` makes of a node's first two inputs. `fill` is the text
// to pad the first with. If DequantizeLinear made both inputs, their integers are multiplied
// instead.
using ProductForm = std::function<Product(const Value&, const Value&, const std::string& fill)>;
const Value& MultiplyInputs(Node& node, const ProductForm& form);

// Does the work of AveragePool. With `whole_windows`, count_include_pad also counts the part of a
// window that ceil_mode lets reach past the padding.
void AveragePool(Node& node, bool whole_windows);

// Returns the text of an unsigned field of `bits` bits, as an i32. The bytes hold the fields along
// their last axis, from each byte's low bits on, and the last of `at` counts fields.
std::string PackedField(const Value& bytes, Indices at, int64_t bits);

// Returns the text that reads a vector, or a single number, along `axis` of a stage of this shape.
std::string Along(const Value& vector, int axis, const Shape& stage);

}  // namespace hone::importer
