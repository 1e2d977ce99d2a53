#include <utility>

#include "builder_worker/tile/bounds.h"
#include "builder_worker/tile/lower.h"

namespace hone::tile {
namespace {

// Returns the branch that is the whole body of a serial loop, if its first arm runs up to some
// iteration and its second from there on. Otherwise returns null.
If* TailBranch(Statement& statement) {
  auto* loop = std::get_if<For>(&statement);
  if (!loop || loop->kind != LoopKind::kSerial || loop->body.size() != 1) return nullptr;
  auto* branch = std::get_if<If>(&loop->body[0]);
  return branch && branch->condition.slack.Stride(loop->var).value_or(0) < 0 ? branch : nullptr;
}

void Peel(Block& block) {
  for (size_t i = 0; i < block.size(); ++i) {
    while (If* choice = TailBranch(block[i])) {
      If branch = std::move(*choice);
      For& head = std::get<For>(block[i]);
      head.body.clear();
      For tail = head;
      Bounds first{head.begin, head.end};
      Narrow(first, head.var, branch.condition);
      head.end = first.end;
      head.body = std::move(branch.then);
      if (branch.otherwise.empty()) continue;
      tail.begin = Max(first.begin, first.end);
      tail.unroll = 1;
      tail.body = std::move(branch.otherwise);
      block.insert(block.begin() + static_cast<int64_t>(i) + 1, std::move(tail));
    }
    for (Block* inner : BlocksOf(block[i])) Peel(*inner);
  }
}

}  // namespace

void PeelTails(TileProgram& program, const Target& /*target*/) {
  for (Block& block : program.prepare) Peel(block);
  for (Block& block : program.run) Peel(block);
}

}  // namespace hone::tile
