#include "builder_worker/cuda/body.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "builder_worker/cuda/operations.h"
#include "common/base/check.h"

namespace hone::cuda {
namespace {

using Kind = ValueNode::Kind;

// The prefix keeps a user's name apart from all others, and from the words of C++.
std::string Identifier(const char* prefix, int number, std::string name) {
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return absl::StrCat(prefix, number, "_", name);
}

}  // namespace

void Body::Line(const std::string& line) {
  absl::StrAppend(&text_, std::string(2 * depth_, ' '), line, "\n");
}

void Body::Scope(const std::string& head, absl::FunctionRef<void()> inside) {
  Line(head.empty() ? "{" : head + " {");
  const Facts outside = facts_;
  auto known = std::exchange(known_, {});
  ++depth_;
  inside();
  --depth_;
  known_ = std::move(known);
  facts_ = outside;
  Line("}");
}

std::string Body::Variable(Type type, const std::string& initial) {
  std::string name = absl::StrCat("v", names_++);
  Line(absl::StrCat(TypeText(type), " ", name, " = ", initial, ";"));
  return name;
}

std::string Body::VarName(Var var) const {
  if (var >= block()) return var == block() ? "i64(blockIdx.x)" : "i64(threadIdx.x)";
  return Identifier("l", var, program_.var_names[var]);
}

std::string Body::BufferName(BufferId buffer) const {
  return Identifier("b", buffer, program_.buffers[buffer].name);
}

std::string Body::Element(BufferId buffer, const std::string& offset) {
  buffers_.insert(buffer);
  return absl::StrCat(BufferName(buffer), "[", offset, "]");
}

Index Body::At(const Index& index, const Point& point) const {
  return facts_.Simplify(index.Substitute([&](Var var) {
    const auto found = point.find(var);
    return found == point.end() ? std::nullopt : std::optional(found->second);
  }));
}

std::string Body::IndexText(const Index& index, const Point& point) const {
  const Index at = At(index, point);
  std::string text;
  const auto add = [&](int64_t sign, const std::string& part) {
    absl::StrAppend(&text, text.empty() ? (sign < 0 ? "-" : "") : (sign < 0 ? " - " : " + "), part);
  };
  for (const auto& [atom, coefficient] : at.terms()) {
    const int64_t size = std::abs(coefficient);
    add(coefficient, size == 1 ? AtomText(atom) : absl::StrCat(size, " * ", AtomText(atom)));
  }
  if (at.constant() != 0 || text.empty()) add(at.constant(), absl::StrCat(std::abs(at.constant())));
  return text;
}

std::string Body::AtomText(const Index::Atom& atom) const {
  using enum Index::Atom::Kind;
  if (atom.kind == kVar) return VarName(atom.var);
  const std::string left = IndexText(*atom.left);
  if (atom.right) {
    return absl::StrCat(atom.kind == kMin ? "least" : "greatest", "<i64>(", left, ", ",
                        IndexText(*atom.right), ")");
  }
  if (facts_.RangeOf(*atom.left).low >= 0) {
    return absl::StrCat("i64(u64(", left, atom.kind == kDiv ? ") / " : ") % ", atom.divisor, ")");
  }
  return absl::StrCat(atom.kind == kDiv ? "floor_div" : "floor_mod", "<i64>(", left, ", ",
                      atom.divisor, ")");
}

std::string Body::Test(std::span<const Condition> conditions, const Point& point) const {
  std::vector<std::string> open;
  for (const Condition& condition : conditions) {
    const Index slack = At(condition.slack, point);
    const std::optional<bool> holds = facts_.Decide({slack});
    if (holds == false) return "false";
    if (!holds) open.push_back(IndexText(slack) + " >= 0");
  }
  return open.empty() ? "true" : absl::StrJoin(open, " && ");
}

std::string Body::Evaluate(const Value& value, const Point& point, const std::string& accumulator) {
  std::map<const ValueNode*, std::string> names;
  Visit({&value, 1}, [&](const ValueNode& node) {
    if (node.kind == Kind::kAccumulator) {
      names[&node] = accumulator;
      return;
    }
    std::vector<std::string> operands;
    operands.reserve(node.operands.size());
    for (const Value& operand : node.operands) operands.push_back(names[operand.get()]);
    const std::string expression = NodeText(node, point, operands);
    std::string& name = known_[absl::StrCat(TypeText(node.type), " ", expression)];
    if (name.empty()) name = Variable(node.type, expression);
    names[&node] = name;
  });
  return names[value.get()];
}

std::string Body::NodeText(const ValueNode& node, const Point& point,
                           std::span<const std::string> operands) {
  switch (node.kind) {
    case Kind::kConstant:
      return ConstantText(node);
    case Kind::kIndex:
      return IndexText(node.index, point);
    case Kind::kTest:
      return Test(node.conditions, point);
    case Kind::kOperation:
      return node.op == Op::kCast ? CastText(operands[0], node.operands[0]->type, node.type)
                                  : OperationText(node.op, node.operands.back()->type, operands);
    case Kind::kLoad: {
      std::string offset = IndexText(node.index, point);
      if (!operands.empty()) absl::StrAppend(&offset, " + ", operands[0]);
      const std::string wanted = Test(node.conditions, point);
      if (wanted == "true") return Element(node.id, offset);
      return absl::StrCat(wanted, " ? ", Element(node.id, offset), " : ", TypeText(node.type),
                          "{}");
    }
    default:
      HONE_UNREACHABLE();
  }
}

}  // namespace hone::cuda
