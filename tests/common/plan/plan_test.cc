#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/plan/make_plan.h"
#include "common/schedule/template.h"
#include "common/workload/parse.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

constexpr const char* kAvx2 = "cpu:x86-64-v3:threads=2";

absl::StatusOr<Plan> PlanOf(const std::string& source, const std::string& text,
                            const char* machine = kAvx2) {
  const Workload workload = Must(ParseWorkload(source));
  const Target target = Must(ParseTarget(machine));
  HONE_ASSIGN_OR_RETURN(const Template parsed, Template::Parse(text, workload, target));
  return MakePlan(workload, Must(parsed.Instantiate({})), target);
}

constexpr const char* kLayer = R"(
input X: f32[20, 30]
const W: f32[30, 40]
S[k:30, j:40] = W[k, j] * 2
P[i:20, j:40] = sum[k:30](X[i, k] * S[k, j])
R[i:20, j:40] = P[i, j] + 1
output Z[i:20, j:40] = max(R[i, j], 0))";

constexpr const char* kStencil = R"(
input X: f32[100]
A[x:100] = X[x] * 2
B[x:96] = A[x] + A[x + 4]
output Z[x:96] = B[x] * A[x + 1])";

constexpr const char* kHalves = R"(
input X: f16[64, 64]
input Y: f16[64, 64]
output Z[i:64, j:64] = sum[k:64](f32(X[i, k]) * f32(Y[k, j])))";

constexpr const char* kBytes = R"(
input X: u8[8, 32]
const W: i8[16, 32]
output Z[i:8, j:16] = sum[k:32](i32(X[i, k]) * i32(W[j, k])))";

constexpr const char* kWindows = R"(
input X: f32[200000]
output Z[i:100000] = sum[k:100000](X[i + k]))";

void ExpectRefusal(const std::string& source, const std::string& schedule, const char* message,
                   const char* machine = kAvx2) {
  EXPECT_THAT(PlanOf(source, schedule, machine),
              StatusIs(absl::StatusCode::kInvalidArgument, testing::StartsWith(message)))
      << schedule;
}

struct Refusal {
  const char* source;
  const char* schedule;
  const char* message;  // How it starts.
  const char* machine = kAvx2;
};

constexpr Refusal kOfLoops[] = {
    {kLayer, "P:\nsplit Z.i by 2", "line 2: only a whole axis of 'P' can be fused or split"},
    {kLayer, "P: fuse i into j\nsplit i by 2", "line 2: 'i' is fused into another axis"},
    {kLayer, "P: fuse i into j\nunroll i", "line 2: 'i' is fused into another axis"},
    {kLayer, "P: fuse j into k", "line 1: a reduced axis cannot be fused with one that is not"},
    {kLayer, "P: fuse i j into j", "line 1: this step names an axis twice"},
    {kLayer, "P: split i by 4\nsplit i by 2", "line 2: 'i' was already split on line 1"},
    {kLayer, "P: blocks i", "line 1: this step is for a CUDA target"},
    {kLayer, "P: vector j", "line 1: this step is for a CPU target", "cuda:sm_80"},
    {kLayer, "P: parallel i\nunroll i", "line 2: line 1 already says how 'i' runs"},
    {kLayer, "P: split k by 4\nparallel k.1", "line 2: 'k.1' is reduced; only the outermost part"},
    {kLayer, "P: split k by 4\nblocks k.1", "line 2: 'k.1' is reduced", "cuda:sm_80"},
    {kLayer, "P: split k by 4\nparallel k.0\norder k.1 k.0 i j",
     "line 2: 'k.0' shares out a reduction, so 'k.1' must be inside it"},
    {kLayer, "P: order i j k\norder j i k", "line 2: the loops were already ordered on line 1"},
    {kLayer, "P: order i j i k", "line 1: the order names 'i' twice"},
    {kLayer, "P: order i k", "line 1: the order leaves out 'j'"},
    {kLayer, "P: vector i\nvector j", "line 2: 'P' has more than one vector loop"},
    {kLayer, "P: order i j k\nvector j", "line 2: 'k' is inside 'j', but the loops of a register"},
    {kLayer, "P: order i k j\nparallel i j",
     "line 2: 'k' comes between 'j' and the other parallel"},
    {kLayer, "P: unroll Z.i", "line 1: this step can only name loops of 'P'"},
    {kLayer, "P: unroll i.1", "line 1: there is no loop 'i.1', because 'i' is not split"},
    {kLayer, "P: split i by 4\nunroll i", "line 2: 'i' is split, and its loops are 'i.0' to 'i.1'"},
    {kLayer, "P: split i by 4\nunroll i.2", "line 2: 'i' is split, and its loops are"},
};

