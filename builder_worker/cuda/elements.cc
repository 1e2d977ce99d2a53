#include "builder_worker/cuda/elements.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "builder_worker/cuda/operations.h"
#include "common/base/arithmetic.h"
#include "common/base/check.h"

namespace hone::cuda {
namespace {

using Kind = ValueNode::Kind;

// Returns a number that is known to divide `offset`, a value that depends on data.
int64_t KnownFactor(const ValueNode& offset) {
  if (offset.Is(Op::kAdd)) {
    return std::gcd(KnownFactor(*offset.operands[0]), KnownFactor(*offset.operands[1]));
  }
  if (!offset.Is(Op::kMul) || offset.operands[1]->kind != Kind::kIndex) return 1;
  return offset.operands[1]->index.AsConstant().value_or(1);
}

}  // namespace

Elements::Elements(Body& body, Origin origin, std::span<const Value> values,
                   std::span<const Point> points,
                   std::function<std::string(const Point&)> accumulator)
    : body_(body), origin_(std::move(origin)), accumulator_(std::move(accumulator)) {
  Visit(values, [&](const ValueNode& node) {
    std::set<Var>& vars = vars_[&node];
    for (const auto& entry : points[0]) {
      const Var var = entry.first;
      const auto tests = [&](const Condition& condition) { return condition.slack.Uses(var); };
      const auto varies = [&](const Value& operand) { return vars_[operand.get()].contains(var); };
      if (node.kind == Kind::kAccumulator || node.index.Uses(var) ||
          std::ranges::any_of(node.conditions, tests) ||
          std::ranges::any_of(node.operands, varies)) {
        vars.insert(var);
      }
    }
    if (node.kind != Kind::kLoad) return;
    for (const Point& point : points) {
      const auto [entry, added] = loads_.try_emplace(PlaceOf(node, point));
      if (!added) continue;
      Access& access = entry->second = Locate({node.id, node.index}, node.conditions, point);
      if (!node.operands.empty()) {
        std::tie(access.row.gathered, access.row.point) = PlaceOf(*node.operands[0], point);
      }
      if (!access.never) loaded_[access.row].insert(access.constant);
    }
  });
}

Elements::Place Elements::PlaceOf(const ValueNode& value, const Point& point) const {
  Place place{&value, {}};
  for (const Var var : vars_.at(&value)) place.second.emplace(var, point.at(var));
  return place;
}

Index Elements::At(const Index& index, const Point& point) const {
  return body_.facts().Simplify(index.Substitute([&](Var var) -> std::optional<Index> {
    const auto start = origin_.find(var);
    const auto step = point.find(var);
    if (start == origin_.end() && step == point.end()) return std::nullopt;
    return (start == origin_.end() ? Index() : start->second) +
           (step == point.end() ? 0 : step->second);
  }));
}

std::string Elements::Test(std::span<const Condition> conditions, const Point& point) {
  return Test(Locate({}, conditions, point));
}

Access Elements::Locate(const Address& address, std::span<const Condition> conditions,
                        const Point& point) const {
  const Index offset = At(address.offset, point);
  Access access{{address.buffer, offset - offset.constant()}, offset.constant()};
  std::set<Index> slacks;
  for (const Condition& condition : conditions) {
    const Condition here = InLowestTerms({At(condition.slack, point)});
    const std::optional<bool> holds = body_.facts().Decide(here);
    access.never |= holds == false;
    if (!holds) slacks.insert(here.slack);
  }
  access.row.slacks.assign(slacks.begin(), slacks.end());
  return access;
}

std::string Elements::Pointer(const Access& access) {
  const Access::Row& row = access.row;
  return body_.Pointer(row.buffer, row.terms + access.constant,
                       row.gathered ? Scalar(*row.gathered, row.point) : "");
}

std::string Elements::Test(const Access& access) {
  if (access.never) return "false";
  std::vector<Condition> conditions;
  conditions.reserve(access.row.slacks.size());
  for (const Index& slack : access.row.slacks) conditions.push_back({slack});
  return body_.Test(conditions);
}

int Elements::Width(const Access& access, const std::set<int64_t>& present) const {
  const Access::Row& row = access.row;
  int width = kWidestAccessBytes / SizeOf(body_.buffer(row.buffer).type);
  for (; width > 1; width /= 2) {
    const int64_t first = access.constant - FloorMod(access.constant, width);
    if (TermsAreMultiples(row.terms, width) &&
        (!row.gathered || KnownFactor(*row.gathered) % width == 0) &&
        std::distance(present.lower_bound(first), present.lower_bound(first + width)) == width) {
      break;
    }
  }
  return width;
}

std::string Elements::Load(const Access& first, int width) {
  const std::string wanted = Test(first);
  return body_.Loaded(first.row.buffer, absl::StrCat("load<", width, ">(", Pointer(first),
                                                     wanted == "true" ? "" : ", " + wanted, ")"));
}

const Access* Elements::WholeLoad(const ValueNode& value, std::span<const Point> points) const {
  if (value.kind != Kind::kLoad || body_.InRegisters(value.id)) return nullptr;
  const Access& first = loads_.at(PlaceOf(value, points[0]));
  for (int64_t i = 0; i < std::ssize(points); ++i) {
    const Access& access = loads_.at(PlaceOf(value, points[i]));
    if (access.never || access.row != first.row || access.constant != first.constant + i) {
      return nullptr;
    }
  }
  const bool aligned = first.constant % std::ssize(points) == 0 &&
                       Width(first, loaded_.at(first.row)) >= std::ssize(points);
  return aligned ? &first : nullptr;
}

std::string Elements::Vector(const ValueNode& value, std::span<const Point> points) {
  const int width = static_cast<int>(points.size());
  if (const Access* first = WholeLoad(value, points);
      first && Width(*first, loaded_.at(first->row)) == width) {
    return Load(*first, width);
  }
  std::vector<std::string> names;
  names.reserve(points.size());
  for (const Point& point : points) names.push_back(Scalar(value, point));
  return absl::StrCat("Vector<", TypeText(value.type), ", ", width, ">{{",
                      absl::StrJoin(names, ", "), "}}");
}

std::string Elements::Scalar(const ValueNode& value, const Point& point) {
  const auto [entry, added] = names_.try_emplace(PlaceOf(value, point));
  if (added) entry->second = Compute(value, point);
  return entry->second;
}

std::string Elements::Compute(const ValueNode& value, const Point& point) {
  const std::string type = TypeText(value.type);
  switch (value.kind) {
    case Kind::kConstant:
      return body_.Named(type, ConstantText(value));
    case Kind::kIndex:
      return body_.Named(type, body_.IndexText(At(value.index, point)));
    case Kind::kTest:
      return Test(value.conditions, point);
    case Kind::kAccumulator:
      return accumulator_(point);
    case Kind::kOperation: {
      std::vector<std::string> operands;
      operands.reserve(value.operands.size());
      for (const Value& operand : value.operands) operands.push_back(Scalar(*operand, point));
      const Type from = value.operands.back()->type;
      return body_.Named(type, value.op == Op::kCast ? CastText(operands[0], from, value.type)
                                                     : OperationText(value.op, from, operands));
    }
    case Kind::kLoad: {
      Access access = loads_.at(PlaceOf(value, point));
      if (access.never) return body_.Named(type, "{}");
      if (body_.InRegisters(value.id)) {
        const std::string held = body_.Loaded(value.id, body_.Slot(value.id, access.constant));
        const std::string wanted = Test(access);
        return wanted == "true" ? held
                                : body_.Named(type, absl::StrCat("choose(", wanted, ", ", held,
                                                                 ", ", type, "{})"));
      }
      const int width = Width(access, loaded_.at(access.row));
      const int64_t element = FloorMod(access.constant, width);
      access.constant -= element;
      return absl::StrCat(Load(access, width), ".at[", element, "]");
    }
    default:
      HONE_UNREACHABLE();
  }
}

}  // namespace hone::cuda
