#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "builder_worker/tile/lower.h"
#include "common/base/check.h"

namespace hone::tile {
namespace {

using Kind = ValueNode::Kind;

class Printer {
 public:
  explicit Printer(const TileProgram& program) : program_(program), names_(program.var_names) {
    // Different nests may give their loops the same names, and one may run inside another, so
    // repeated names are numbered.
    std::map<std::string, int> uses;
    for (std::string& name : names_) {
      if (const int earlier = uses[name]++) absl::StrAppend(&name, "'", earlier);
    }
  }

  std::string Print() {
    const char* scopes[] = {"argument", "constant", "scratch",
                            program_.grids.empty() ? "worker's" : "shared", "registers"};
    for (size_t id = 0; const Buffer& buffer : program_.buffers) {
      const int64_t offset = program_.allocations.empty() ? 0 : program_.allocations[id++].offset;
      Line(absl::StrCat(scopes[static_cast<int>(buffer.scope)], " ", buffer.name, ": ",
                        std::string(TypeName(buffer.type)), "[", buffer.elements, "]",
                        buffer.staging.swizzled_row_bytes > 0 ? ", swizzled" : "",
                        offset > 0 ? absl::StrCat(", at byte ", offset) : ""));
    }
    if (!program_.prepare.empty()) Line("prepare:");
    for (const Block& block : program_.prepare) Indented(block);
    Line("run:");
    for (const Block& block : program_.run) Indented(block);
    return std::move(text_);
  }

 private:
  void Line(const std::string& line) {
    absl::StrAppend(&text_, std::string(2 * depth_, ' '), line, "\n");
  }

  void Indented(const Block& block) {
    ++depth_;
    for (const Statement& statement : block) {
      std::visit([&](const auto& kind) { Print(kind); },
                 static_cast<const Statement::variant&>(statement));
    }
    --depth_;
  }

  std::string Text(const Index& index) const {
    return index.ToString([&](Var var) { return names_[var]; });
  }

  std::string Text(std::span<const Condition> conditions) const {
    return absl::StrJoin(conditions, " and ", [&](std::string* out, const Condition& condition) {
      const Index terms = condition.slack - condition.slack.constant();
      const bool upper = !terms.terms().empty() && terms.terms()[0].coefficient < 0;
      absl::StrAppend(out, Text(upper ? terms * -1 : terms),
                      upper ? " <= " : " >= ", condition.slack.constant() * (upper ? 1 : -1));
    });
  }

  std::string Clause(const char* word, std::span<const Condition> conditions) const {
    return conditions.empty() ? "" : absl::StrCat(" ", word, " ", Text(conditions));
  }

  std::string Text(const Address& address) const {
    return absl::StrCat(program_.buffers[address.buffer].name, "[", Text(address.offset), "]");
  }

  std::string Text(const Shape& shape) const {
    std::vector<std::string> parts;
    for (const Digit& digit : shape.team.digits) {
      parts.push_back(
          absl::StrCat(names_[digit.var], ":", digit.extent, " threads ", digit.weight, " apart"));
    }
    for (const Dimension& dimension : shape.dimensions) {
      parts.push_back(absl::StrCat(names_[dimension.var], ":", dimension.extent));
      if (dimension.vector) absl::StrAppend(&parts.back(), " by ", shape.lanes);
    }
    return absl::StrCat("<", absl::StrJoin(parts, ", "), ">");
  }

  // Returns the text of each value. An operation that occurs more than once is first printed under
  // a name, so that the text is no larger than the graph.
  std::vector<std::string> Texts(std::span<const Value> values) {
    std::map<const ValueNode*, int> readers;
    for (const Value& value : values) ++readers[value.get()];
    Visit(values, [&](const ValueNode& node) {
      for (const Value& operand : node.operands) ++readers[operand.get()];
    });
    std::map<const ValueNode*, std::string> texts;
    Visit(values, [&](const ValueNode& node) {
      std::vector<std::string> operands;
      for (const Value& operand : node.operands) operands.push_back(texts[operand.get()]);
      std::string& text = texts[&node] = Text(node, operands);
      if (node.kind != Kind::kOperation || readers[&node] == 1) return;
      const std::string name = absl::StrCat("%", ++temporaries_);
      Line(absl::StrCat(name, " = ", text));
      text = name;
    });
    std::vector<std::string> results;
    for (const Value& value : values) results.push_back(texts[value.get()]);
    return results;
  }