constexpr Refusal kOfPlacement[] = {
    {kLayer, "R: inline\nroot", "line 2: 'R' was already placed on line 1"},
    {kLayer, "Z: inline", "line 1: 'Z' is an output, so it must be at the root or an epilogue"},
    {kLayer, "P: inline", "line 1: 'P' is a reduction and needs loops of its own"},
    {kLayer, "R: inline\nunroll i", "line 2: 'R' has no loops of its own, because of line 1"},
    {kLayer, "S: epilogue of P", "line 1: 'S' can only be an epilogue of an earlier stage"},
    {kLayer, "R: inline\nZ: epilogue of R", "line 2: 'Z' can only be an epilogue of an earlier"},
    {kStencil, "B: epilogue of A", "line 1: 'B' must read each element of 'A' exactly once"},
    {"input X: f32[9]\nA[i:9] = X[i] + 1\nM[] = max[i:9](A[i])\noutput Z[i:9] = A[i] - M[]",
     "Z: epilogue of A", "line 1: 'Z' cannot be an epilogue: the loops of 'A' would need other"},
    {kLayer, "R: inline\nP: at R.i", "line 2: 'R' has no loops that need 'P'"},
    {kStencil, "A: at B.x", "line 1: 'Z' reads 'A' outside the loop 'x'"},
    {"input X: f32[9]\nA[i:9] = X[i] + 1\noutput B[i:9] = A[i] * 2\noutput Z[i:9] = B[i] - 1",
     "B: epilogue of A\nA: at Z.i", "line 2: the output 'B' is an epilogue of 'A', which must"},
    {kLayer, "R: inline\nP: at Z.i; parallel k", "line 2: 'P' splits its reduction over threads"},
    {kLayer, "Z: parallel i\nR: at Z.i; parallel j",
     "line 2: 'R' has parallel loops, and is itself"},
    {kLayer, "Z: vector j\nR: at Z.j",
     "line 2: nothing can be placed at 'j', which is in a register"},
};

constexpr Refusal kOfMemory[] = {
    {kLayer, "P: pack X at Z.i", "line 1: 'P' does not run inside that stage's loops"},
    {kLayer, "R: at Z.i\npack P at Z.j", "line 2: 'R' does not run inside 'j'"},
    {kStencil, "B: pack A@3 at root", "line 1: 'B' has 2 distinct reads of 'A'"},
    {kLayer, "P: pack X at i\npack X at j", "line 2: this read was already packed on line 1"},
    {kLayer, "P: pack X as f16 at i", "line 1: f16 cannot hold every value of 'X', which is f32"},
    {kLayer, "P: pack X once", "line 1: 'X' is not constant, so it cannot be packed once"},
    {kLayer, "P: registers j\npack S once across j", "line 2: nothing can be placed at 'j'"},
    {kLayer, "S: at P.j\nP: pack S at i", "line 2: 'S' is computed further in than this pack"},
    {kWindows, "Z: pack X at root",
     "line 1: 'X.packed' would take 38147 MiB, and the limit for this workload is 64"},
    {kWindows, "Z: parallel k", "line 1: 'Z.shares' would take 38147 MiB"},
    {"input T: f32[9]\ninput I: i32[4]\noutput Y[i:4] = T[I[i]]", "Y: prefetch T at i by 1",
     "line 1: only a read with plain indices"},
    {"input X: f32[4]\nU[i:4] = X[i]\noutput Y[i:4] = X[i]", "U: vector i",
     "line 1: no output needs 'U'"},
    {kLayer, "P: prefetch X at k by 4097", "line 1: a prefetch can run at most 4096 iterations"},
    {kWindows, "Z: prefetch X at i by 1", "line 1: an iteration of 'i' reads more than 64 cache"},
};

