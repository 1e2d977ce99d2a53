#include "coordinator/model/partition.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/interruption.h"
#include "common/reference/interpreter.h"
#include "common/workload/parse.h"
#include "common/workload/sparse.h"
#include "coordinator/model/budget.h"
#include "tests/builder_worker/property/random_irregular.h"
#include "tests/coordinator/model/random_model.h"
#include "tests/support/random_workload.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;

// Each tensor is a layer of its own. The stages called `apart` are in another place.
std::vector<ModelCall> Cut(const Workload& model, const std::set<std::string>& apart = {}) {
  std::vector<StageLabel> labels;
  for (const Tensor& tensor : model.tensors) {
    labels.push_back({static_cast<int>(labels.size()), apart.contains(tensor.name) ? 1 : 0});
  }
  return Partition(model, labels);
}

using Memory = std::vector<std::vector<char>>;

std::vector<char> Drawn(const Tensor& tensor, std::mt19937_64& random) {
  const DataRange range =
      tensor.range.value_or(IsFloat(tensor.type) ? DataRange{-1, 1} : DataRange{0, 9});
  std::vector<char> bytes(tensor.bytes());
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    StoreScalar(
        bytes.data(), i,
        FromReal(std::uniform_real_distribution(range.low, range.high)(random), tensor.type));
  }
  return bytes;
}

void MakeCall(const ModelCall& call, Memory& memory) {
  const absl::StatusOr<Workload> task = ParseWorkload(call.source);
  ASSERT_TRUE(task.ok()) << task.status() << "\n" << call.source;
  std::vector<const void*> data;
  for (const Tensor& tensor : task->tensors) {
    if (tensor.stage) break;
    const std::vector<char>& bytes = memory.at(call.tensors[data.size()]);
    ASSERT_EQ(bytes.size(), tensor.bytes()) << tensor.name << " is not there yet\n" << call.source;
    data.push_back(bytes.data());
  }
  Interpreter interpreter(*task, data);
  size_t next = data.size();
  for (const TensorId id : task->WithRole(Role::kOutput)) {
    const Tensor& tensor = task->tensors[id];
    const size_t number = call.tensors[next++];
    if (number == memory.size()) memory.emplace_back();
    ASSERT_THAT(memory.at(number), SizeIs(0)) << "it is written twice";
    memory[number].resize(tensor.bytes());
    for (int64_t i = 0; i < tensor.elements(); ++i) {
      StoreScalar(memory[number].data(), i, CastScalar(interpreter.At(id, i).value, tensor.type));
    }
  }
}

void ExpectSameOutputs(const Workload& model, const std::vector<ModelCall>& calls) {
  std::mt19937_64 random(1);
  Memory memory;
  std::vector<const void*> data;
  for (const Tensor& tensor : model.tensors) {
    if (!tensor.stage) data.push_back(memory.emplace_back(Drawn(tensor, random)).data());
    if (tensor.role == Role::kOutput) memory.emplace_back();
  }
  std::string sources;
  for (const ModelCall& call : calls) {
    ASSERT_NO_FATAL_FAILURE(MakeCall(call, memory));
    absl::StrAppend(&sources, "\n", call.source);
  }
  Interpreter whole(model, data);
  size_t number = data.size();
  for (const TensorId id : model.WithRole(Role::kOutput)) {
    const Tensor& tensor = model.tensors[id];
    const std::vector<char>& bytes = memory[number++];
    ASSERT_EQ(bytes.size(), tensor.bytes()) << tensor.name << " is never written" << sources;
    for (int64_t i = 0; i < tensor.elements(); ++i) {
      const Scalar actual = LoadScalar(bytes.data(), tensor.type, i);
      ASSERT_TRUE(whole.At(id, i).Admits(actual))
          << tensor.name << "[" << i << "] is " << actual.ToString() << ", not "
          << whole.At(id, i).ToString() << sources;
    }
  }
}

// The sources of the calls, which it checks against the whole.
std::vector<std::string> TasksOf(const std::string& source,
                                 const std::set<std::string>& apart = {}) {
  const Workload model = Must(ParseModelWorkload(source));
  const std::vector<ModelCall> calls = Cut(model, apart);
  ExpectSameOutputs(model, calls);
  std::vector<std::string> sources;
  for (const ModelCall& call : calls) sources.push_back(call.source);
  return sources;
}

