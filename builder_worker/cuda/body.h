#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "builder_worker/tile/tile.h"

namespace hone::cuda {

// Collects the source text of one kernel function's body, and remembers which expressions already
// have names.
class Body {
 public:
  Body(const tile::TileProgram& program, const LaunchGrid& grid, const tile::Block& launch);

  // These return blockIdx.x and threadIdx.x, as two variables numbered after the program's own.
  Index block() const { return Index::Of(block_); }
  Index thread() const { return Index::Of(block_ + 1); }
  Index lane() const { return FloorMod(thread(), kWarpSize); }

  const Buffer& buffer(BufferId id) const { return program_.buffers[id]; }
  bool IsShared(BufferId id) const { return buffer(id).scope == BufferScope::kWorker; }
  bool InRegisters(BufferId id) const { return buffer(id).scope == BufferScope::kRegisters; }
  // Returns the variable that holds one of the Buffer::slots.
  std::string Slot(BufferId id, int64_t offset) const;
  // Returns whether a thread may read there what another thread of the launch has written.
  bool Changes(BufferId id) const { return IsShared(id) || updated_.contains(id); }
  Facts& facts() { return facts_; }
  const std::string& text() const { return text_; }
  const std::set<int>& sizes() const { return sizes_; }
  const std::set<BufferId>& used() const { return used_; }
  const std::set<BufferId>& written() const { return written_; }

  void Line(const std::string& line);

  // Holds a line back until the current scope ends or Flush is called.
  void Defer(std::string line) { deferred_.push_back(std::move(line)); }
  void Flush();

  // Writes `head { ... }`. Facts and names that `inside` adds are forgotten afterwards.
  void Scope(const std::string& head, absl::FunctionRef<void()> inside);

  // Writes `inside` so that only the threads that meet the conditions run it.
  void Where(std::span<const Condition> conditions, absl::FunctionRef<void()> inside);

  std::string NewName();

  // Returns the name of a variable that holds the expression, and defines one here unless it is in
  // scope already. So what one stage loads or computes stays in registers for the next.
  std::string Named(const std::string& type, const std::string& expression);

  // Names a load as Named does, but forgets the name once the buffer may have changed.
  std::string Loaded(BufferId id, const std::string& expression);
  void NoteWrite(BufferId id);
  void NoteLoop();

  // The copies that run ahead in a loop go round the parts of their buffers. Call this before such
  // a loop. It declares a counter for the current part, which indices then use in place of a
  // remainder, and returns the expressions that advance the counters, each after a comma.
  std::string DeclareRings(const tile::For& loop);

  std::string VarName(Var var) const;
  std::string BufferName(BufferId id) const;

  // The functions below need simplified indices. Their arithmetic has 32 bits wherever that is
  // enough.
  std::string IndexType(const Index& index) const;
  std::string IndexText(const Index& index);
  // Returns an expression for whether all the conditions hold: "true" or "false" if that is known.
  std::string Test(std::span<const Condition> conditions);
  std::string Pointer(BufferId id, const Index& offset, const std::string& further = "");

 private:
  std::string Define(const std::string& key, const std::string& type,
                     const std::string& expression);
  std::string AtomName(const Index::Atom& atom);
  std::optional<std::string> FromRing(const Index::Atom& atom);
  std::string Swizzled(const Buffer& buffer, Index& offset);

  const tile::TileProgram& program_;
  Var block_;
  Facts facts_;
  std::string text_;
  std::vector<std::string> deferred_;
  std::set<int> sizes_;
  std::set<BufferId> used_;
  std::set<BufferId> written_;
  std::set<BufferId> updated_;
  // Each buffer that changes has a version, which rises whenever its contents may have changed.
  std::map<BufferId, int> versions_;
  // This maps a loop and a number of parts to the counter of the loop's variable modulo that.
  std::map<std::pair<Var, int64_t>, std::string> rings_;
  // This maps a type and an expression to the name of the variable that holds it.
  std::map<std::string, std::string> known_;
  // These are the keys of `known_`, oldest first, so that a scope can forget its own.
  std::vector<std::string> learned_;

  size_t depth_ = 1;
  int names_ = 0;
};

}  // namespace hone::cuda