constexpr Refusal kOfTiles[] = {
    {kLayer, "P: registers i\nvector j",
     "line 2: the register tile of 'P' needs 100 accumulators and x86-64-v3 has room for 16"},
    {kLayer, "P:\nunroll i j k",
     "line 2: 'P' would be written out 24000 times, and the limit is 4096"},
    {kBytes, "Z: instruction dot4_u8_i8",
     "line 1: x86-64-v3 has no instruction 'dot4_u8_i8'; it has dot4_u4_i8, dot2_i16"},
    {kHalves, "Z: instruction mma_m16n8k16_f16", "line 1: sm_75 has no instruction", "cuda:sm_75"},
    {kLayer, "P: instruction dot2_i16",
     "line 1: dot2_i16 sums products of i16 and i16 in i32, and 'P' does not"},
    {"input X: i8[8]\noutput Z[] = sum[k:8](i32(X[k]) * i32(X[k]))", "Z: instruction dot4_u8_i8",
     "line 1: dot4_u8_i8 sums products of u8 and i8", "cpu:znver4"},
    {kBytes, "Z: instruction dot2_i16\ninstruction dot2_i16", "line 2: line 1 already chose"},
    {kBytes, "Z: vector j\ninstruction dot2_i16", "line 2: dot2_i16 needs one reduced loop"},
    {kBytes, "Z: vector k\ninstruction dot2_i16", "line 2: dot2_i16 needs one reduced loop"},
    {kHalves, "Z: split i by 4; registers i.1 j k\ninstruction mma_m16n8k16_f16",
     "line 2: mma_m16n8k16_f16 needs a register tile of the first factor's rows", "cuda:sm_80"},
    {kHalves, "Z: registers j k\ninstruction mma_m16n8k16_f16",
     "line 2: mma_m16n8k16_f16 needs a register tile", "cuda:sm_80"},
};

constexpr const char* kTuring = "cuda:sm_75";
constexpr Refusal kOfGpus[] = {
    {kHalves, "Z:\nthreads i j", "line 2: 'Z' asks for 4096 threads in a block", kTuring},
    {kLayer, "P: warps i\nthreads j", "line 2: 'P' asks for 40 threads in a warp", kTuring},
    {kHalves, "Z: split i by 16; threads i.0; registers i.1 j k\ninstruction mma_m16n8k8_f16",
     "line 2: mma_m16n8k8_f16 takes a whole warp", kTuring},
    {"input X: u8[1]\noutput Z[i:65536, j:65536] = X[0]", "Z:\nblocks i j",
     "line 2: 'Z' asks for 4294967296 blocks", kTuring},
    {kWindows, "Z: blocks i\npack X at i",
     "line 2: a block would need 400000 bytes of shared memory (X.shared 400000), and sm_75 allows "
     "65536",
     kTuring},
    {kLayer, "P: blocks i\norder i k j", "line 2: on a GPU the reduced loops must be just around",
     kTuring},
    {kLayer, "P: blocks j\nat R.i", "line 2: 'P' runs within each block of the stage", kTuring},
    {kLayer, "P: pack X at j\nprefetch X at i by 1", "line 2: on a GPU a prefetch makes a copy",
     kTuring},
    {kLayer, "P: blocks i; pack X at i\nprefetch X at i by 1", "line 2: on a GPU a prefetch",
     kTuring},
    {kLayer, "P: pack X at i\nprefetch X at i by 8", "line 2: a copy can run at most 7", kTuring},
    {kLayer, "P: pack X at root\npack X at i", "line 2: this read was already packed on line 1"},
};

