#include "builder_worker/cuda/grid.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/strings/str_format.h"

namespace hone::cuda {
namespace {

constexpr int64_t kWarpSize = 32;
constexpr int64_t kMaxBlockThreads = 1024;
constexpr int64_t kMaxBlocks = (int64_t{1} << 31) - 1;

struct Survey {
  std::map<LoopKind, std::vector<const tile::For*>> loops;  // Outermost first.
  const Instruction* instruction = nullptr;

  // Peeling and unrolling repeat a loop, with the same variable and range.
  void Add(tile::Block& block) {
    for (tile::Statement& statement : block) {
      if (const auto* loop = std::get_if<tile::For>(&statement)) {
        std::vector<const tile::For*>& alike = loops[loop->kind];
        if (std::ranges::count(alike, loop->var, &tile::For::var) == 0) alike.push_back(loop);
      }
      const auto* accumulate = std::get_if<tile::Accumulate>(&statement);
      if (accumulate && accumulate->instruction) instruction = accumulate->instruction;
      for (tile::Block* inner : tile::BlocksOf(statement)) Add(*inner);
    }
  }

  double Iterations(LoopKind kind) {
    double product = 1;
    for (const tile::For* loop : loops[kind]) product *= static_cast<double>(loop->range.size());
    return product;
  }
};

template <typename... Args>
absl::Status Refusal(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

}  // namespace

absl::StatusOr<Grid> Grid::Of(tile::Block nest, Var block, Var thread) {
  Survey survey;
  survey.Add(nest);
  const double blocks = survey.Iterations(LoopKind::kBlock);
  const double lanes = survey.Iterations(LoopKind::kThread);
  const bool by_warps = survey.instruction || !survey.loops[LoopKind::kWarp].empty();
  const double threads = by_warps ? survey.Iterations(LoopKind::kWarp) * kWarpSize : lanes;
  if (blocks > kMaxBlocks) {
    return Refusal("the schedule asks for %.0f blocks, and a GPU allows %d", blocks, kMaxBlocks);
  }
  if (threads > kMaxBlockThreads) {
    return Refusal("the schedule asks for %.0f threads in a block, and a GPU allows %d", threads,
                   kMaxBlockThreads);
  }
  if (by_warps && lanes > kWarpSize) {
    return Refusal("the schedule asks for %.0f threads in a warp, which has %d", lanes, kWarpSize);
  }
  if (survey.instruction && lanes > 1) {
    return Refusal("%s takes a whole warp, so its stage can have 'warps' but no 'threads'",
                   survey.instruction->name);
  }

  Grid grid{.blocks = static_cast<int64_t>(blocks),
            .threads = static_cast<int64_t>(threads),
            .instruction = survey.instruction,
            .lane = by_warps ? FloorMod(Index::Of(thread), kWarpSize) : Index::Of(thread)};
  if (!grid.instruction) grid.busy = Condition::Below(grid.lane, static_cast<int64_t>(lanes));
  const auto count_through = [&](LoopKind kind, Index number) {
    for (const tile::For* loop : std::views::reverse(survey.loops[kind])) {
      grid.loops[loop->var] = FloorMod(number, loop->range.size());
      number = FloorDiv(number, loop->range.size());
    }
  };
  count_through(LoopKind::kBlock, Index::Of(block));
  count_through(LoopKind::kWarp, FloorDiv(Index::Of(thread), kWarpSize));
  count_through(LoopKind::kThread, grid.lane);
  return grid;
}

}  // namespace hone::cuda
