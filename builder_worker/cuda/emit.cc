#include "builder_worker/cuda/emit.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "builder_worker/cuda/body.h"
#include "builder_worker/cuda/elements.h"
#include "builder_worker/cuda/instructions.h"
#include "builder_worker/cuda/operations.h"
#include "builder_worker/cuda/prelude.h"
#include "builder_worker/cuda/tiles.h"
#include "common/base/check.h"
#include "common/base/status.h"
#include "common/index/products.h"
#include "common/workload/sizes.h"

namespace hone::cuda {
namespace {

bool StartsWithSync(const tile::Block& block) {
  if (block.empty()) return false;
  const auto* loop = std::get_if<tile::For>(block.data());
  return loop ? StartsWithSync(loop->body) : std::holds_alternative<tile::Sync>(block[0]);
}

// The blocks of a launch at a call's sizes.
struct Blocks {
  Blocks(const LaunchGrid& grid, const tile::TileProgram& program, const Index& number) {
    for (const Digit& digit : grid.digits) {
      const Index& trips = program.block_trips.at(digit.var);
      digits[digit.var] = Remainder(Quotient(number, count), trips);
      count = Product(count, trips);
    }
  }

  Index count = 1;
  std::map<Var, Index> digits;  // This has the iteration of each loop that block `number` runs.
};

// Writes tile statements as the CUDA C++ of one launch.
class StatementEmitter {
 public:
  StatementEmitter(Body& body, const Blocks& blocks, const Gpu& gpu,
                   std::set<std::string>& definitions)
      : body_(body), blocks_(blocks), gpu_(gpu), definitions_(definitions) {}

  void EmitAll(std::span<const tile::Statement> block) {
    for (const tile::Statement& statement : block) {
      std::visit([&](const auto& kind) { Emit(kind); },
                 static_cast<const tile::Statement::variant&>(statement));
    }
  }

 private:
  void Emit(const tile::For& loop) {
    const std::string name = body_.VarName(loop.var);
    const auto inside = [&] {
      body_.facts().SetRange(loop.var, loop.range);
      EmitAll(loop.body);
    };
    if (loop.kind == LoopKind::kBlock) {
      if (loop.range.size() == 1) return inside();
      return body_.Scope("", [&] {
        const std::string value =
            body_.IndexText(body_.facts().Simplify(blocks_.digits.at(loop.var)));
        body_.Line(absl::StrCat("const i32 ", name, " = ", value, ";"));
        inside();
      });
    }
    // A pipelined loop starts by waiting for the copies before it, so their deferred stores must be
    // written out first.
    if (StartsWithSync(loop.body)) body_.Flush();
    const std::string type = std::max(body_.IndexType(loop.begin), body_.IndexType(loop.end));
    const std::string begin = body_.IndexText(loop.begin);
    const std::string end = body_.IndexText(loop.end);
    const std::string rings = body_.DeclareRings(loop);
    body_.NoteLoop();
    body_.Line(absl::StrCat("#pragma unroll ", loop.unroll));
    body_.Scope(absl::StrFormat("for (%1$s %2$s = %3$s; %2$s < %4$s; ++%2$s%5$s)", type, name,
                                begin, end, rings),
                inside);
  }

  void Emit(const tile::Bind& bind) {
    const DataVar& binding = bind.binding;
    const Point point;
    body_.Scope("", [&] {
      const std::string value =
          Elements(body_, {}, {&binding.value, 1}, {&point, 1}).Scalar(*binding.value, point);
      body_.facts().SetRange(binding.var, binding.range);
      body_.Line(absl::StrFormat("const %1$s %2$s = %1$s(%3$s);",
                                 body_.IndexType(Index::Of(binding.var)),
                                 body_.VarName(binding.var), value));
      EmitAll(bind.body);
    });
  }

  void Emit(const tile::SortRows& rows) { EmitSort(rows, body_); }

  void Emit(const tile::If& branch) {
    body_.Scope(absl::StrCat("if (", body_.Test({&branch.condition, 1}), ")"),
                [&] { EmitAll(branch.then); });
    if (!branch.otherwise.empty()) body_.Scope("else", [&] { EmitAll(branch.otherwise); });
  }

  void Emit(const tile::Reduce& reduce) {
    if (reduce.shape.instruction) definitions_.insert(Definition(*reduce.shape.instruction));
    Accumulators own(reduce, body_);
    Accumulators* outer = std::exchange(accumulators_, &own);
    EmitAll(std::span(reduce.body).first(reduce.body.size() - 1));
    own.Finish(std::get<tile::Write>(reduce.body.back()));
    accumulators_ = outer;
  }

  void Emit(const tile::Accumulate& accumulate) { accumulators_->Add(accumulate); }
  void Emit(const tile::Fetch& fetch) { accumulators_->Fetch(fetch.products); }
  void Emit(const tile::Subtotal& subtotal) { accumulators_->TakeSubtotal(subtotal); }
  void Emit(const tile::Write& write) { EmitWrite(write, gpu_, body_); }

  void Emit(const tile::Sync& sync) {
    if (sync.kind == tile::Sync::Kind::kBarrier) return body_.Line("__syncthreads();");
    // Copies that pass through registers are stored as late as they may be.
    if (sync.kind == tile::Sync::Kind::kAwait) body_.Flush();
    if (!gpu_.CopiesAsynchronously()) return;
    body_.Line(sync.kind == tile::Sync::Kind::kCommit
                   ? "commit_copies();"
                   : absl::StrCat("await_copies<", sync.pending, ">();"));
  }