TEST(Partition, ComputesWhatTheWholeDoes) {
  const char* wanted = std::getenv("HONE_PROPERTY_CASES");
  for (int seed = 0; seed < (wanted != nullptr ? std::atoi(wanted) : 60); ++seed) {
    const std::string irregular =
        absl::StrReplaceAll(RandomIrregularSource(seed), {{" in 1..", " = "}});
    for (const std::string& source :
         {RandomModelSource(seed), RandomWorkloadSource(seed), irregular}) {
      SCOPED_TRACE(absl::StrCat("seed ", seed, "\n", source));
      const Workload model = Must(ParseModelWorkload(source));
      std::set<std::string> apart;
      std::mt19937_64 random(seed);
      for (const Tensor& tensor : model.tensors) {
        if (seed % 4 == 0 && random() % 3 == 0) apart.insert(tensor.name);
      }
      ASSERT_NO_FATAL_FAILURE(ExpectSameOutputs(model, Cut(model, apart)));
    }
  }
}

constexpr const char* kResidualBlock = R"(
input In: f32[1, 3, 4, 4]
const F1: f32[8, 3, 1, 1]
const F2: f32[8, 8, 3, 3]
const Gain: f32[8]
const Spread: f32[8] in 0.5..2
const Fc: f32[5, 128]
Stem[n:1, o:8, y:4, x:4] = sum[c:3, r:1, s:1](In[n, c, y + r, x + s] * F1[o, c, r, s])
Pad[n:1, c:8, y:6, x:6] = Stem[n, c, y - 1, x - 1] if 1 <= y < 5 and 1 <= x < 5 else 0
Conv[n:1, o:8, y:4, x:4] = sum[c:8, r:3, s:3](Pad[n, c, y + r, x + s] * F2[o, c, r, s])
Scale[c:8] = Gain[c] / sqrt(Spread[c])
Norm[n:1, c:8, y:4, x:4] = Conv[n, c, y, x] * Scale[c]
Add[n:1, c:8, y:4, x:4] = Norm[n, c, y, x] + Stem[n, c, y, x]
Relu[n:1, c:8, y:4, x:4] = max(Add[n, c, y, x], 0)
Flat[n:1, k:128] = Relu[n, k // 16, k // 4 % 4, k % 4]
output Out[n:1, j:5] = sum[k:128](Flat[n, k] * Fc[j, k])
)";

TEST(Partition, FusesAroundConvolutionsAndKeepsChannelsLast) {
  const std::vector<std::string> tasks = TasksOf(kResidualBlock);
  ASSERT_THAT(tasks, SizeIs(3));
  EXPECT_THAT(tasks[0], HasSubstr("output Dot[h:4, i:4, j:8] = sum[k:3](X[k, h, i] * W[j, k])"));
  EXPECT_THAT(tasks[1], HasSubstr("sum[r:3, s:3, k:8](T[h + r, i + s, k] * W[j, k, r, s])"));
  EXPECT_THAT(tasks[1], HasSubstr("in 0.5..2"));
  EXPECT_THAT(tasks[1], HasSubstr("output Y[h:4, i:4, j:8] = max("));
  EXPECT_THAT(tasks[2], HasSubstr("sum[r:16, k:8](X[r, k] * W[j, r + k * 16])"));
}

TEST(Partition, LeavesALoneDepthwiseConvolutionInPlanes) {
  const std::string filter = R"(
input In: f32[8, 10, 11]
const F: f32[8, 3, 3]
const W: f32[2, 8]
Blur[c:8, y:8, x:9] = sum[r:3, s:3](In[c, y + r, x + s] * F[c, r, s])
)";
  EXPECT_THAT(TasksOf(filter + "output Out[c:8, y:8, x:9] = max(Blur[c, y, x], 0)").front(),
              HasSubstr("[h:8, i:8, j:9] = sum"));
  EXPECT_THAT(
      TasksOf(filter + "output Out[o:2, y:8, x:9] = sum[c:8](Blur[c, y, x] * W[o, c])").front(),
      HasSubstr("[h:8, i:9, j:8] = sum"));
}

TEST(Partition, PassesQuantisedActivationsAsBytes) {
  const std::vector<std::string> tasks = TasksOf(R"(
input In: u8[4, 8]
const W: i8[8, 8]
const Scale: f32[]
First[i:4, j:8] = sum[k:8](i32(In[i, k]) * i32(W[k, j]))
Bytes[i:4, j:8] = u8(f32(First[i, j]) * 0.25)
Real[i:4, j:8] = f32(i32(Bytes[i, j]) - 3) * Scale[]
Second[i:4, j:8] = sum[k:8](i32(Bytes[i, k]) * i32(W[j, k]))
output Out[i:4, j:8] = f32(Second[i, j]) + Real[i, j]
)");
  ASSERT_THAT(tasks, SizeIs(2));
  EXPECT_THAT(tasks[0], Not(HasSubstr("Y2")));
  EXPECT_THAT(tasks[1], Not(HasSubstr(": f32[4, 8]")));
}