  std::string Text(const ValueNode& node, std::span<const std::string> operands) const {
    switch (node.kind) {
      case Kind::kConstant:
        return IsFloat(node.type) ? absl::StrCat(node.real) : absl::StrCat(node.integer);
      case Kind::kIndex:
        return absl::StrCat("(", Text(node.index), ")");
      case Kind::kTest:
        return absl::StrCat("(", Text(node.conditions), ")");
      case Kind::kAccumulator:
        return "acc";
      case Kind::kLoad:
        return absl::StrCat(program_.buffers[node.id].name, "[", Text(node.index),
                            operands.empty() ? "" : " + " + operands[0],
                            Clause("if", node.conditions), "]");
      case Kind::kOperation:
        break;
      default:
        HONE_UNREACHABLE();
    }
    if (node.op == Op::kSelect) {
      return absl::StrCat("(", operands[1], " if ", operands[0], " else ", operands[2], ")");
    }
    const std::string name(node.op == Op::kCast ? TypeName(node.type) : OpName(node.op));
    if (operands.size() == 2 && !absl::ascii_isalpha(name[0])) {
      return absl::StrCat("(", operands[0], " ", name, " ", operands[1], ")");
    }
    return absl::StrCat(name, "(", absl::StrJoin(operands, ", "), ")");
  }

  void Print(const For& loop) {
    const char* word = loop.kind == LoopKind::kBlock ? "blocks " : "for ";
    Line(absl::StrCat(word, names_[loop.var], " from ", Text(loop.begin), " below ", Text(loop.end),
                      loop.unroll > 1 ? absl::StrCat(", unrolled by ", loop.unroll) : "", ":"));
    Indented(loop.body);
  }

  void Print(const Parallel& parallel) {
    Line(absl::StrCat("parallel ", names_[parallel.task], " below ", Text(parallel.tasks), " on ",
                      parallel.workers, " workers",
                      parallel.grain > 0 ? absl::StrCat(", taken over by ", parallel.grain) : "",
                      ":"));
    Indented(parallel.body);
  }

  void Print(const Let& let) {
    Line(absl::StrCat(names_[let.var], " = ", Text(let.value)));
    --depth_;
    Indented(let.body);
    ++depth_;
  }

  void Print(const Bind& bind) {
    Line(absl::StrCat(names_[bind.binding.var], " = ", Texts({&bind.binding.value, 1})[0]));
    --depth_;
    Indented(bind.body);
    ++depth_;
  }

  void Print(const SortRows& rows) {
    const Sort& sort = rows.sort;
    Line(absl::StrCat(Text(rows.shape), " ", Text(sort.order), "... = the first ", Text(sort.count),
                      " of ", names_[sort.position], " below ", Text(sort.length), ", by ",
                      Texts({&sort.key, 1})[0], Clause("where", rows.mask)));
  }

  void Print(const If& branch) {
    Line(absl::StrCat("if ", Text(std::span(&branch.condition, 1)), ":"));
    Indented(branch.then);
    if (!branch.otherwise.empty()) Line("else:");
    Indented(branch.otherwise);
  }

  void Print(const Reduce& reduce) {
    Line(absl::StrCat("with acc", Text(reduce.shape), " of ", std::string(TypeName(reduce.type)),
                      ", reduced by ", std::string(OpName(reduce.op)), ":"));
    Indented(reduce.body);
  }

  void Print(const Accumulate& accumulate) {
    const Instruction* instruction = accumulate.instruction;
    if (accumulate.fetched) {
      return Line(absl::StrCat(Text(accumulate.shape), " acc <- the oldest fetch by ",
                               std::string(instruction->name)));
    }
    const std::string term = Texts({&accumulate.term, 1})[0];
    Line(absl::StrCat(Text(accumulate.shape), " acc <- ", term,
                      instruction ? " by " + std::string(instruction->name) : "",
                      Clause("where", accumulate.mask), Clause("needed if", accumulate.support)));
  }

  void Print(const Fetch& fetch) {
    const Accumulate& products = fetch.products;
    const std::string term = Texts({&products.term, 1})[0];
    Line(absl::StrCat(Text(products.shape), " fetch ", term, Clause("where", products.mask)));
  }

  void Print(const Subtotal& subtotal) {
    Line(subtotal.last ? "acc += subtotals" : "subtotals += acc; acc = 0");
  }

  void Print(const Write& write) {
    std::vector<Value> values;
    for (const Assignment& store : write.stores) values.push_back(store.value);
    const std::vector<std::string> texts = Texts(values);
    for (size_t i = 0; i < texts.size(); ++i) {
      Line(absl::StrCat(Text(write.shape), " ", Text(write.stores[i].address), " = ", texts[i],
                        Clause("where", write.mask), write.asynchronous ? ", asynchronously" : ""));
    }
  }

  void Print(const Prefetch& prefetch) { Line("prefetch " + Text(prefetch.address)); }

  void Print(const Sync& sync) {
    Line(sync.kind == Sync::Kind::kBarrier  ? "barrier"
         : sync.kind == Sync::Kind::kCommit ? "commit"
                                            : absl::StrCat("await all but ", sync.pending));
  }

  const TileProgram& program_;
  std::vector<std::string> names_;
  std::string text_;
  size_t depth_ = 0;
  int temporaries_ = 0;
};

}  // namespace

std::string ProgramText(const TileProgram& program) { return Printer(program).Print(); }

}  // namespace hone::tile