  // These statements occur only in programs for a CPU.
  static void Emit(const tile::Parallel& /*unused*/) { HONE_UNREACHABLE(); }
  static void Emit(const tile::Let& /*unused*/) { HONE_UNREACHABLE(); }
  static void Emit(const tile::Prefetch& /*unused*/) { HONE_UNREACHABLE(); }

  Body& body_;
  const Blocks& blocks_;
  const Gpu& gpu_;
  std::set<std::string>& definitions_;
  Accumulators* accumulators_ = nullptr;
};

class ModuleEmitter {
 public:
  ModuleEmitter(const tile::TileProgram& program, const Target& target,
                const std::set<std::string>& full_registers)
      : program_(program), gpu_(GpuOf(target)), full_registers_(full_registers) {}

  absl::StatusOr<std::vector<CudaLaunchSpec>> Add(const std::string& prefix,
                                                  std::span<const tile::Block> nests) {
    std::vector<CudaLaunchSpec> launches;
    for (const tile::Block& nest : nests) {
      HONE_ASSIGN_OR_RETURN(CudaLaunchSpec launch, Add(absl::StrCat(prefix, launches.size()), nest,
                                                       program_.grids[launched_++]));
      launches.push_back(std::move(launch));
    }
    return launches;
  }

  std::string Source() const { return Prelude(absl::StrJoin(definitions_, "")) + functions_; }

 private:
  CudaPointer PointerTo(BufferId id) const {
    using enum CudaPointer::Place;
    const Buffer& buffer = program_.buffers[id];
    if (buffer.scope == BufferScope::kArgument) return {kTensor, buffer.tensor};
    return {buffer.scope == BufferScope::kConstant ? kConstants : kScratch,
            program_.allocations[id].offset};
  }

  absl::StatusOr<CudaLaunchSpec> Add(std::string name, const tile::Block& nest,
                                     const LaunchGrid& grid) {
    Body body(program_, grid, nest);
    for (const auto& [id, offset] : grid.shared_offsets) {
      body.Line(absl::StrFormat("%1$s* const %2$s = (%1$s*)(shared_memory() + %3$d);",
                                TypeText(program_.buffers[id].type), body.BufferName(id), offset));
    }
    for (const BufferId id : tile::AccessesOf(nest).written) {
      if (!body.InRegisters(id)) continue;
      body.Line(absl::StrFormat("%s %s[%d] = {};", TypeText(body.buffer(id).type),
                                body.BufferName(id), body.buffer(id).slots.size()));
    }
    const Blocks blocks(grid, program_, body.block());
    StatementEmitter(body, blocks, gpu_, definitions_).EmitAll(nest);

    CudaLaunchSpec launch{.name = std::move(name), .shared_bytes = grid.shared_bytes};
    launch.grid[0] = static_cast<uint32_t>(body.facts().RangeOf(blocks.count).high);
    if (blocks.count.HasSizes()) launch.grid_formula = FormulaOf(blocks.count);
    launch.block[0] = static_cast<uint32_t>(grid.threads);
    std::vector<std::string> parameters;
    for (const BufferId id : body.used()) {
      if (body.IsShared(id)) continue;
      launch.pointers.push_back(PointerTo(id));
      parameters.push_back(absl::StrCat("\n    ", body.written().contains(id) ? "" : "const ",
                                        TypeText(program_.buffers[id].type),
                                        body.Changes(id) ? "* " : "* __restrict__ ",
                                        body.BufferName(id)));
    }
    for (const int size : body.sizes()) {
      launch.pointers.push_back({CudaPointer::Place::kSize, size});
      parameters.push_back(absl::StrCat("\n    const i64 size", size));
    }
    if (launch.pointers.size() > kMostCudaPointers) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "one launch would take %d tensors, and the limit is %d; compute some stages apart",
          launch.pointers.size(), kMostCudaPointers));
    }
    absl::StrAppendFormat(&functions_,
                          "\n// <<<%1$d, %2$d, %3$d>>>\nextern \"C\" __global__ void "
                          "__launch_bounds__(%2$d%7$s) %4$s(%5$s) {\n%6$s}\n",
                          launch.grid[0], launch.block[0], launch.shared_bytes, launch.name,
                          absl::StrJoin(parameters, ","), body.text(),
                          full_registers_.contains(launch.name) ? ", 1" : "");
    return launch;
  }

  const tile::TileProgram& program_;
  Gpu gpu_;
  const std::set<std::string>& full_registers_;
  size_t launched_ = 0;
  std::set<std::string> definitions_;
  std::string functions_;
};

}  // namespace

absl::StatusOr<Module> Emit(const tile::TileProgram& program, const Target& target,
                            const std::string& symbol,
                            const std::set<std::string>& full_registers) {
  ModuleEmitter emitter(program, target, full_registers);
  Module module;
  HONE_ASSIGN_OR_RETURN(module.prepare, emitter.Add(symbol + "_prepare_", program.prepare));
  HONE_ASSIGN_OR_RETURN(module.run, emitter.Add(symbol + "_run_", program.run));
  module.source = emitter.Source();
  return module;
}

}  // namespace hone::cuda