void ExpectRefusals(std::span<const Refusal> refusals) {
  for (const Refusal& r : refusals) ExpectRefusal(r.source, r.schedule, r.message, r.machine);
}

constexpr const char* kRecurrence = R"(
input X: f32[1000, 6, 32]
recur H: f32[t:1000, 6, 32]
S[t:1000, b:6, n:32] = sum[k:32](H[t - 1, b, k] * X[t, 0, n] if t > 0 else 0)
H[t:1000, b:6, n:32] = tanh(S[t, b, n] + X[t, b, n])
output Z[b:6, n:32] = H[999, b, n])";

constexpr const char* kIrregular = R"(
input I: i32[40, 8]
input X: f32[40, 8]
S[i:50, j:8] = sum[e:40](X[e, j] if I[e, j] == i else 0)
output Z[i:50, r:3] = argsort[j:8](S[i, j]))";

constexpr Refusal kOfIrregularStages[] = {
    {kRecurrence, "H: inline", "line 1: 'H' is read by later steps of its recurrence"},
    {kRecurrence, "S: chains n by 2", "line 1: the stages of the recurrence are not independent"},
    {kRecurrence, "Z: chains b by 2", "line 1: 'Z' is no part of a recurrence"},
    {kRecurrence, "S: chains b by 2\nH: parallel n",
     "line 2: 'H' has parallel loops, and is itself"},
    {kRecurrence, "S: pack H at root", "line 1: 'H' is computed further in than this pack"},
    {kRecurrence, "S: at Z.b; chains b by 2",
     "line 1: a recurrence that is placed at a loop cannot have 'chains'"},
    {kRecurrence, "S: scatter", "line 1: 'S' is not of the form"},
    {kIrregular, "S: scatter; vector j", "line 1: the target changes along 'j'"},
    {kIrregular, "S: scatter; registers e", "line 1: two terms may go to one element"},
    {kIrregular, "Z: split j by 2", "line 1: a sort can only fuse, split and share out"},
};

TEST(PlanTest, RefusesWhatRecurrencesScattersAndSortsCannotDo) {
  ExpectRefusals(kOfIrregularStages);
}

TEST(PlanTest, ARecurrenceKeepsOnlyTheStepsThatAreRead) {
  std::map<std::string, int64_t> steps;
  const Plan plan = Must(PlanOf(kRecurrence, ""));
  for (const Buffer& buffer : plan.buffers) {
    steps[buffer.name] = buffer.elements / 6 / 32;
  }
  EXPECT_EQ(steps["S"], 1);
  EXPECT_EQ(steps["H"], 2);
}

TEST(PlanTest, RefusesIllegalLoops) { ExpectRefusals(kOfLoops); }
TEST(PlanTest, RefusesIllegalPlacement) { ExpectRefusals(kOfPlacement); }
TEST(PlanTest, RefusesIllegalPacksAndPrefetches) { ExpectRefusals(kOfMemory); }
TEST(PlanTest, RefusesIllegalTiles) { ExpectRefusals(kOfTiles); }
TEST(PlanTest, RefusesWhatNoGpuCanDo) { ExpectRefusals(kOfGpus); }

TEST(PlanTest, AnOrderMayLeaveOutALoopOfOneIterationInTheTile) {
  EXPECT_THAT(PlanOf(kLayer,
                     "P: split i by 1; split j by 8; order j.0 i.0 k j.1\n"
                     "registers i.1 j.1; vector j.1",
                     kAvx2),
              IsOk());
}

