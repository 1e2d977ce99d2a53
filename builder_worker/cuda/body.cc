#include "builder_worker/cuda/body.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "common/base/arithmetic.h"
#include "common/base/check.h"
#include "common/plan/gpu/banks.h"

namespace hone::cuda {
namespace {

// Returns a C++ identifier for a user's name. The prefix and the number keep it apart from all
// other names and from keywords.
std::string Identifier(const char* prefix, int number, std::string name) {
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return absl::StrCat(prefix, number, "_", name);
}

std::string Plus(int64_t constant) {
  return constant == 0 ? "" : absl::StrCat(constant < 0 ? " - " : " + ", std::abs(constant));
}

}  // namespace

Body::Body(const tile::TileProgram& program, const LaunchGrid& grid, const tile::Block& launch)
    : program_(program),
      block_(static_cast<Var>(program.var_names.size())),
      updated_(tile::UpdatedBuffers(launch)) {
  facts_.SetRange(block_, {0, static_cast<int64_t>(grid.blocks) - 1});
  facts_.SetRange(block_ + 1, {0, grid.threads - 1});
  Line("const i32 block = blockIdx.x, thread = threadIdx.x;");
}

void Body::Line(const std::string& line) {
  absl::StrAppend(&text_, std::string(2 * depth_, ' '), line, "\n");
}

void Body::Flush() {
  for (const std::string& line : std::exchange(deferred_, {})) Line(line);
}

void Body::Scope(const std::string& head, absl::FunctionRef<void()> inside) {
  Line(head.empty() ? "{" : head + " {");
  const Facts outside = facts_;
  const auto rings = rings_;
  const size_t learned = learned_.size();
  std::vector<std::string> deferred = std::exchange(deferred_, {});
  ++depth_;
  inside();
  Flush();
  --depth_;
  deferred_ = std::move(deferred);
  for (; learned_.size() > learned; learned_.pop_back()) known_.erase(learned_.back());
  facts_ = outside;
  rings_ = rings;
  Line("}");
}

void Body::Where(std::span<const Condition> conditions, absl::FunctionRef<void()> inside) {
  const std::string test = Test(conditions);
  if (test == "true") return inside();
  Scope(absl::StrCat("if (", test, ")"), inside);
}

std::string Body::NewName() { return absl::StrCat("v", names_++); }

std::string Body::Define(const std::string& key, const std::string& type,
                         const std::string& expression) {
  std::string& name = known_[key];
  if (!name.empty()) return name;
  name = NewName();
  learned_.push_back(key);
  Line(absl::StrCat("const ", type, " ", name, " = ", expression, ";"));
  return name;
}

std::string Body::Named(const std::string& type, const std::string& expression) {
  return Define(absl::StrCat(type, " ", expression), type, expression);
}

std::string Body::Loaded(BufferId id, const std::string& expression) {
  return Define(absl::StrCat(Changes(id) ? versions_[id] : 0, " ", expression), "auto", expression);
}

void Body::NoteWrite(BufferId id) {
  written_.insert(id);
  if (Changes(id)) ++versions_[id];
}

void Body::NoteLoop() {
  for (auto& [id, version] : versions_) ++version;
}

std::string Body::DeclareRings(const tile::For& loop) {
  std::erase_if(rings_, [&](const auto& ring) { return ring.first.first == loop.var; });
  std::string steps;
  for (const Buffer& each : program_.buffers) {
    const int parts = each.staging.ahead + 1;
    if (std::has_single_bit<unsigned>(parts) || each.staging.loop != loop.var ||
        rings_.contains({loop.var, parts})) {
      continue;
    }
    const std::string first = IndexText(facts_.Simplify(FloorMod(loop.begin, parts)));
    const std::string& name = rings_[{loop.var, parts}] = NewName();
    Line(absl::StrCat("i32 ", name, " = ", first, ";"));
    absl::StrAppendFormat(&steps, ", %1$s = %1$s == %2$d ? 0 : %1$s + 1", name, parts - 1);
  }
  return steps;
}

// Returns the name of a remainder that is a fixed number of parts from one of the rings' counters.
std::optional<std::string> Body::FromRing(const Index::Atom& atom) {
  if (atom.kind != Index::Atom::Kind::kMod) return std::nullopt;
  for (const auto& [ring, name] : rings_) {
    const std::optional<int64_t> apart = (*atom.left - Index::Of(ring.first)).AsConstant();
    if (!apart || ring.second != atom.divisor) continue;
    const int64_t ahead = FloorMod(*apart, atom.divisor);
    if (ahead == 0) return name;
    return Named("i32", absl::StrFormat("%1$s >= %2$d ? %1$s - %2$d : %1$s + %3$d", name,
                                        atom.divisor - ahead, ahead));
  }
  return std::nullopt;
}

std::string Body::VarName(Var var) const {
  if (var >= block_) return var == block_ ? "block" : "thread";
  return Identifier("l", var, program_.var_names[var]);
}

std::string Body::BufferName(BufferId id) const { return Identifier("b", id, buffer(id).name); }

std::string Body::Slot(BufferId id, int64_t offset) const {
  const std::vector<int64_t>& slots = buffer(id).slots;
  const auto found = std::ranges::find(slots, offset);
  HONE_CHECK(found != slots.end());
  return absl::StrCat(BufferName(id), "[", found - slots.begin(), "]");
}

std::string Body::IndexType(const Index& index) const {
  // `most` bounds the magnitude of every partial sum of the index.
  auto most = static_cast<double>(std::abs(index.constant()));
  for (const Index::Term& term : index.terms()) {
    const Range range = facts_.RangeOf(Index::Of({term.atom, 1}));
    most += static_cast<double>(std::abs(term.coefficient)) *
            static_cast<double>(std::max({-range.low, range.high, int64_t{1}}));
  }
  return most < 0x1p31 ? "i32" : "i64";
}

std::string Body::IndexText(const Index& index) {
  const bool wide = IndexType(index) == "i64";
  std::string text;
  for (const auto& [atom, coefficient] : index.terms()) {
    const std::string name = wide ? absl::StrCat("i64(", AtomName(atom), ")") : AtomName(atom);
    const char* sign =
        text.empty() ? (coefficient < 0 ? "-" : "") : (coefficient < 0 ? " - " : " + ");
    const int64_t size = std::abs(coefficient);
    absl::StrAppend(&text, sign, size == 1 ? "" : absl::StrCat(size, " * "), name);
  }
  return text.empty() ? absl::StrCat(index.constant()) : text + Plus(index.constant());
}

std::string Body::AtomName(const Index::Atom& atom) {
  using enum Index::Atom::Kind;
  if (atom.kind == kVar) return VarName(atom.var);
  if (atom.kind == kSize) {
    sizes_.insert(atom.var);
    return absl::StrCat("i32(size", atom.var, ")");
  }
  if (atom.kind > kSize) {
    const std::string left = IndexText(*atom.left);
    const std::string right = IndexText(atom.kind == kProduct ? *atom.right : Max(*atom.right, 1));
    const std::string type = IndexType(Index::Of({atom, 1}));
    if (atom.kind == kProduct)
      return Named(type, absl::StrCat(type, "(", left, ") * (", right, ")"));
    // C's remainder has the sign of the dividend, so it is first brought to that of the divisor.
    const std::string rest =
        Named("i64", absl::Substitute("(i64($0) % ($1) + ($1)) % ($1)", left, right));
    return Named(type, atom.kind == kRemainder
                           ? rest
                           : absl::Substitute("($0 - $2) / ($1)", left, right, rest));
  }
  if (atom.right) {
    const std::string type = std::max(IndexType(*atom.left), IndexType(*atom.right));
    const std::string left = IndexText(*atom.left);
    return Named(type, absl::StrCat(atom.kind == kMin ? "least<" : "greatest<", type, ">(", left,
                                    ", ", IndexText(*atom.right), ")"));
  }
  if (std::optional<std::string> name = FromRing(atom)) return *std::move(name);
  // Unsigned division is the cheapest, so a multiple of the divisor is added to keep the dividend
  // from being negative.
  const int64_t raised =
      std::max<int64_t>(CeilDiv(-facts_.RangeOf(*atom.left).low, atom.divisor), 0);
  const Index dividend = *atom.left + raised * atom.divisor;
  const std::string type = IndexType(dividend);
  return Named(type, absl::StrCat(type == "i32" ? "u32(" : "u64(", IndexText(dividend),
                                  atom.kind == kDiv ? ") / " : ") % ", atom.divisor,
                                  Plus(atom.kind == kDiv ? -raised : 0)));
}

std::string Body::Test(std::span<const Condition> conditions) {
  std::vector<std::string> open;
  for (const Condition& condition : conditions) {
    const std::optional<bool> holds = facts_.Decide(condition);
    if (holds == false) return "false";
    if (holds) continue;
    const Index slack = InLowestTerms(condition).slack;
    const Index terms = slack - slack.constant();
    const bool upper = terms.terms()[0].coefficient < 0;
    std::string test =
        absl::StrCat(IndexText(upper ? terms * -1 : terms),
                     upper ? " <= " : " >= ", upper ? slack.constant() : -slack.constant());
    if (std::ranges::count(open, test) == 0) open.push_back(std::move(test));
  }
  if (open.empty()) return "true";
  // The tests are joined by & because && could compile to a branch.
  return Named("bool", absl::StrCat("(", absl::StrJoin(open, ") & ("), ")"));
}

// Removes from `offset` the terms that the swizzle depends on, and returns the name of their
// swizzled sum. What stays in `offset` is a multiple of the swizzle's period.
std::string Body::Swizzled(const Buffer& buffer, Index& offset) {
  const int size = SizeOf(buffer.type);
  const int line_bytes = std::max(buffer.staging.swizzled_row_bytes, kBankRowBytes);
  const int orders =
      std::min(buffer.staging.swizzled_row_bytes, kBankRowBytes) / kWidestAccessBytes;
  const int64_t period = int64_t{line_bytes} * orders / size;
  Index within = FloorMod(offset.constant(), period);
  for (const Index::Term& term : offset.terms()) {
    if (term.coefficient % period != 0) within = within + Index::Of(term);
  }
  offset = offset - within;
  return Named("i32", absl::StrFormat("swizzle<%d, %d>(%s)",
                                      std::countr_zero<unsigned>(line_bytes / kWidestAccessBytes),
                                      (orders - 1) * kWidestAccessBytes / size, IndexText(within)));
}

// The constant is added last, where it costs nothing because it becomes the instruction's immediate
// offset.
std::string Body::Pointer(BufferId id, const Index& offset, const std::string& further) {
  used_.insert(id);
  std::string text = BufferName(id);
  Index rest = offset;
  if (buffer(id).staging.swizzled_row_bytes > 0) text += " + " + Swizzled(buffer(id), rest);
  const Index terms = rest - rest.constant();
  if (terms != 0) text += " + " + Named(IndexType(terms), IndexText(terms));
  if (!further.empty()) text += " + " + further;
  return text + Plus(rest.constant());
}

}  // namespace hone::cuda