// Returns the type of each call's first input.
std::vector<std::string> InputTypes(const std::string& source, const std::string& target) {
  const Workload model = Must(ParseModelWorkload(source));
  const std::vector<StageLabel> labels(model.tensors.size());
  std::vector<std::string> types;
  for (const ModelCall& call : Partition(model, labels, {{Must(ParseTarget(target))}})) {
    std::string& own = types.emplace_back();
    const Workload task = Must(ParseWorkload(call.source));
    for (const Tensor& tensor : task.tensors) {
      if (tensor.role == Role::kInput)
        own += (own.empty() ? "" : " ") + std::string(TypeName(tensor.type));
    }
  }
  return types;
}

TEST(Partition, StoresInBf16OnlyWhatBecomesNothingButFactors) {
  constexpr const char* kChain = R"(
input In: f32[8, 8]
const W: f32[3, 8, 8]
A[i:8, j:8] = sum[k:8](In[i, k] * W[0, k, j])
Pooled[i:7, j:8] = max[r:2](A[i + r, j])
Pad[i:9, j:8] = Pooled[i - 1, j] if 1 <= i < 8 else 0
Skip[i:7, j:8] = sum[r:3, k:8](Pad[i + r, k] * W[r, k, j])
B[i:7, j:8] = sum[k:8](Skip[i, k] * W[1, k, j])
C[i:7, j:8] = sum[k:8](B[i, k] * W[2, k, j])
output Out[i:7, j:8] = C[i, j] + Skip[i, j]
)";
  EXPECT_THAT(InputTypes(kChain, "cpu:znver4:math=bf16"),
              ElementsAre("f32", "bf16", "bf16", "bf16", "bf16 f32"));
  for (const char* target : {"cpu:znver4:math=fast", "cpu:znver3:math=bf16"}) {
    EXPECT_THAT(InputTypes(kChain, target), testing::Each(Not(testing::HasSubstr("bf16"))))
        << target;
  }
  EXPECT_THAT(InputTypes(R"(
input In: i32[8, 8]
A[i:8, j:8] = sum[k:8](f32(In[i, k]) * f32(In[k, j]))
output B[i:8, j:8] = sum[k:8](A[i, k] * A[j, 7 - k] if k < 7 else 0)
)",
                         "cpu:znver4:math=bf16"),
              Not(testing::Contains("bf16")));
}

TEST(Partition, NeverFusesStagesOfDifferentPlaces) {
  const Workload model = Must(ParseModelWorkload(kResidualBlock));
  std::vector<int> places;
  for (const ModelCall& call : Cut(model, {"Add", "Relu"})) places.push_back(call.place);
  EXPECT_THAT(places, ElementsAre(0, 0, 1, 0));
}

TEST(Partition, AttentionIsOneTaskThatStoresItsHeadsSideBySide) {
  std::string source = "input In: f32[1, 5, 8]\n";
  for (const char* name : {"Q", "K", "V", "O"})
    absl::StrAppend(&source, "const W", name, ": f32[8, 8]\n");
  const auto project = [&](const std::string& name) {
    absl::StrAppend(&source, name, "0[b:1, t:5, j:8] = sum[k:8](In[b, t, k] * W", name, "[k, j])\n",
                    name, "1[b:1, t:5, h:2, d:4] = ", name, "0[b, t, h*4 + d]\n", name,
                    "[b:1, h:2, t:5, d:4] = ", name, "1[b, t, h, d]\n");
  };
  project("Q");
  project("K");
  source += R"(
Scaled[b:1, h:2, t:5, d:4] = Q[b, h, t, d] * 0.5
Score[b:1, h:2, t:5, u:5] = sum[d:4](Scaled[b, h, t, d] * K[b, h, u, d])
Peak[b:1, h:2, t:5] = max[u:5](Score[b, h, t, u])
Exp[b:1, h:2, t:5, u:5] = exp(Score[b, h, t, u] - Peak[b, h, t])
Total[b:1, h:2, t:5] = sum[u:5](Exp[b, h, t, u])
Share[b:1, h:2, t:5, u:5] = Exp[b, h, t, u] / Total[b, h, t]
)";
  project("V");  // Late, as some exporters have it.
  source += R"(
