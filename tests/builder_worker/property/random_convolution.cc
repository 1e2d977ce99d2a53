#include "tests/builder_worker/property/random_convolution.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "common/workload/parse.h"
#include "common/workload/print.h"
#include "tests/builder_worker/property/dice.h"
#include "tests/support/status_matchers.h"

namespace hone {
namespace {

using Texts = std::vector<std::string>;

// The pieces of a convolution's source, with one entry for each window in each list.
struct WindowTexts {
  Texts inputs, padded, outputs, taps, filter;  // These declare axes.
  Texts own, position, tap;                     // These are indices.
  std::string sizes;                            // This declares them.
  Texts element, inside;  // These read the input at a position, which is written `$0`.
};

void AddWindow(WindowTexts& texts, int dimensions, bool transposed, bool sized, Dice& dice) {
  const size_t number = texts.own.size();
  const int taps = dice.OneIn(2) ? 3 : dice.Between(2, dimensions == 1 ? 7 : 4);
  const int stride = dice.OneIn(3) && !transposed ? dice.Between(2, 3) : 1;
  const int dilation = dice.OneIn(4) && !transposed ? 2 : 1;
  const int spacing = transposed ? dice.Between(1, 3) : 1;
  const int before = dice.Between(0, taps - 1);
  const int inputs = (dilation * taps) + dice.Between(0, std::array{30, 8, 3}[dimensions - 1]);
  const int after = dice.Between(0, 2);
  const std::string own(1, "xyz"[number]);
  const std::string tap(1, "rst"[number]);
  const std::string length = sized ? absl::StrCat("L", number) : absl::StrCat(inputs);
  if (sized)
    absl::StrAppend(&texts.sizes, "param ", length, " in ", dilation * taps, "..", inputs + 1,
                    "\n");
  const std::string last = absl::StrCat(before, " + (", length, " - 1) * ", spacing);
  const std::string padded = absl::StrCat(last, " + ", 1 + after);
  texts.inputs.push_back(length);
  texts.padded.push_back(absl::StrCat(own, ":", padded));
  texts.outputs.push_back(
      absl::StrCat(own, ":(", padded, " - ", (dilation * (taps - 1)) + 1, ") // ", stride, " + 1"));
  texts.taps.push_back(absl::StrCat(tap, ":", taps));
  texts.filter.push_back(absl::StrCat(taps));
  texts.own.push_back(own);
  const std::string reversed = absl::StrCat("(", taps - 1, " - ", tap, ")");
  texts.position.push_back(
      absl::StrCat(own, "*", stride, " + ", dice.OneIn(5) ? reversed : tap, "*", dilation));
  texts.tap.push_back(dice.OneIn(4) ? reversed : tap);
  texts.element.push_back(absl::StrCat("($0 - ", before, ") // ", spacing));
  texts.inside.push_back(
      absl::StrCat(before, " <= $0 <= ", last, " and ($0 - ", before, ") % ", spacing, " == 0"));
}

std::string RandomConvolution(int dimensions, bool transposed, bool sized, Dice& dice,
                              bool sized_batch = false) {
  WindowTexts texts;
  for (int i = 0; i < dimensions; ++i) AddWindow(texts, dimensions, transposed, sized, dice);
  const bool channels_last = !dice.OneIn(3);
  const auto image = [&](const std::string& batch, const Texts& space, const std::string& channel) {
    const std::string middle = absl::StrJoin(space, ", ");
    return channels_last ? absl::StrCat("[", batch, ", ", middle, ", ", channel, "]")
                         : absl::StrCat("[", batch, ", ", channel, ", ", middle, "]");
  };
  const int groups = dice.OneIn(4) ? 2 : 1;
  const int channels = dice.Between(1, dimensions == 1 ? 20 : 9);
  const int columns = dice.Between(1, dimensions == 3 ? 5 : 19);
  const std::string batch = sized_batch ? "B" : absl::StrCat(dice.OneIn(4) ? 2 : 1);
  if (sized_batch) texts.sizes += "param B in 1..3\n";
  const std::string type = dice.Pick(std::array{"f32", "f32", "f32", "f64", "f16"});
  const std::string channel = absl::StrCat("o // ", columns, " * ", channels, " + c");

  // The border is tested in a stage of its own, or round each product.
  const bool padding_stage = !dice.OneIn(3);
  Texts element;
  Texts inside;
  for (int i = 0; i < dimensions; ++i) {
    const std::string& at = padding_stage ? texts.own[i] : texts.position[i];
    element.push_back(absl::Substitute(texts.element[i], at));
    inside.push_back(absl::Substitute(texts.inside[i], at));
  }
  const std::string guard = absl::StrCat(" if ", absl::StrJoin(inside, " and "), " else 0");
  std::string source = absl::StrCat(
      texts.sizes, "input X: ", type, image(batch, texts.inputs, absl::StrCat(groups * channels)),
      "\n", dice.OneIn(4) ? "input" : "const", " F: ", type,
      image(absl::StrCat(groups * columns), texts.filter, absl::StrCat(channels)), "\n");
  std::array factors = {"X" + image("n", element, channel), "F" + image("o", texts.tap, "c")};
  if (padding_stage) {
    absl::StrAppend(&source, "Pad",
                    image("n:" + batch, texts.padded, absl::StrCat("c:", groups * channels)),
                    " = X", image("n", element, "c"), guard, "\n");
    factors[0] = "Pad" + image("n", texts.position, channel);
  }
  dice.Shuffle(factors);
  const std::string axes = image("n:" + batch, texts.outputs, absl::StrCat("o:", groups * columns));
  const bool epilogue = dice.OneIn(2);
  absl::StrAppend(&source, !epilogue || dice.OneIn(4) ? "output " : "", "Conv", axes, " = sum[",
                  absl::StrJoin(texts.taps, ", "), ", c:", channels, "](", factors[0], " * ",
                  factors[1], padding_stage ? "" : guard, ")\n");
  if (!epilogue) return source;
  return absl::StrCat(source, "output Y", axes, " = max(Conv", image("n", texts.own, "o"),
                      " + 0.25, 0)\n");
}

// Returns a product of a matrix of data and a constant one, each with one or two axes of its own.
std::string RandomProduct(Dice& dice) {
  const auto size = [&](int most) { return absl::StrCat(dice.Between(2, most)); };
  const std::string batch = dice.OneIn(3) ? size(3) : "1";
  const std::string heads = dice.OneIn(3) ? size(3) : "1";
  return absl::Substitute(
      dice.OneIn(2) ? "input X: f32[$0, $1, $4]\nconst F: f32[$4, $2, $3]\n"
                      "Conv[n:$0, x:$1, g:$2, o:$3] = sum[c:$4](X[n, x, c] * F[c, g, o])\n"
                      "output Y[n:$0, x:$1, g:$2, o:$3] = max(Conv[n, x, g, o] + 0.25, 0)\n"
                    : "input X: f32[$0, $4, $1]\nconst F: f32[$2, $3, $4]\n"
                      "output Conv[n:$0, g:$2, x:$1, o:$3] = sum[c:$4](F[g, o, c] * X[n, c, x])\n",
      batch, size(20), heads, size(40), size(30));
}

// Returns a pooling whose windows overlap.
std::string RandomPooling(Dice& dice) {
  const int taps = dice.Between(3, 5);
  const int stride = dice.Between(1, 2);
  const int outputs = dice.Between(2, 9);
  return absl::Substitute(
      "input X: f32[$0, $0, $1]\n"
      "output Conv[x:$2, y:$2, c:$1] = $3[r:$4, s:$4](X[x*$5 + r, y*$5 + s, c])\n",
      (stride * (outputs - 1)) + taps, dice.Between(1, 20), outputs,
      dice.Pick(std::array{"max", "min", "sum"}), taps, stride);
}

}  // namespace

Case RandomRewriteCase(uint64_t seed, Device device) {
  Dice dice(seed);
  for (;;) {
    const int dimensions = dice.Pick(std::array{1, 1, 2, 2, 2, 3});
    const bool transposed = dice.OneIn(4);
    std::string source = RandomConvolution(dimensions, transposed, /*sized=*/seed % 4 == 2, dice);
    RewriteStep step{.name = transposed || dice.OneIn(8) ? "overlap_add" : "winograd"};
    if (seed % 10 == 0) {
      const bool phases = seed % 30 != 20;
      source = RandomConvolution(dimensions, /*transposed=*/true, /*sized=*/phases && seed % 4 == 2,
                                 dice, /*sized_batch=*/!phases);
      step.name = phases ? "polyphase" : "overlap_add";
    } else if (seed % 12 == 5) {
      source = RandomProduct(dice);
      step.name = "strassen";
    } else if (seed % 12 == 11) {
      source = RandomPooling(dice);
      step = {.name = "separate", .numbers = {dice.Between(0, 1)}};
    }
    const Workload workload = Must(ParseWorkload(source));
    while (workload.tensors[step.stage].name != "Conv") ++step.stage;
    for (int i = 0; i < dimensions && step.name == "winograd"; ++i) {
      step.numbers.push_back(dice.Between(1, 8 - (2 * dimensions) + (dimensions > 1 ? 2 : 0)));
    }
    const absl::StatusOr<Workload> variant = ApplyRewrites(workload, {&step, 1});
    if (!variant.ok() || CountAllOperations(*variant) > 1e6) continue;

    // The variant is scheduled as any workload is. To be read back, it must pass all the language's
    // checks, among them the proof that its reads are in range.
    const auto schedule = device == Device::kCpu ? RandomCase : RandomGpuCase;
    Case test = schedule(seed, PrintWorkload(*variant));
    if (!test.schedule.buckets.empty()) continue;
    test.source = source;
    test.workload = workload;
    test.schedule.rewrites.insert(test.schedule.rewrites.begin(), step);
    test.target.math = LevelOf(test.schedule.rewrites);
    return test;
  }
}

}  // namespace hone
