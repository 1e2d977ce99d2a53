#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "builder_worker/tile/tile.h"

namespace hone::cuda {

// One element of a tile: a value for each of the tile's variables, which may depend on the lane.
using Point = std::map<Var, Index>;

// The text of one function's body as it is written, with the scalars that it has named so far.
class Body {
 public:
  explicit Body(const tile::Program& program) : program_(program) {}

  // Two variables that the program lacks, which stand for blockIdx.x and threadIdx.x.
  Var block() const { return static_cast<Var>(program_.var_names.size()); }
  Var thread() const { return block() + 1; }

  Facts& facts() { return facts_; }
  const std::string& text() const { return text_; }
  const std::set<BufferId>& buffers() const { return buffers_; }  // Those that the text uses.

  void Line(const std::string& line);

  // Writes `head { ... }`. Facts and names that `inside` adds are forgotten afterwards.
  void Scope(const std::string& head, absl::FunctionRef<void()> inside);

  // Defines a variable, and returns its name.
  std::string Variable(Type type, const std::string& initial);

  std::string VarName(Var var) const;
  std::string BufferName(BufferId buffer) const;
  std::string IndexText(const Index& index, const Point& point = {}) const;
  std::string Element(BufferId buffer, const std::string& offset);

  // Whether all the conditions hold: "true" or "false" if the facts decide that.
  std::string Test(std::span<const Condition> conditions, const Point& point = {}) const;

  // Names the value at a point. Within a scope, equal expressions are written once.
  std::string Evaluate(const Value& value, const Point& point, const std::string& accumulator = "");

 private:
  Index At(const Index& index, const Point& point) const;
  std::string AtomText(const Index::Atom& atom) const;
  std::string NodeText(const ValueNode& node, const Point& point,
                       std::span<const std::string> operands);

  const tile::Program& program_;
  Facts facts_;
  std::string text_;
  std::set<BufferId> buffers_;
  std::map<std::string, std::string> known_;  // From a type and an expression to a name.
  size_t depth_ = 1;
  int names_ = 0;
};

}  // namespace hone::cuda
