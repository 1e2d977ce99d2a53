#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "builder_worker/tile/tile.h"

namespace hone::cuda {

// The text of one function's body as it is written, with the values that it has named so far.
class Body {
 public:
  Body(const tile::TileProgram& program, const LaunchGrid& grid);

  // Two variables that the program lacks, which stand for blockIdx.x and threadIdx.x.
  Index block() const { return Index::Of(block_); }
  Index thread() const { return Index::Of(block_ + 1); }
  Index lane() const { return FloorMod(thread(), kWarpSize); }

  const Buffer& buffer(BufferId id) const { return program_.buffers[id]; }
  bool IsShared(BufferId id) const { return buffer(id).scope == BufferScope::kWorker; }
  Facts& facts() { return facts_; }
  const std::string& text() const { return text_; }
  const std::set<BufferId>& used() const { return used_; }
  const std::set<BufferId>& written() const { return written_; }

  void Line(const std::string& line);

  // Keeps a line until the scope ends or Flush is called.
  void Defer(std::string line) { deferred_.push_back(std::move(line)); }
  void Flush();

  // Writes `head { ... }`. Facts and names that `inside` adds are forgotten afterwards.
  void Scope(const std::string& head, absl::FunctionRef<void()> inside);

  // Writes `inside` for the threads that meet the conditions.
  void Where(std::span<const Condition> conditions, absl::FunctionRef<void()> inside);

  std::string NewName();

  // The name of an expression, which is defined here unless it already has one. So what one stage
  // loads or computes stays in registers for the next.
  std::string Named(const std::string& type, const std::string& expression);

  // The same for a load, whose name is forgotten when its buffer may have changed.
  std::string Loaded(BufferId id, const std::string& expression);
  void NoteWrite(BufferId id);
  void NoteLoop();

  std::string VarName(Var var) const;
  std::string BufferName(BufferId id) const;

  // These take indices that are simplified. Arithmetic has 32 bits wherever that is enough.
  std::string IndexType(const Index& index) const;
  std::string IndexText(const Index& index);
  std::string Test(std::span<const Condition> conditions);  // "true" or "false" if that is known.
  std::string Pointer(BufferId id, const Index& offset, const std::string& further = "");

 private:
  std::string Define(const std::string& key, const std::string& type,
                     const std::string& expression);
  std::string AtomName(const Index::Atom& atom);
  std::string Swizzled(const Buffer& buffer, Index& offset);

  const tile::TileProgram& program_;
  Var block_;
  Facts facts_;
  std::string text_;
  std::vector<std::string> deferred_;
  std::set<BufferId> used_;
  std::set<BufferId> written_;
  std::map<BufferId, int> versions_;          // Of the buffers in shared memory.
  std::map<std::string, std::string> known_;  // From a type and an expression to a name.
  std::vector<std::string> learned_;          // Its keys, in the order in which they were added.
  size_t depth_ = 1;
  int names_ = 0;
};

}  // namespace hone::cuda
