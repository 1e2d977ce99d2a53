#include "builder_worker/cuda/emit.h"

#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "builder_worker/cuda/body.h"
#include "builder_worker/cuda/grid.h"
#include "builder_worker/cuda/instructions.h"
#include "builder_worker/cuda/operations.h"
#include "builder_worker/cuda/prelude.h"
#include "builder_worker/cuda/tiles.h"
#include "common/base/check.h"
#include "common/base/status.h"

namespace hone::cuda {
namespace {

class StatementEmitter {
 public:
  StatementEmitter(Body& body, const Grid& grid) : body_(body), grid_(grid), tiles_(body, grid) {}

  void Emit(const tile::Block& block) {
    for (const tile::Statement& statement : block) {
      std::visit([&](const auto& kind) { Emit(kind); },
                 static_cast<const tile::Statement::variant&>(statement));
    }
  }

 private:
  void Emit(const tile::For& loop) {
    if (loop.kind != LoopKind::kSerial) {
      return Bind(loop.var, grid_.loops.at(loop.var), loop.range, loop.body);
    }
    body_.Line(absl::StrCat("#pragma unroll ", loop.unroll));
    body_.Scope(
        absl::StrFormat("for (i64 %1$s = %2$s; %1$s < %3$s; ++%1$s)", body_.VarName(loop.var),
                        body_.IndexText(loop.begin), body_.IndexText(loop.end)),
        [&] {
          body_.facts().SetRange(loop.var, loop.range);
          Emit(loop.body);
        });
  }

  void Emit(const tile::Let& let) { Bind(let.var, let.value, let.range, let.body); }

  void Bind(Var var, const Index& value, Range range, const tile::Block& block) {
    body_.Scope("", [&] {
      body_.Line(
          absl::StrCat("const i64 ", body_.VarName(var), " = ", body_.IndexText(value), ";"));
      body_.facts().SetRange(var, range);
      Emit(block);
    });
  }

  void Emit(const tile::If& branch) {
    body_.Scope(absl::StrCat("if (", body_.Test({&branch.condition, 1}), ")"),
                [&] { Emit(branch.then); });
    if (!branch.otherwise.empty()) body_.Scope("else", [&] { Emit(branch.otherwise); });
  }

  void Emit(const tile::Reduce& reduce) {
    tiles_.Start(reduce);
    Emit(reduce.body);
  }

  // Each has a scope of its own, so that no load is reused after a store.
  void Emit(const tile::Accumulate& accumulate) {
    body_.Scope("", [&] { tiles_.Add(accumulate); });
  }
  void Emit(const tile::Write& write) {
    body_.Scope("", [&] { tiles_.Store(write); });
  }

  static void Emit(const tile::Parallel& /*for_a_cpu*/) { HONE_UNREACHABLE(); }
  static void Emit(const tile::Prefetch& /*unsupported*/) { HONE_UNREACHABLE(); }

  Body& body_;
  const Grid& grid_;
  TileEmitter tiles_;
};

class ModuleEmitter {
 public:
  explicit ModuleEmitter(const tile::Program& program) : program_(program) {}

  absl::StatusOr<std::vector<Launch>> Add(const std::string& prefix,
                                          std::span<const tile::Block> nests) {
    std::vector<Launch> launches;
    for (const tile::Block& nest : nests) {
      HONE_ASSIGN_OR_RETURN(Launch launch, Add(absl::StrCat(prefix, launches.size()), nest));
      launches.push_back(std::move(launch));
    }
    return launches;
  }

  std::string Source() const { return Prelude(absl::StrJoin(definitions_, "")) + functions_; }

 private:
  absl::StatusOr<Launch> Add(std::string name, const tile::Block& nest) {
    Body body(program_);
    HONE_ASSIGN_OR_RETURN(const Grid grid, Grid::Of(nest, body.block(), body.thread()));
    if (grid.instruction) definitions_.emplace(SpellingOf(*grid.instruction).definition);
    body.facts().SetRange(body.block(), {0, grid.blocks - 1});
    body.facts().SetRange(body.thread(), {0, grid.threads - 1});
    if (const std::string busy = body.Test({&grid.busy, 1}); busy != "true") {
      body.Line(absl::StrCat("if (!(", busy, ")) return;"));
    }
    StatementEmitter(body, grid).Emit(nest);

    const auto parameter = [&](std::string* out, BufferId id) {
      absl::StrAppend(out, "\n    ", TypeText(program_.buffers[id].type), "* __restrict__ ",
                      body.BufferName(id));
    };
    absl::StrAppendFormat(&functions_,
                          "\n// <<<%1$d, %2$d>>>\nextern \"C\" __global__ void "
                          "__launch_bounds__(%2$d) %3$s(%4$s) {\n%5$s}\n",
                          grid.blocks, grid.threads, name,
                          absl::StrJoin(body.buffers(), ",", parameter), body.text());
    return Launch{
        std::move(name), grid.blocks, grid.threads, {body.buffers().begin(), body.buffers().end()}};
  }

  const tile::Program& program_;
  std::set<std::string> definitions_;
  std::string functions_;
};

}  // namespace

// Threads have no shared memory and no barriers, so each must read only what it wrote itself or
// what an earlier launch did.
absl::Status CheckSupported(const Plan& plan) {
  const auto refuse = [](const std::string& what) {
    return absl::UnimplementedError("the CUDA generator cannot yet " + what);
  };
  for (const Loop& loop : plan.loops) {
    if (!loop.nests.empty()) {
      return refuse(absl::StrFormat("compute '%s' inside the loop '%s'; place it at the root",
                                    plan.nests[loop.nests[0]].name, loop.name));
    }
    if (!loop.prefetches.empty()) return refuse("prefetch");
  }
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.scope != BufferScope::kWorker) continue;
    return refuse(absl::StrFormat(
        "keep '%s' for each thread; put all reduced loops just around the register tile",
        buffer.name));
  }
  return absl::OkStatus();
}

absl::StatusOr<Module> Emit(const tile::Program& program, const std::string& symbol) {
  ModuleEmitter emitter(program);
  Module module;
  HONE_ASSIGN_OR_RETURN(module.prepare, emitter.Add(symbol + "_prepare_", program.prepare));
  HONE_ASSIGN_OR_RETURN(module.run, emitter.Add(symbol + "_run_", program.run));
  module.source = emitter.Source();
  return module;
}

}  // namespace hone::cuda
