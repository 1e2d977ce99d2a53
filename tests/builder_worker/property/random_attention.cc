#include "tests/builder_worker/property/random_attention.h"

#include <array>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/workload/parse.h"
#include "tests/builder_worker/property/dice.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

// The last masks hide whole blocks by data, and some leave a query no key at all.
constexpr std::array kIndexMasks = {"j <= i + N - M", "j <= i", "i - 5 < j <= i", "j > i + 9",
                                    "i - 20 <= j and j < i + 3 and Keep[j % 16] > -1"};
constexpr std::array kDataMasks = {"Keep[j // 16 % 16] > 0", "Keep[(i + j // 8) % 16] > 0"};

constexpr const char* kPeak = R"(Seen[h:H, i:M, j:N] = $SEEN
Peak[h:H, i:M] = max[j:N](Seen[h, i, j])
)";
constexpr const char* kTotal = "Total[h:H, i:M] = sum[j:N](f32(Exp[h, i, j]))\n";

// These follow the peak. They divide after the sum, before it, and not at all.
constexpr std::array kEndings = {
    R"(Exp[h:H, i:M, j:N] = exp((Seen[h, i, j] - Peak[h, i]) / 1.7)
$TOTALMix[h:H, i:M, c:E] = sum[j:N](f32($T(Exp[h, i, j])) * f32(V[h // G, j, c]))
output Y[h:H, i:M, c:E] = $T(Mix[h, i, c] / Total[h, i])
)",
    R"(Exp[h:H, i:M, j:N] = exp(Score[h, i, j] - Peak[h, i]) if $MASK else 0
Mix[i:M, h:H, c:E] = sum[j:N](f32(V[h // G, j, c]) * f32($T(Exp[h, i, j])))
$TOTALoutput Y[i:M, c:H*E] = Mix[i, c // E, c % E] / max(Total[c // E, i], 0.5)
)",
    R"(Exp[h:H, i:M, j:N] = $T(exp(Seen[h, i, j] - Peak[h, i]))
$TOTALWeight[h:H, i:M, j:N] = $T(f32(Exp[h, i, j]) / Total[h, i])
output Mix[h:H, i:M, c:E] = sum[j:N](f32(Weight[h, i, j]) * f32(V[h // G, j, c]))
)",
    R"(Exp[h:H, i:M, j:N] = exp(0.5 * (Seen[h, i, j] - Peak[h, i]))
$TOTALWeight[h:H, i:M, j:N] = 0 if Seen[h, i, j] == -inf else Exp[h, i, j] / Total[h, i]
Mix[h:H, i:M, c:E] = sum[j:N](f32($T(Weight[h, i, j])) * f32(V[h // G, j, c]))
output Y[i:M, h:H, c:E] = $T(Mix[h, i, c])
)",
    R"(Exp[h:H, i:M, j:N] = exp(Seen[h, i, j] - Peak[h, i])
$TOTALoutput Mix[h:H, i:M, c:E] = sum[j:N](Exp[h, i, j] * f32(V[h // G, j, c]))
output Logs[h:H, i:M] = log(Total[h, i]) + Peak[h, i]
)"};

std::string RandomAttention(Dice& dice) {
  const bool sized = dice.OneIn(4);
  const auto length = [&] { return dice.OneIn(2) ? 16 * dice.Between(1, 4) : dice.Between(2, 70); };
  const int groups = dice.Between(1, 2);
  std::string source = absl::StrCat("param G = ", groups, ", H = ", groups * dice.Between(1, 2),
                                    ", D = ", dice.Pick(std::array{3, 16, 16, 24}),
                                    ", E = ", dice.Pick(std::array{5, 8, 16, 16}), "\n");
  absl::StrAppend(&source, "param M ", sized && dice.OneIn(2) ? "in 1.." : "= ", length(), "\n");
  absl::StrAppend(&source, "param N ", sized ? dice.Pick(std::array{"in 0..", "in 1.."}) : "= ",
                  length(), R"(
input Q: $T[H, M, D]
input K: $T[$KEYS]
input V: $T[H // G, N, E]
input Keep: f32[16]
Score[h:H, i:M, j:N] = sum[d:D](f32(Q[h, i, d]) * f32(K[$KEY]))
)",
                  kPeak);
  const int ending = dice.Between(0, kEndings.size() - 1);
  source += kEndings[ending];
  const bool masked = ending == 1 || !dice.OneIn(4);
  const std::string mask = !dice.OneIn(4) ? dice.Pick(kIndexMasks) : dice.Pick(kDataMasks);
  const std::string score =
      ending == 1 || dice.OneIn(2) ? "Score[h, i, j]" : "Score[h, i, j] * 0.3 + Keep[j % 16]";
  const bool transposed = dice.OneIn(3);
  return absl::StrReplaceAll(
      source, {{"$TOTAL", kTotal},
               {"$SEEN", masked ? absl::StrCat(score, " if ", mask, " else -inf") : score},
               {"$MASK", mask},
               {"$KEYS", transposed ? "H // G, D, N" : "H // G, N, D"},
               {"$KEY", transposed ? "h // G, d, j" : "h // G, j, d"},
               {"$T", dice.Pick(std::array{"f32", "f16", "f16", "bf16"})}});
}

}  // namespace

Case RandomAttentionVariant(uint64_t seed) {
  Dice dice(seed);
  const bool online = dice.OneIn(2);
  Case test{.seed = seed, .source = RandomAttention(dice)};
  test.workload = Must(ParseWorkload(test.source));
  RewriteStep step{.name = online ? "online_softmax" : "split_softmax",
                   .numbers = {dice.OneIn(3) ? dice.Between(2, 20) : 16 * dice.Between(1, 2)}};
  while (test.workload.tensors[step.stage].name != "Mix") ++step.stage;
  test.schedule.rewrites = {step};
  return test;
}

Case RandomAttentionCase(uint64_t seed, Device device) {
  Case test = RandomAttentionVariant(seed);
  const Rewrites rewrites = test.schedule.rewrites;
  const Workload variant = Must(ApplyRewrites(test.workload, rewrites));
  Dice dice(~seed);
  const bool generated = !dice.OneIn(4);
  std::optional<Case> scheduled;
  // A free schedule that is quick to emulate may be hard to find.
  for (int tries = 0; !scheduled; ++tries) {
    scheduled = RandomCaseOf(variant, device, generated || tries > 0, dice.Between(0, 1 << 30));
  }
  test.schedule = std::move(scheduled->schedule);
  test.schedule.rewrites.insert(test.schedule.rewrites.begin(), rewrites.begin(), rewrites.end());
  test.target = scheduled->target;
  test.target.math = LevelOf(test.schedule.rewrites);
  return test;
}

}  // namespace hone
