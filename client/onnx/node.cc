#include "client/onnx/node.h"

#include <algorithm>
#include <utility>

namespace hone::importer {

Node::Node(WorkloadWriter& target, int64_t opset, std::vector<Operand> inputs,
           AttributeViews attributes, size_t outputs)
    : writer(target),
      opset_(opset),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      outputs_(outputs) {}

bool Node::Has(int input) {
  inputs_seen_ = std::max(inputs_seen_, input + 1);
  return input < input_count() && inputs_[input].present();
}

const Operand& Node::OperandOf(int input) {
  Require(Has(input), "input $0 is missing", input);
  Support(accepts_four_bits_ || !inputs_[input].four_bit,
          "hone lacks 4-bit inputs to this operator");
  return inputs_[input];
}

const Value& Node::In(int input) {
  const Value* value = OperandOf(input).value;
  Require(value != nullptr, "input $0 is a sequence", input);
  return *value;
}

Sequence Node::AllInputs() {
  Sequence all(inputs_.size());
  for (int input = 0; input < input_count(); ++input) all[input] = &In(input);
  return all;
}

const Value& Node::In(int input, int least_rank) {
  const Value& value = In(input);
  Require(value.rank() >= least_rank, "input $0 has rank $1, and needs $2 or more", input,
          value.rank(), least_rank);
  return value;
}

std::vector<Scalar> Node::Known(int input) {
  const Value& value = In(input);
  for (const SizeFormula& formula : value.formulas) {
    if (formula.dividend.HasSizes()) Dim(formula.dividend, value.sizes).Refuse();
  }
  Support(value.known(), "input $0 must be a constant, or follow from fixed shapes alone", input);
  writer.CountEntries(value.elements());
  std::vector<Scalar> elements(value.elements());
  for (int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = value.Element(i);
  return elements;
}

std::vector<int64_t> Node::Integers(int input) {
  std::vector<int64_t> integers;
  for (const Scalar& element : Known(input)) {
    integers.push_back(CastScalar(element, Type::kI64).integer);
  }
  return integers;
}

Shape Node::Extents(int input) {
  const Value& value = In(input);
  Shape extents;
  for (int64_t i = 0; i < std::ssize(value.formulas) && value.Extent(i); ++i)
    extents.push_back(*value.Extent(i));
  return !extents.empty() && extents.size() == value.formulas.size() ? extents
                                                                     : ShapeOf(Integers(input));
}

std::optional<Shape> Node::Extents(const std::string& name, int input) {
  if (Has(input)) return Extents(input);
  const std::optional<Numbers> numbers = Ints(name);
  return numbers ? std::optional(ShapeOf(*numbers)) : std::nullopt;
}

std::vector<double> Node::Reals(int input) {
  std::vector<double> reals;
  for (const Scalar& element : Known(input)) reals.push_back(element.AsDouble());
  return reals;
}

int64_t Node::Integer(int input) {
  const std::vector<int64_t> integers = Integers(input);
  Require(integers.size() == 1, "input $0 must be a single number", input);
  return integers[0];
}

const Attribute* Node::Find(const std::string& name) {
  attributes_seen_.insert(name);
  const auto found = attributes_.find(name);
  return found == attributes_.end() ? nullptr : found->second;
}

int64_t Node::Int(const std::string& name, std::optional<int64_t> otherwise) {
  const Attribute* attribute = Find(name);
  if (attribute == nullptr && otherwise) return *otherwise;
  Require(attribute != nullptr && attribute->integers.size() == 1,
          "it needs an integer as its attribute '$0'", name);
  return attribute->integers[0];
}

double Node::Real(const std::string& name, double otherwise) {
  const Attribute* attribute = Find(name);
  if (attribute == nullptr) return static_cast<float>(otherwise);
  Require(attribute->reals.size() == 1, "it needs a float as its attribute '$0'", name);
  return attribute->reals[0];
}

std::string Node::Text(const std::string& name, const std::string& otherwise) {
  const Attribute* attribute = Find(name);
  return attribute == nullptr ? otherwise : Printable(attribute->text);
}

std::optional<std::vector<int64_t>> Node::Ints(const std::string& name) {
  const Attribute* attribute = Find(name);
  if (attribute == nullptr) return std::nullopt;
  return attribute->integers;
}

std::optional<std::vector<int64_t>> Node::Ints(const std::string& name, int input) {
  return Has(input) ? Integers(input) : Ints(name);
}

void Node::Ignore(std::initializer_list<const char*> names) {
  attributes_seen_.insert(names.begin(), names.end());
}

AttributeViews Node::TakeAttributes() {
  AttributeViews rest;
  for (const auto& entry : attributes_) {
    if (attributes_seen_.insert(entry.first).second) rest.insert(entry);
  }
  return rest;
}

Operand Node::Delegate(const std::string& op_type, std::vector<Operand> inputs,
                       AttributeViews attributes) {
  return Delegate(Operators().at(op_type), std::move(inputs), std::move(attributes));
}

Operand Node::Delegate(const Operator& lower, std::vector<Operand> inputs,
                       AttributeViews attributes) {
  return RunPart(lower, std::move(inputs), std::move(attributes), 1)[0];
}

std::vector<Operand> Node::DelegateAll(const std::string& op_type, std::vector<Operand> inputs,
                                       AttributeViews attributes, size_t outputs) {
  return RunPart(Operators().at(op_type), std::move(inputs), std::move(attributes), outputs);
}

std::vector<Operand> Node::RunPart(const Operator& lower, std::vector<Operand> inputs,
                                   AttributeViews attributes, size_t outputs) {
  Node part(writer, opset_, std::move(inputs), std::move(attributes), outputs);
  lower(part);
  return std::move(part).Finish();
}

void Node::Set(const Value& value, int output) {
  Set({&value, value.type == Type::kU8 && !inputs_.empty() && inputs_[0].boolean}, output);
}

void Node::Set(Operand operand, int output) {
  if (output >= output_count()) return;
  const auto is_f32 = [](const Operand& x) {
    return (x.declared || x.value != nullptr) && ComputeType(x.type()) == Type::kF32;
  };
  if (!operand.declared && (operand.sequence != nullptr || is_f32(operand))) {
    const auto first = std::ranges::find_if(inputs_, is_f32);
    if (first != inputs_.end()) operand.declared = first->type();
  }
  outputs_[output] = std::move(operand);
}

std::vector<Operand> Node::Finish() && {
  for (int input = inputs_seen_; input < input_count(); ++input) {
    Support(!inputs_[input].present(), "hone lacks its input $0", input);
  }
  for (const auto& [name, attribute] : attributes_) {
    Support(attributes_seen_.contains(name), "hone lacks its attribute '$0'", Printable(name));
  }
  return std::move(outputs_);
}

const OperatorTable& Operators() {
  static const auto* const table = [] {
    auto* all = new OperatorTable;
    for (const auto family : {ColumnOperators,
                              DeterminantOperators,
                              ElementwiseOperators,
                              FusedAttentionOperators,
                              FusionOperators,
                              GridOperators,
                              IndexingOperators,
                              LayoutOperators,
                              LossOperators,
                              NormalisationOperators,
                              OnnxRuntimeOperators,
                              ProductOperators,
                              QuantisationOperators,
                              ReductionOperators,
                              RegionOperators,
                              ResizeOperators,
                              ScatterOperators,
                              SequenceOperators,
                              SignalOperators,
                              SourceOperators,
                              TransformerOperators,
                              WindowOperators,
                              RecurrentOperators,
                              RunningOperators,
                              SelectionOperators,
                              BlockQuantisationOperators,
                              GroupedAttentionOperators}) {
      all->merge(family());
    }
    return all;
  }();
  return *table;
}

}  // namespace hone::importer