Mix[b:1, h:2, t:5, d:4] = sum[u:5](Share[b, h, t, u] * V[b, h, u, d])
Back[b:1, t:5, h:2, d:4] = Mix[b, h, t, d]
Heads[b:1, t:5, k:8] = Back[b, t, k // 4, k % 4]
output Out[b:1, t:5, j:8] = sum[k:8](Heads[b, t, k] * WO[k, j])
)";
  const std::vector<std::string> tasks = TasksOf(source);
  ASSERT_THAT(tasks, SizeIs(5));
  EXPECT_THAT(tasks,
              ElementsAre(HasSubstr("* 0.5"), tasks[1], tasks[1], Not(HasSubstr("%")), tasks[1]));
  EXPECT_THAT(tasks[3], HasSubstr("output Y[h:5, i:2, j:4] = Dot2[i, h, j]"));
}

TEST(Partition, AFactorOrADivisorStaysInsideItsSum) {
  for (const char* scaling : {"/ 1e30", "* 1e-30"}) {
    EXPECT_THAT(TasksOf(absl::StrCat(R"(
input A: f32[3, 8] in 1e30..2e30
input B: f32[8, 4] in 1e20..2e20
Scaled[i:3, k:8] = A[i, k] )",
                                     scaling, R"(
output Out[i:3, j:4] = sum[k:8](Scaled[i, k] * B[k, j])
)")),
                ElementsAre(HasSubstr("output Dot")));
  }
}

TEST(Partition, ALayerNormIsOneTaskAfterTheProductThatAddsItsResidual) {
  const std::vector<std::string> tasks = TasksOf(R"(
input In: f32[3, 8]
const Weights: f32[8, 8]
Dense[i:3, j:8] = sum[k:8](In[i, k] * Weights[k, j])
Add[i:3, j:8] = Dense[i, j] + In[i, j]
Total[i:3] = sum[j:8](Add[i, j])
Centred[i:3, j:8] = Add[i, j] - Total[i] / 8
Square[i:3, j:8] = Centred[i, j] * Centred[i, j]
Squares[i:3] = sum[j:8](Square[i, j])
output Out[i:3, j:8] = Centred[i, j] / sqrt(Squares[i] / 8 + 1e-5)
)");
  EXPECT_THAT(
      tasks, ElementsAre(HasSubstr("output Y[i:3, j:8] = Dot[i, j] + X[i, j]"), HasSubstr("Sum2")));
}

TEST(Partition, AProductKeepsItsRowsInTheOrderInWhichTheyLie) {
  EXPECT_THAT(TasksOf(R"(
input In: f32[2, 5, 8]
const Weights: f32[8, 8]
Swapped[t:5, b:2, k:8] = In[b, t, k]
Dense[t:5, b:2, j:8] = sum[k:8](Swapped[t, b, k] * Weights[k, j])
output Out[b:2, t:5, j:8] = Dense[t, b, j]
)"),
              ElementsAre(HasSubstr("Dot[h:2, i:5, j:8] = sum[k:8](X[h, i, k] * W[k, j])")));
}

TEST(Partition, TheSumsForAZeroPointStayWithTheirProduct) {
  EXPECT_THAT(TasksOf(R"(
input In: f32[3, 8]
const Weights: i8[8, 4]
Bytes[i:3, k:8] = u8(In[i, k] * 100)
Row[i:3, j:1] = sum[k:8](i32(Bytes[i, k]))
Dense[i:3, j:4] = sum[k:8](i32(Bytes[i, k]) * i32(Weights[k, j]))
output Out[i:3, j:4] = Dense[i, j] - 3 * Row[i, 0]
)"),
              SizeIs(1));
}

TEST(Partition, ALongChainIsCutIntoTasksThatTheLanguageTakes) {
  std::string source = "input T0: f32[2]\n";
  for (int i = 1; i <= 1100; ++i) {
    absl::StrAppend(&source, i == 1100 ? "output T" : "T", i, "[i:2] = T", i - 1, "[1 - i] + 1\n");
  }
  EXPECT_THAT(TasksOf(source), SizeIs(testing::Gt(1)));
}

TEST(Partition, StopsAtWhicheverCheckIsInterrupted) {
  const Workload model = Must(ParseModelWorkload(kResidualBlock));
  for (int allowed = 0;; ++allowed) {
    int polls = 0;
    const auto poll = [&] { return polls++ < allowed ? absl::OkStatus() : absl::CancelledError(); };
    const InterruptionScope scope(poll);
    const size_t calls = Cut(model).size();
    if (!scope.status().ok()) continue;
    EXPECT_EQ(calls, 3);
    EXPECT_GT(polls, std::ssize(model.tensors));
    break;
  }
}