TEST(PlanTest, RefusesInliningWithoutEnd) {
  std::string source = "input T0: f32[4]\n";
  std::string schedule;
  for (int i = 1; i < 40; ++i) {
    absl::StrAppend(&source, "T", i, "[x:4] = T", i - 1, "[x] + 1\n");
    absl::StrAppend(&schedule, "T", i, ": inline\n");
  }
  ExpectRefusal(source + "output Z[x:4] = T39[x]", schedule,
                "line 1: too much is inlined into 'Z'");
}

template <typename Item>
const Item& Named(const std::vector<Item>& items, const std::string& name) {
  const auto found = std::ranges::find(items, name, &Item::name);
  HONE_CHECK(found != items.end());
  return *found;
}

std::string Names(const Plan& plan, std::span<const NestId> nests) {
  return absl::StrJoin(nests, " ",
                       [&](std::string* out, NestId id) { *out += plan.nests[id].name; });
}

// A nest's loops and their extents, as in "i:4 j:8".
std::string Loops(const Plan& plan, const std::string& nest) {
  return absl::StrJoin(Named(plan.nests, nest).loops, " ", [&](std::string* out, Var var) {
    absl::StrAppend(out, plan.loops[var].name, ":", plan.loops[var].extent);
  });
}

// How far the term's load of a buffer moves with each of the nest's loops, as in "i:8 j:1".
std::string Strides(const Plan& plan, const std::string& name, const std::string& buffer) {
  const Nest& nest = Named(plan.nests, name);
  std::vector<std::string> strides;
  Visit(nest.Values(), [&](const ValueNode& node) {
    if (node.kind != ValueNode::Kind::kLoad || plan.buffers[node.id].name != buffer) return;
    for (const Var var : nest.loops) {
      if (!node.index.Uses(var)) continue;
      strides.push_back(
          absl::StrCat(plan.loops[var].name, ":", node.index.Stride(var).value_or(0)));
    }
  });
  return absl::StrJoin(strides, " ");
}

TEST(PlanTest, OnlySplitsThatDoNotDivideLeaveTails) {
  const Plan plan = Must(PlanOf(kLayer, "P: split i by 5; split j by 16, 8; split k by 100"));
  EXPECT_EQ(Loops(plan, "P"), "i.0:4 i.1:5 j.0:3 j.1:2 j.2:8 k.0:1 k.1:30");
  EXPECT_EQ(Named(plan.nests, "P").domain.size(), 1);
}

TEST(PlanTest, ARegionHasTheHaloOfItsReads) {
  const Plan plan = Must(PlanOf(R"(input X: f32[100]
A[x:100] = X[x] * 2
output Z[x:48] = sum[r:5](A[2*x + r]))",
                                "Z: split x by 8\nA: at Z.x.0"));
  EXPECT_EQ(Loops(plan, "A"), "x:19");
  EXPECT_TRUE(Named(plan.nests, "A").domain.empty());
}

TEST(PlanTest, ARegionIsTheUnionOfAllItsReads) {
  const Plan plan = Must(PlanOf(kStencil, "Z: split x by 8\nB: at Z.x.0\nA: at Z.x.0"));
  EXPECT_EQ(Loops(plan, "B"), "x:8");
  EXPECT_EQ(Loops(plan, "A"), "x:12");
  EXPECT_EQ(Names(plan, plan.run), "Z");
  EXPECT_EQ(Names(plan, plan.loops[Named(plan.nests, "Z").loops[0]].nests), "A B");
}

TEST(PlanTest, ReadsThatMoveApartNeedTheWholeAxis) {
  const Plan plan =
      Must(PlanOf("input X: f32[64]\nA[x:64] = X[x] * 2\n"
                  "output Z[x:64] = A[x] + A[63 - x]",
                  "Z: split x by 8\nA: at Z.x.0"));
  EXPECT_EQ(Loops(plan, "A"), "x:64");
}

