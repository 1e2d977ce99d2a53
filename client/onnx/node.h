#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/onnx/model_file.h"
#include "client/onnx/program.h"
#include "client/onnx/refusal.h"

namespace hone::importer {

// How DequantizeLinear made floats of 8-bit integers.
struct Dequantisation {
  const Value* integers;
  const Value* scale;
  const Value* zero;  // Null for 0.
  int axis;           // That the scale and the zero point run along, or -1 for single numbers.
};

using Sequence = std::vector<const Value*>;
using AttributeViews = std::map<std::string, const Attribute*>;

// What a name in the graph stands for.
struct Operand {
  const Value* value = nullptr;
  bool boolean = false;

  std::optional<Dequantisation> dequantised;

  std::shared_ptr<const Sequence> sequence;  // In place of a value.

  // False for one that is left out, or whose shape is unknown.
  bool present() const { return value != nullptr || sequence != nullptr; }
};

// A node as its operator sees it. It notes what the operator looks at, so that a node with an
// input or an attribute that the operator does not know is refused, and never computed wrongly.
class Node {
 public:
  Node(Program& target, int64_t opset, std::vector<Operand> inputs, AttributeViews attributes,
       size_t outputs);

  Program& program;

  int64_t opset() const { return opset_; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(outputs_.size()); }

  bool Has(int input);
  const Value& In(int input);
  const Value& In(int input, int least_rank);
  const Operand& OperandOf(int input);
  Operand Optional(int input) { return Has(input) ? OperandOf(input) : Operand(); }
  Sequence AllInputs();
  // The input in the type that its arithmetic runs in, for operators of several stages.
  const Value& Wide(int input, int least_rank = 0);

  // The elements of an input that must be known on import.
  std::vector<int64_t> Integers(int input);
  std::vector<double> Reals(int input);
  int64_t Integer(int input);

  const Attribute* Find(const std::string& name);
  int64_t Int(const std::string& name, std::optional<int64_t> otherwise = std::nullopt);
  double Real(const std::string& name, double otherwise);
  std::string Text(const std::string& name, const std::string& otherwise);
  std::optional<std::vector<int64_t>> Ints(const std::string& name);
  // A list that older opsets give as an attribute, and newer ones as an input.
  std::optional<std::vector<int64_t>> Ints(const std::string& name, int input);
  // For attributes that make no difference here.
  void Ignore(std::initializer_list<const char*> names);

  // Those that have not been looked at, for another operator.
  AttributeViews TakeAttributes();

  // Writes another operator's stages as a part of this node, and gives its first output.
  Operand Delegate(const std::string& op_type, std::vector<Operand> inputs,
                   AttributeViews attributes);

  // Each does nothing for an output that the node lacks. Set makes a u8 result boolean if the first
  // input is, and SetNarrowed casts to the first input's type.
  void Set(const Value& value, int output = 0);
  void Set(const Operand& operand, int output = 0);
  void SetNarrowed(const Value& value, int output = 0);

  // The outputs, once the operator has run.
  std::vector<Operand> Finish() &&;

 private:
  std::vector<Scalar> Known(int input);

  int64_t opset_;
  std::vector<Operand> inputs_;
  AttributeViews attributes_;
  std::vector<Operand> outputs_;
  int inputs_seen_ = 0;
  std::set<std::string> attributes_seen_;
};

// Each operator sets its node's outputs.
using OperatorTable = std::map<std::string, std::function<void(Node&)>>;

// All of the families below. An operator of another domain than ONNX's has that before its name.
const OperatorTable& Operators();

OperatorTable ElementwiseOperators();
OperatorTable IndexingOperators();
OperatorTable LayoutOperators();
OperatorTable NormalisationOperators();
OperatorTable OnnxRuntimeOperators();
OperatorTable ProductOperators();
OperatorTable QuantisationOperators();
OperatorTable ReductionOperators();
OperatorTable ResizeOperators();
OperatorTable SequenceOperators();
OperatorTable SourceOperators();
OperatorTable TransformerOperators();
OperatorTable WindowOperators();

}  // namespace hone::importer
