#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/onnx/model_file.h"
#include "client/onnx/refusal.h"
#include "client/onnx/workload_writer.h"

namespace hone::importer {

// Records how DequantizeLinear made floats from 8-bit integers.
struct Dequantisation {
  const Value* integers;
  const Value* scale;
  const Value* zero;  // It is null if the zero point is 0.
  // The scale and the zero point run along this axis. It is -1 if they are single numbers.
  int axis;
};

// Records how DequantizeLinear made a matrix from constant 4-bit integers, in blocks along `axis`.
struct BlockedDequantisation {
  Dequantisation parts;
  int64_t block;
};

using AttributeViews = std::map<std::string, const Attribute*>;

// An operand is what a name in the graph stands for: a tensor, or a sequence of them.
struct Operand {
  const Value* value = nullptr;
  bool boolean = false;
  // This is the type that the model gives the operand. It may be f16 or bf16 although the value is
  // computed and kept in f32. Node::Set fills it in.
  std::optional<Type> declared;

  std::optional<Dequantisation> dequantised;
  std::optional<BlockedDequantisation> in_blocks;

  std::shared_ptr<const Sequence> sequence;  // A sequence has this and no `value`.
  // If a loop made the sequence, its items lie along the first axis of this instead.
  const Value* stack = nullptr;
  bool four_bit = false;  // The model gives it 4 bits, and its value has 8.

  Type type() const { return declared ? *declared : value->stored; }

  // Returns false for an input that is left out, or whose shape is unknown.
  bool present() const { return value != nullptr || sequence != nullptr; }
};

// An operator writes the stages of one node, and sets the node's outputs.
class Node;
using Operator = std::function<void(Node&)>;

// Gives an operator its node's inputs and attributes. It notes which of them the operator looks at,
// so that a node with one that the operator does not know is refused, and never computed wrongly.
class Node {
 public:
  Node(WorkloadWriter& target, int64_t opset, std::vector<Operand> inputs,
       AttributeViews attributes, size_t outputs);

  WorkloadWriter& writer;

  int64_t opset() const { return opset_; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(outputs_.size()); }

  bool Has(int input);
  const Value& In(int input);
  const Value& In(int input, int least_rank);
  const Operand& OperandOf(int input);
  Operand Optional(int input) { return Has(input) ? OperandOf(input) : Operand(); }
  Sequence AllInputs();

  // These return the elements of an input, and refuse the node unless they are known on import.
  std::vector<int64_t> Integers(int input);
  std::vector<double> Reals(int input);
  int64_t Integer(int input);
  // These are like Integers and Ints, but the elements may also follow from sizes.
  Shape Extents(int input);
  std::optional<Shape> Extents(const std::string& name, int input);

  const Attribute* Find(const std::string& name);
  int64_t Int(const std::string& name, std::optional<int64_t> otherwise = std::nullopt);
  double Real(const std::string& name, double otherwise);
  std::string Text(const std::string& name, const std::string& otherwise);
  std::optional<std::vector<int64_t>> Ints(const std::string& name);
  // Returns a list that older opsets give as an attribute, and newer ones as an input.
  std::optional<std::vector<int64_t>> Ints(const std::string& name, int input);
  // Lets the inputs have 4 bits. Any other operator would take them for 8 bits, and is refused.
  void AcceptFourBits() { accepts_four_bits_ = true; }

  // Accepts attributes that make no difference to hone's result.
  void Ignore(std::initializer_list<const char*> names);

  // Returns the attributes that have not been looked at, so that Delegate can pass them on.
  AttributeViews TakeAttributes();

  // Writes another operator's stages as a part of this node, and gives its first output.
  Operand Delegate(const std::string& op_type, std::vector<Operand> inputs,
                   AttributeViews attributes);
  Operand Delegate(const Operator& lower, std::vector<Operand> inputs, AttributeViews attributes);
  // This is like Delegate, but gives the first `outputs` outputs.
  std::vector<Operand> DelegateAll(const std::string& op_type, std::vector<Operand> inputs,
                                   AttributeViews attributes, size_t outputs);

  // Sets an output, or does nothing if the node lacks it. A u8 value is boolean if the first input
  // is. An f32 value is declared as f16, bf16 or f32 to match the first input of such a type,
  // unless the operand has a declared type already.
  void Set(const Value& value, int output = 0);
  void Set(Operand operand, int output = 0);

  // Returns the outputs, once the operator has run.
  std::vector<Operand> Finish() &&;

 private:
  std::vector<Scalar> Known(int input);
  std::vector<Operand> RunPart(const Operator& lower, std::vector<Operand> inputs,
                               AttributeViews attributes, size_t outputs);

  int64_t opset_;
  std::vector<Operand> inputs_;
  AttributeViews attributes_;
  std::vector<Operand> outputs_;
  int inputs_seen_ = 0;
  bool accepts_four_bits_ = false;
  std::set<std::string> attributes_seen_;
};

using OperatorTable = std::map<std::string, Operator>;

// Returns all the families below as one table. An operator that is not ONNX's own has its domain
// before its name.
const OperatorTable& Operators();

OperatorTable BlockQuantisationOperators();
OperatorTable ColumnOperators();
OperatorTable DeterminantOperators();
OperatorTable ElementwiseOperators();
OperatorTable FusedAttentionOperators();
OperatorTable FusionOperators();
OperatorTable GridOperators();
OperatorTable GroupedAttentionOperators();
OperatorTable IndexingOperators();
OperatorTable LayoutOperators();
OperatorTable LossOperators();
OperatorTable NormalisationOperators();
OperatorTable OnnxRuntimeOperators();
OperatorTable ProductOperators();
OperatorTable QuantisationOperators();
OperatorTable RecurrentOperators();
OperatorTable ReductionOperators();
OperatorTable RegionOperators();
OperatorTable ResizeOperators();
OperatorTable RunningOperators();
OperatorTable ScatterOperators();
OperatorTable SelectionOperators();
OperatorTable SequenceOperators();
OperatorTable SignalOperators();
OperatorTable SourceOperators();
OperatorTable TransformerOperators();
OperatorTable WindowOperators();

}  // namespace hone::importer