TEST(Partition, AKeptStageIsComputedAndNumberedAfterTheOutputs) {
  const Workload model = Must(ParseModelWorkload(R"(
input Ids: i64[4]
Largest[] = max[k:4](Ids[k])
output Out[i:4] = Ids[i] + 1
)"));
  const std::vector<ModelCall> calls = Partition(model, {{{}, {.kept = true}, {}}});
  ASSERT_THAT(calls, SizeIs(2));
  EXPECT_THAT(calls[0].tensors, ElementsAre(0, 2));
  EXPECT_THAT(calls[1].tensors, ElementsAre(0, 1));
}

TEST(Partition, ARecurrenceIsOneTaskAndOnlyTheStepThatIsUsedLeavesIt) {
  const std::vector<std::string> tasks = TasksOf(R"(
input X: f32[6, 1, 8]
const W: f32[8, 8]
In[t:6, b:1, n:8] = sum[k:8](X[t, b, k] * W[k, n])
recur H: f32[t:6, 1, 8]
S[t:6, b:1, n:8] = sum[k:8](H[t - 1, b, k] * W[k, n] if t > 0 else 0)
H[t:6, b:1, n:8] = tanh(S[t, b, n] + In[t, b, n])
Last[n:8] = H[5, 0, n]
output Y[n:8] = sum[k:8](Last[k] * W[k, n])
)",
                                                 {"H"});
  ASSERT_THAT(tasks, SizeIs(3));
  EXPECT_THAT(tasks[1], HasSubstr("recur T: f32[step:6, 8]"));
  EXPECT_THAT(tasks[1], HasSubstr("output Y[j:8] = T[5, j]"));
}

TEST(Partition, ARecurrenceThatIsUnusedConstantOrOfOneStepHasNoTask) {
  EXPECT_THAT(TasksOf(R"(
input X: f32[1, 8]
const C: f32[8]
Unused[t:1, n:8] = cumsum[n](X[t, n])
Known[n:8] = cummax[n](C[n])
Once[t:1, n:8] = cumsum[t](X[t, n])
output Y[n:8] = Once[0, n] + Known[n]
)"),
              SizeIs(1));
}

TEST(Partition, AScatterSeesThatItsTargetsAreBroadcast) {
  const std::vector<std::string> tasks = TasksOf(R"(
input To: i64[30] in 0..19
input U: f32[30, 4]
Wide[e:30, f:4] = To[e]
S[i:20, f:4] = sum[e:30](U[e, f] if Wide[e, f] == i else 0)
output Y[i:20, f:4] = max(S[i, f], 0)
)");
  ASSERT_THAT(tasks, SizeIs(1));
  const std::optional<Scatter> scatter = ScatterOf(Must(ParseWorkload(tasks[0])).tensors[2]);
  ASSERT_TRUE(scatter) << tasks[0];
  EXPECT_FALSE(UsesAxis(*scatter->targets[0].value, 1));
}

TEST(Partition, ASortsResultKeepsItsRangeInAnotherTask) {
  const std::vector<std::string> tasks = TasksOf(R"(
input X: f32[1, 40]
Best[b:1, r:1] = argsort[k:40](-X[b, k])
output Y[n:9] = sum[k:3](Best[0, 0] + i32(n * k))
)",
                                                 {"Y"});
  ASSERT_THAT(tasks, SizeIs(2));
  EXPECT_THAT(tasks[1], HasSubstr("i32[1] in 0..39"));
}

TEST(LikelyGain, GrowsWithTimeInTheModelAndHeadroomAndFallsWithTrials) {
  const TaskStanding task{.calls = 2, .seconds = 1e-3, .limit_seconds = 7e-4, .trials = 24};
  const auto with = [&](auto member, auto value) {
    TaskStanding changed = task;
    changed.*member = value;
    return LikelyGain(changed) / LikelyGain(task);
  };
  EXPECT_DOUBLE_EQ(with(&TaskStanding::calls, 6), 3);
  EXPECT_LT(with(&TaskStanding::limit_seconds, 9e-4), 1);
  EXPECT_GT(with(&TaskStanding::limit_seconds, 2e-3), 0);
  EXPECT_LT(with(&TaskStanding::trials, 48), 1);
  EXPECT_LT(with(&TaskStanding::trials_since_gain, 24), 1);
}

}  // namespace
}  // namespace hone