TEST(PlanTest, TheLastRegionStopsAtTheTensorsEnd) {
  const Plan plan = Must(PlanOf(kStencil, "Z: split x by 10; parallel x.0\nB: at Z.x.0"));
  const Nest& nest = Named(plan.nests, "B");
  const auto computes = [&](int64_t block, int64_t x) {
    return std::ranges::all_of(nest.domain, [&](const Condition& condition) {
      return condition.slack.Evaluate([&](Var var) { return var == nest.loops[0] ? x : block; }) >=
             0;
    });
  };
  EXPECT_TRUE(computes(8, 9));
  EXPECT_TRUE(computes(9, 5));
  EXPECT_FALSE(computes(9, 6));
  EXPECT_EQ(Named(plan.buffers, "B").scope, BufferScope::kWorker);
}

TEST(PlanTest, WhatDependsOnlyOnConstantsIsPrepared) {
  const auto functions = [](const char* schedule) {
    const Plan plan = Must(PlanOf(kLayer, schedule));
    return Names(plan, plan.prepare) + " | " + Names(plan, plan.run);
  };
  EXPECT_EQ(functions(""), "S | P R Z");
  EXPECT_EQ(functions("R: epilogue of P\nZ: epilogue of R"), "S | P");
  EXPECT_EQ(functions("S: inline\nP: pack S once"), "S.packed | P R Z");
  // `run` never sees a const tensor, so what it reads of one is copied.
  EXPECT_EQ(functions("S: inline\nP: pack X at root"), "W.kept | X.packed P R Z");
}

TEST(PlanTest, APackAcrossALoopHasAPartForEachOfItsIterations) {
  const Plan plan = Must(PlanOf(kLayer, R"(
P: split j by 16; split k by 3; order i j.0 k.0 k.1 j.1; registers j.1; vector j.1
   pack S once across k.1)"));
  const int64_t part = Named(plan.buffers, "S.packed").elements / 3;
  EXPECT_EQ(Strides(plan, "P", "S.packed"), absl::StrCat("j.0:160 k.0:16 k.1:", part, " j.1:1"));
}

TEST(PlanTest, APackIsLaidOutAsTheLoopsInsideReadIt) {
  const Plan plan = Must(PlanOf(kLayer, R"(
P: split i by 6; split j by 16; order i.0 j.0 k i.1 j.1; registers i.1 j.1; vector j.1
   pack X at i.0; pack S once)"));
  EXPECT_EQ(Strides(plan, "P", "X.packed"), "k:6 i.1:1");
  EXPECT_EQ(Strides(plan, "P", "S.packed"), "j.0:480 k:16 j.1:1");
  EXPECT_EQ(Named(plan.buffers, "X.packed").elements, 30 * 6);
  EXPECT_EQ(Named(plan.buffers, "S.packed").scope, BufferScope::kConstant);
}

TEST(PlanTest, EachReadOfATensorIsPackedApart) {
  const Plan plan =
      Must(PlanOf("input X: f16[8, 5]\n"
                  "output Z[i:8, j:8] = sum[k:5](f32(X[i, k]) * f32(X[j, k]))",
                  "Z: order i k j; pack X@2 as f32 at root"));
  EXPECT_EQ(Strides(plan, "Z", "X"), "i:5 k:1");
  EXPECT_EQ(Strides(plan, "Z", "X.packed"), "k:8 j:1");
  EXPECT_EQ(Named(plan.buffers, "X.packed").type, Type::kF32);
}

TEST(PlanTest, PartialSumsWaitOnlyWhenAReducedLoopIsOutside) {
  EXPECT_FALSE(Named(Must(PlanOf(kLayer, "P: order i j k")).nests, "P").reduction->partial);
  EXPECT_EQ(Named(Must(PlanOf(kLayer, "P: order i k j")).buffers, "P.partial").elements, 40);
}

}  // namespace
}  // namespace hone
